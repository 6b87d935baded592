"""Interpolation, whose sampling points depend on each row's own sizes.

A table with no batch axis, such as a vision transformer's positions, therefore gets one.
"""

from typing import Any

import torch
from torch import Tensor

from lengthwise.exporter.graph.sizes import evaluate
from lengthwise.exporter.passes.masking.call import Call, rule
from lengthwise.exporter.passes.masking.padded import Padded
from lengthwise.exporter.passes.masking.rules.reductions import widened


@rule("upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d")
def nearest(call: Call) -> Any:
    if not _is_ragged(call):
        return call.run()
    x = call.x.for_each_row()
    for axis in range(2 - call.x.rank, 0):
        index = (_targets(call, x, axis) * _step(call, x, axis)).long()
        data = x.take(axis, torch.minimum(index, x.extent(axis) - 1))
        x = x.resized(axis, data, call.shape[axis])
    return x


@rule("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d")
def linear(call: Call) -> Any:
    if not _is_ragged(call):
        return call.run()
    x = call.x.for_each_row()
    x = x.holding(widened(x.data))
    for axis in range(2 - call.x.rank, 0):
        targets, step, last = _targets(call, x, axis), _step(call, x, axis), x.extent(axis) - 1
        source = targets * step if call["align_corners"] else (targets + 0.5) * step - 0.5
        source = source.clamp(min=0)
        below = source.long()
        left, right = (x.take(axis, torch.minimum(below + side, last)) for side in (0, 1))
        x = x.resized(axis, left + (right - left) * (source - below), call.shape[axis])
    return x.holding(x.data.to(call.example.dtype))


@rule("upsample_bicubic2d")
def cubic(call: Call) -> Any:
    if not _is_ragged(call):
        return call.run()
    x = call.x.for_each_row()
    x = x.holding(widened(x.data))
    for axis in (-2, -1):
        targets, step, last = _targets(call, x, axis), _step(call, x, axis), x.extent(axis) - 1
        source = targets * step if call["align_corners"] else (targets + 0.5) * step - 0.5
        below = source.floor()
        taps = [
            x.take(axis, torch.minimum(below.long() + tap, last)) * _keys(source - below - tap)
            for tap in (-1, 0, 1, 2)
        ]
        x = x.resized(axis, sum(taps[1:], taps[0]), call.shape[axis])
    return x.holding(x.data.to(call.example.dtype))


def _keys(offset: Tensor) -> Tensor:
    """Keys' cubic kernel, with the constant that PyTorch uses."""
    a, x = -0.75, offset.abs()
    return torch.where(x <= 1, ((a + 2) * x - (a + 3)) * x * x + 1, (((x - 5) * x + 8) * x - 4) * a)


def _is_ragged(call: Call) -> bool:
    return any(map(call.rows.symbols.is_ragged, call.shape)) or bool(call.x.ragged())


def _targets(call: Call, x: Padded, axis: int) -> Tensor:
    return x.positions(axis, evaluate(call.shape[axis], call.rows.padded)).float()


def _step(call: Call, x: Padded, axis: int) -> Tensor | float:
    """Input cells per output cell, rounded to float32 as in PyTorch's kernels."""
    inputs, outputs = x.extent(axis).float(), x.spread(call.rows.each(call.shape[axis])).float()
    if call.get("align_corners"):
        return (inputs - 1) / (outputs - 1).clamp(min=1)
    if factors := call.get("scale_factors"):
        return 1 / float(factors[axis])
    return inputs / outputs
