"""Convolution and pooling: a window at a row's end must see what it would see alone."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lengthwise.exporter.graph.findings import NoRuleError
from lengthwise.exporter.passes.masking.call import Call, rule
from lengthwise.exporter.passes.masking.padded import Padded
from lengthwise.exporter.passes.masking.rules.reductions import mean_of, widened


def _in_each_rank(*patterns: str) -> list[str]:
    return [pattern.format(rank) for pattern in patterns for rank in (1, 2, 3)]


@rule("convolution", *_in_each_rank("conv{}d", "conv_transpose{}d"))
def convolution(call: Call) -> Any:
    """With no padding of its own, a real output reads real inputs only."""
    axes = range(2 - call["weight"].rank, 0)
    padding = call["padding"]
    is_padded = padding == "same" if isinstance(padding, str) else any(padding)
    if not (is_padded or "transpose" in call.name or call.get("transposed")):
        return call.run()
    return call.run(call.x.filled(0, axes))


@rule(*_in_each_rank("max_pool{}d", "max_pool{}d_with_indices"))
def max_pool(call: Call) -> Any:
    axes = _pooled_axes(call)
    if not call.x.ragged(axes) or not (any(call["padding"]) or call["ceil_mode"]):
        return call.run()
    results = call.run(call.x.filled(-math.inf, axes))
    if not isinstance(results, Tensor):
        return results
    # Winograd and FFT convolutions would smear an infinity into the real cells beside it.
    return call.result(results).filled(0, axes)


@rule(*_in_each_rank("avg_pool{}d"))
def average_pool(call: Call) -> Any:
    x, axes, is_padded = call.x, _pooled_axes(call), any(call["padding"])
    if not x.ragged(axes) or not (is_padded or call["ceil_mode"]):
        return call.run()
    pooled = call.run(x.filled(0, axes))
    if call.get("divisor_override") or (call["count_include_pad"] and not call["ceil_mode"]):
        return pooled
    if call["count_include_pad"] and is_padded:
        raise NoRuleError("has ceil_mode together with padding that it counts")
    real = x.real(axes)
    real = real.expand(*real.shape[: axes[0]], *x.data.shape[axes[0] :])
    share = call.run(real.to(widened(pooled).dtype))
    return (pooled / torch.where(share > 0, share, 1)).to(pooled.dtype)


@rule(*_in_each_rank("adaptive_avg_pool{}d", "_adaptive_avg_pool{}d"))
def adaptive_average_pool(call: Call) -> Any:
    x, axes = call.x, _pooled_axes(call)
    if not x.ragged(axes):
        return call.run()
    if all(call.shape[axis] == 1 for axis in axes):
        return mean_of(x, axes).to(x.data.dtype)
    x = x.holding(widened(x.data))
    for axis in axes:
        inside = _bins(call, x, axis)
        sums = torch.where(inside, x.data.unsqueeze(axis - 1), 0).sum(axis)
        x = x.resized(axis, sums / inside.sum(axis).clamp(min=1), call.shape[axis])
    return x.data.to(call.example.dtype)


@rule(*_in_each_rank("adaptive_max_pool{}d"))
def adaptive_max_pool(call: Call) -> Any:
    x, axes = call.x, _pooled_axes(call)
    if not x.ragged(axes):
        return call.run()
    if any(user.args[1] == 1 and user.users for user in call.node.users):
        raise NoRuleError("returns indices, which would count the padding")
    for axis in axes:
        candidates = torch.where(_bins(call, x, axis), x.data.unsqueeze(axis - 1), -math.inf)
        x = x.resized(axis, candidates.amax(axis), call.shape[axis])
    return x.data, torch.zeros_like(x.data, dtype=torch.int64)


def _pooled_axes(call: Call) -> Sequence[int]:
    return range(-int(next(filter(str.isdigit, call.name))), 0)


def _bins(call: Call, x: Padded, axis: int) -> Tensor:
    """Whether a cell is in a bin. The bins are a new axis, just before the negative `axis`."""
    extent = x.extent(axis).unsqueeze(axis)
    count = x.spread(call.rows.each(call.shape[axis])).unsqueeze(axis)
    bins = x.positions(axis, call["output_size"][axis]).unsqueeze(axis)
    cells = x.positions(axis).unsqueeze(axis - 1)
    start, end = bins * extent // count, ((bins + 1) * extent + count - 1) // count
    return (start <= cells) & (cells < end)
