"""Removes calls that change nothing, and calls that repeat an earlier one."""

import sys
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node

from lengthwise.exporter.graph.calls import (
    arguments,
    blocks_of,
    calls_of,
    first_argument,
    form_of,
    is_random,
    is_tensor,
    op_of,
    values_of,
    weight_of,
)
from lengthwise.exporter.graph.patterns import Call, Either, match
from lengthwise.exporter.graph.rewriting import replace

# The other operand, where it leaves the first as it is, and whether they may change places.
_NEUTRAL = {
    "aten::add": (0, True),
    "aten::sub": (0, False),
    "aten::mul": (1, True),
    "aten::div": (1, False),
    "aten::__and__": (True, True),
    "aten::bitwise_and": (True, True),
    "aten::__or__": (False, True),
    "aten::bitwise_or": (False, True),
}
_KEEPING_VALUES = ("aten::reshape", "aten::expand", "aten::unsqueeze", "aten::permute")
_NOT = ("aten::bitwise_not", "aten::logical_not")
_TWICE_NEGATED = Either(*(Call(outer, Call(inner, "x")) for outer in _NOT for inner in _NOT))
_WHOLE_SLICE = Call(
    "aten::slice", "x", start=Either(0, None), end=Either(sys.maxsize, None), step=1
)
_LARGEST_UNIFORM = 4096


def uniform_value(x: Any) -> Any:
    """The one number that it is, or that all its cells hold. None if that is not known."""
    if not isinstance(x, Node):
        return x if isinstance(x, int | float) else None
    if weight_of(x):
        cells = values_of(x).flatten() if 0 < values_of(x).numel() <= _LARGEST_UNIFORM else None
        return cells[0].item() if cells is not None and (cells == cells[0]).all() else None
    if op_of(x) == "aten::full":
        value = uniform_value(arguments(x)["fill_value"])
        return (
            None
            if value is None
            else torch.tensor(value, dtype=torch.float64).to(form_of(x).dtype).item()
        )
    if op_of(x) == "aten::mul" and not form_of(x).dtype.is_floating_point:
        return 0 if arguments(x)["other"] == 0 else None
    return uniform_value(first_argument(x)) if op_of(x) in _KEEPING_VALUES else None


def remove_identities(graph: Graph) -> None:
    for node in calls_of(graph):
        same = _unchanged_operand(node)
        if is_tensor(same) and form_of(same) == form_of(node):
            replace(node, same)


def _unchanged_operand(node: Node) -> Any:
    op, named = op_of(node), arguments(node)
    if op in _NEUTRAL and named.get("alpha", 1) == 1 and not named.get("rounding_mode"):
        neutral, commutes = _NEUTRAL[op]
        if isinstance(neutral, bool) and form_of(node).dtype != torch.bool:
            return None
        first, second = named["self"], named["other"]
        if uniform_value(second) == neutral:
            return first
        return second if commutes and uniform_value(first) == neutral else None
    if op in ("aten::expand", "aten::repeat"):
        return named["self"]
    if op in ("aten::cat", "aten::stack") and len(named["tensors"]) == 1:
        return named["tensors"][0]
    found = match(_WHOLE_SLICE, node) or (
        is_tensor(node) and form_of(node).dtype == torch.bool and match(_TWICE_NEGATED, node)
    )
    return found["x"] if found else None


def merge_repeats(graph: Graph) -> None:
    """Sizes count as equal by their expressions, and other calls by their arguments."""
    seen: dict[Any, Node] = {}
    for node in calls_of(graph):
        if blocks_of(node) or is_random(node):
            continue
        is_size = isinstance(form_of(node), sympy.Expr)
        key = form_of(node) if is_size else (node.target, repr(arguments(node)))
        earlier = seen.get(key)
        if earlier is None or earlier._erased:
            seen[key] = node
        else:
            replace(node, earlier)
