"""Removes calls that change nothing, and calls that repeat an earlier one."""

import math
import sys
from contextlib import suppress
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
    shape_of,
    weight_of,
)
from lengthwise.exporter.graph.patterns import Call, Either, match
from lengthwise.exporter.graph.rewriting import Builder, NoSizeError, replace, rewrite
from lengthwise.exporter.graph.views import is_view, view_of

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
_KEEPING_VALUES = (
    "aten::expand",
    "aten::gather",
    "aten::index_select",
    "aten::slice",
    "aten::select",
)
_BROADCASTING = ("aten::add", "aten::sub", "aten::mul", "aten::div")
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
    if weight := weight_of(x):
        cells = weight.tensor.flatten() if 0 < weight.tensor.numel() <= _LARGEST_UNIFORM else None
        return cells[0].item() if cells is not None and (cells == cells[0]).all() else None
    if op_of(x) in ("aten::full", "aten::to"):
        value = uniform_value(arguments(x).get("fill_value", first_argument(x)))
        return None if value is None else _as_type(value, form_of(x).dtype)
    if op_of(x) == "aten::mul" and not form_of(x).dtype.is_floating_point:
        return 0 if arguments(x)["other"] == 0 else None
    if op_of(x) == "aten::ge" and uniform_value(arguments(x)["other"]) == 0:
        # As transformers says that a query sees every key.
        return True if _counts_from_zero(first_argument(x)) else None
    if op_of(x) == "aten::where" and (holds := uniform_value(first_argument(x))) is not None:
        value = uniform_value(arguments(x)["self" if holds else "other"])
        return None if value is None else _as_type(value, form_of(x).dtype)
    keeps_values = op_of(x) in _KEEPING_VALUES or is_view(x)
    return uniform_value(first_argument(x)) if keeps_values else None


def _counts_from_zero(x: Node) -> bool:
    source = view_of(x).source
    return source.target == "aten::arange" and form_of(source).dtype == torch.int64


def _as_type(value: Any, dtype: torch.dtype) -> Any:
    exact = torch.float64 if isinstance(value, float) else torch.int64
    return torch.tensor(value, dtype=exact).to(dtype).item()


def scale_of(node: Node) -> tuple[Node, float] | None:
    """The tensor that it multiplies by a positive number, and that number."""
    op, named = op_of(node), arguments(node)
    if op not in ("aten::mul", "aten::div") or named.get("rounding_mode"):
        return None
    pair = named["self"], named["other"]
    for x, other in (pair, pair[::-1]) if op == "aten::mul" else (pair,):
        number = uniform_value(other)
        if form_of(x) == form_of(node) and number is not None and 0 < number < math.inf:
            return x, number if op == "aten::mul" else 1 / number
    return None


def fill_uniform_tensors(graph: Graph) -> None:
    """One call makes what several would have moved about."""
    for node in calls_of(graph):
        value = uniform_value(node) if is_tensor(node) and op_of(node) != "aten::full" else None
        if value is not None:
            with suppress(NoSizeError):
                sizes = [Builder(node).size(size) for size in shape_of(node)]
                rewrite(node, "aten::full", size=sizes, fill_value=value, dtype=form_of(node).dtype)


def skip_expansions(graph: Graph) -> None:
    """Arithmetic broadcasts by itself, if its other operand has the result's shape."""
    for node in calls_of(graph, *_BROADCASTING):
        for own, other in ("self", "other"), ("other", "self"):
            x, whole = arguments(node)[own], arguments(node)[other]
            if (
                op_of(x) == "aten::expand"
                and is_tensor(whole)
                and shape_of(whole) == shape_of(node)
            ):
                # One with no axes would count for less in choosing the result's type.
                source = arguments(x)["self"]
                node.update_kwarg(own, source if shape_of(source) else x)


def skip_counting_tables(graph: Graph) -> None:
    """A table that holds 0, 1, 2 and so on gives each index back, as BERT's of positions does."""
    for node in calls_of(graph, "aten::index_select"):
        table, dim, index = arguments(node).values()
        weight = weight_of(table)
        if not (weight and shape_of(table) and form_of(table).dtype == form_of(index).dtype):
            continue
        if torch.equal(
            weight.tensor.flatten(), torch.arange(shape_of(table)[dim]).to(weight.tensor)
        ):
            replace(node, Builder(node).reshape(index, *shape_of(node)))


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
    if op == "mask" and uniform_value(named["keep"]):
        return named["input"]
    if op in ("aten::pad", "aten::constant_pad_nd") and not any(named["pad"]):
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
