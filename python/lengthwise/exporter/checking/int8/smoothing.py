"""Evens out a layer's input channels, so that a few large ones do not take all of 8 bits.

This follows SmoothQuant (Xiao et al., 2023), and also moves each channel's mean into the bias.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.fx import Graph

from lengthwise.exporter.graph.calls import arguments, op_of
from lengthwise.exporter.graph.runtime import load_graph
from lengthwise.exporter.graph.serializing import serialize
from lengthwise.exporter.passes.quantizing import Layer, Smoothing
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


def find_smoothing(
    graph: Graph, layers: Sequence[Layer], batches: Sequence[Batch]
) -> dict[Layer, Smoothing]:
    """`batches` have no padding."""
    calls = [(layer, call) for layer in layers for call in layer.calls]
    run = load_graph(serialize(graph, "float32", [arguments(call)["input"] for _, call in calls]))
    moments = {layer: _Moments() for layer in layers}
    for batch in batches:
        for (layer, call), seen in zip(calls, run(batch), strict=True):
            moments[layer].add(seen.movedim(1, -1) if op_of(call) == "convolution" else seen)
    return {layer: _smoothing(layer, seen) for layer, seen in moments.items()}


def _smoothing(layer: Layer, moments: _Moments) -> Smoothing:
    groups, _, inputs = layer.weight.shape
    mean = moments.total / max(moments.count, 1)
    deviation = (moments.squares / max(moments.count, 1) - mean.square()).clamp(min=0).sqrt()
    # A convolution reads each channel once for each tap.
    centre, deviation = (
        x.float().view(groups, -1).repeat(1, groups * inputs // len(x)) for x in (mean, deviation)
    )
    weight_size = layer.weight.square().mean(1).sqrt()
    # The square root shares the difficulty equally between the input and the weights.
    return Smoothing(centre, (_relative(deviation) / _relative(weight_size)).sqrt())


def _relative(sizes: Tensor) -> Tensor:
    """Over their mean, and at least a half: a channel that was quiet in the samples may wake."""
    return (sizes / sizes.mean(1, keepdim=True)).nan_to_num(1.0).clamp(min=0.5)
