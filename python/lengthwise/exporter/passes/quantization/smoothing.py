"""Evens out a layer's input channels, so that a few large ones do not take all of 8 bits.

This follows SmoothQuant (Xiao et al., 2023), and also moves each channel's mean into the bias.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx

from lengthwise.exporter.passes.kernels.rewrite import KernelGraph
from lengthwise.exporter.passes.kernels.weights import Matrix, Smoothing
from lengthwise.exporter.samples.rows import Batch


class _Moments:
    """Of each channel of a layer's input."""

    def __init__(self) -> None:
        self.count = 0
        self.total = self.squares = torch.zeros((), dtype=torch.float64)

    def add(self, features: Tensor) -> None:
        rows = features.reshape(-1, features.shape[-1]).double()
        rows = rows[rows.isfinite().all(1)]
        self.count += len(rows)
        self.total = self.total + rows.sum(0)
        self.squares = self.squares + rows.square().sum(0)


class _Recorder(fx.Interpreter):
    def __init__(self, graph: KernelGraph) -> None:
        super().__init__(graph.module)
        self.moments = {matrix: _Moments() for matrix in graph.matrices}
        self._matrix_of = {call: m for m, calls in graph.matrices.items() for call in calls}

    def run_node(self, n: fx.Node) -> Any:
        if n in self._matrix_of:
            self.moments[self._matrix_of[n]].add(self.fetch_args_kwargs_from_env(n)[0][0])
        return super().run_node(n)


def find_smoothing(graph: KernelGraph, batches: Sequence[Batch]) -> dict[Matrix, Smoothing]:
    """`batches` have no padding."""
    recorder = _Recorder(graph)
    with torch.no_grad():
        for batch in batches:
            recorder.run(*(tensor.clone() for tensor in batch), enable_io_processing=False)
    return {matrix: _smoothing(matrix, seen) for matrix, seen in recorder.moments.items()}


def _smoothing(matrix: Matrix, moments: _Moments) -> Smoothing:
    groups, _, inputs = matrix.weight.shape
    mean = moments.total / max(moments.count, 1)
    deviation = (moments.squares / max(moments.count, 1) - mean.square()).clamp(min=0).sqrt()
    # A convolution reads each channel once for each tap.
    centre, deviation = (
        x.float().view(groups, -1).repeat(1, groups * inputs // len(x)) for x in (mean, deviation)
    )
    weight_size = matrix.weight.square().mean(1).sqrt()
    # The square root shares the difficulty equally between the input and the weights.
    return Smoothing(centre, (_relative(deviation) / _relative(weight_size)).sqrt())


def _relative(sizes: Tensor) -> Tensor:
    """Over their mean, and at least a half: a channel that was quiet in the samples may wake."""
    return (sizes / sizes.mean(1, keepdim=True)).nan_to_num(1.0).clamp(min=0.5)
