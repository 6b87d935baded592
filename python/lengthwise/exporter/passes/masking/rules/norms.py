"""Normalisation whose statistics run along a length."""

from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch import Tensor

from lengthwise.exporter.passes.masking.call import Call, rule
from lengthwise.exporter.passes.masking.padded import Padded
from lengthwise.exporter.passes.masking.rules.reductions import mean_of, widened


@rule("group_norm")
def group_norm(call: Call) -> Any:
    return _by_groups(call, call["num_groups"]) if _has_lengths(call) else call.run()


@rule("instance_norm")
def instance_norm(call: Call) -> Any:
    if not call["use_input_stats"] or not _has_lengths(call):
        return call.run()
    return _by_groups(call, call.x.data.shape[1])


@rule("layer_norm")
def layer_norm(call: Call) -> Any:
    axes = range(-len(call["normalized_shape"]), 0)
    if not call.x.ragged(axes):
        return call.run()
    return _scaled(call, _standardized(call.x, axes, call["eps"]), trailing=0)


@rule("rms_norm")
def rms_norm(call: Call) -> Any:
    x, axes = call.x, range(-len(call["normalized_shape"]), 0)
    if not x.ragged(axes):
        return call.run()
    data = widened(x.data)
    epsilon = torch.finfo(data.dtype).eps if call["eps"] is None else call["eps"]
    scale = torch.rsqrt(mean_of(x.holding(data.square()), axes) + epsilon)
    return _scaled(call, data * scale, trailing=0)


def _has_lengths(call: Call) -> bool:
    return bool(call.x.ragged(range(2, call.x.rank)))


def _by_groups(call: Call, groups: int) -> Tensor:
    x = call.x
    data = x.data.unflatten(1, (groups, -1))
    channels = (sympy.Integer(groups),), (sympy.Integer(data.shape[2]),)
    grouped = Padded(data, (x.layout[0], *channels, *x.layout[2:]), x.rows)
    standard = _standardized(grouped, range(2, grouped.rank), call["eps"])
    return _scaled(call, standard.flatten(1, 2), trailing=x.rank - 2)


def _standardized(x: Padded, axes: Sequence[int], epsilon: float) -> Tensor:
    centred = x.data - mean_of(x, axes)
    return centred * torch.rsqrt(mean_of(x.holding(centred.square()), axes) + epsilon)


def _scaled(call: Call, data: Tensor, trailing: int) -> Tensor:
    """Applies the weight and the bias, whose axes are followed by `trailing` others in `data`."""
    index = (..., *[None] * trailing)
    if call["weight"] is not None:
        data = data * call["weight"].data[index]
    if call.get("bias") is not None:
        data = data + call["bias"].data[index]
    return data.to(call.example.dtype)
