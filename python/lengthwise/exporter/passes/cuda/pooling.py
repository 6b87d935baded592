"""Writes out pooling with `ceil_mode` as padding, and then pooling without it.

If the traced size needs no partial window, Inductor compiles for that case alone. At other sizes
the package would then drop the last window, or read past its input.
"""

import math
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph
from torch.nn import functional

from lengthwise.exporter.graph.axes import arguments, name_of
from lengthwise.exporter.graph.editing import replace


def remove_ceil_mode(graph: Graph) -> None:
    for node in list(graph.nodes):
        kind = re.fullmatch(r"(avg|max)_pool(\d)d", name_of(node))
        if not kind or not (named := arguments(node))["ceil_mode"]:
            continue
        named["stride"] = named["stride"] or named["kernel_size"]
        window = [
            _for_each_axis(named.get(name, 1), int(kind[2]))
            for name in ("kernel_size", "stride", "padding", "dilation")
        ]
        divisor = named.get("count_include_pad"), named.get("divisor_override")
        with graph.inserting_before(node):
            if kind[1] == "max":
                pooled = graph.call_function(_max_pool, (named["self"], window))
            else:
                pooled = graph.call_function(_average_pool, (named["self"], window, *divisor))
        replace(node, pooled)


def _for_each_axis(sizes: Any, rank: int) -> list[int]:
    listed = list(sizes) if isinstance(sizes, Sequence) else [sizes]
    return listed * (rank // len(listed))


def _amounts(window: Sequence[Sequence[int]]) -> list[int]:
    """For `pad`. A last window may reach past the end, but must start before it."""
    amounts: list[int] = []
    for size, stride, padding, dilation in zip(*window, strict=True):
        amounts[:0] = padding, min(padding + stride - 1, dilation * (size - 1))
    return amounts


def _max_pool(x: Tensor, window: Sequence[Sequence[int]]) -> Tensor:
    sizes, strides, _, dilations = window
    padded = functional.pad(x, _amounts(window), value=-math.inf)
    pooled: Tensor = getattr(torch, f"max_pool{len(sizes)}d")(padded, sizes, strides, 0, dilations)
    return pooled


def _average_pool(
    x: Tensor, window: Sequence[Sequence[int]], counts_padding: bool, divisor: int | None
) -> Tensor:
    sizes, strides, paddings, _ = window
    pool, amounts = getattr(functional, f"avg_pool{len(sizes)}d"), _amounts(window)
    means: Tensor = pool(functional.pad(x, amounts), sizes, strides)
    if divisor:
        return means * (math.prod(sizes) / divisor)
    own = [padding * counts_padding for padding in reversed(paddings) for _ in range(2)]
    beyond = [whole - part for whole, part in zip(amounts, own, strict=True)]
    counted = functional.pad(x.new_ones(1, *x.shape[-len(sizes) :]), own, value=1)
    shares: Tensor = pool(functional.pad(counted, beyond), sizes, strides)
    return means / shares
