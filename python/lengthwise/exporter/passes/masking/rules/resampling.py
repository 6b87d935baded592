"""Interpolation, whose sampling points depend on each row's own sizes."""

from typing import Any

import torch
from torch import Tensor

from lengthwise.exporter.passes.masking.call import Call, rule
from lengthwise.exporter.passes.masking.padded import Padded
from lengthwise.exporter.passes.masking.rules.reductions import widened
from lengthwise.exporter.passes.masking.sizes import evaluate


@rule("upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d")
def nearest(call: Call) -> Any:
    x = call.x
    if not _is_ragged(call):
        return call.run()
    for axis in range(2, x.rank):
        index = (_targets(call, x, axis) * _step(call, x, axis)).long()
        data = x.take(axis, torch.minimum(index, x.extent(axis) - 1))
        x = x.resized(axis, data, call.shape[axis])
    return x


@rule("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d")
def linear(call: Call) -> Any:
    if not _is_ragged(call):
        return call.run()
    x = call.x.holding(widened(call.x.data))
    for axis in range(2, x.rank):
        targets, step, last = _targets(call, x, axis), _step(call, x, axis), x.extent(axis) - 1
        source = targets * step if call["align_corners"] else (targets + 0.5) * step - 0.5
        source = source.clamp(min=0)
        below = source.long()
        left, right = (x.take(axis, torch.minimum(below + side, last)) for side in (0, 1))
        x = x.resized(axis, left + (right - left) * (source - below), call.shape[axis])
    return x.holding(x.data.to(call.example.dtype))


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
        return 1 / float(factors[axis - 2])
    return inputs / outputs
