"""Calls that act on each cell of an axis by itself, and so can run on just some of the cells.

It fails closed: a call that has no rule here reads across every axis.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import sympy
import torch
from torch.fx import Node

from lengthwise.exporter.graph.axes import is_pointwise
from lengthwise.exporter.graph.calls import (
    RESULT,
    Form,
    arguments,
    aten_operator,
    first_argument,
    form_of,
    is_random,
    is_tensor,
    op_of,
    shape_of,
)
from lengthwise.exporter.graph.rewriting import Builder
from lengthwise.exporter.graph.sizes import Expr
from lengthwise.exporter.graph.views import is_permutation, is_view, order_of

# The operands that differ from cell to cell, each with the axis that it has the cells on.
Sources = dict[Node, int]

# These mix the last axis. The operands that are named share the others with the result.
_LAYERS = {
    "linear": ("input", "residual"),
    "expert_linear": ("input", "experts"),
    "embedding": ("ids", "residual"),
    "norm": ("input", "residual"),
}
_POINTWISE = ("activation", "mask", "aten::to", "aten::contiguous")
_ALONG_DIM = (
    *("select", "slice", "narrow", "split", "split_with_sizes", "chunk", "unbind", "cat", "stack"),
    *("softmax", "log_softmax", "glu", "topk", "sort", "gather", "scatter"),
    *("sum", "mean", "amax", "amin", "max", "min", "argmax", "var", "linalg_vector_norm"),
)
# Any other, such as a window, makes a query's result depend on its place among the queries.
_OF_PLAIN_ATTENTION = {"query", "key", "value", "mask", "heads", "key_heads", "scale"}


def forms_of(node: Node) -> list[Form]:
    """Of each result. Empty unless they are tensors of one rank."""
    forms = form_of(node) if isinstance(form_of(node), list) else [form_of(node)]
    are_tensors = all(isinstance(form, Form) for form in forms)
    return forms if are_tensors and len({len(form.shape) for form in forms}) == 1 else []


def sources_of(node: Node, axis: int) -> Sources | None:
    """None unless each cell along `axis` of its results is made from the same cell of those."""
    if not op_of(node) or not forms_of(node) or is_random(node):
        return None
    rule = _rule_for(node)
    found = rule and rule(node, axis)
    size = forms_of(node)[0].shape[axis]
    if not found or any(
        form.shape[own] != size for x, own in found.items() for form in forms_of(x)
    ):
        return None
    return found


def on_fewer_cells(build: Builder, node: Node, axis: int, operands: Mapping[Node, Node]) -> Node:
    """Its copy, which reads `operands` in place of its sources. Raises NoSizeError."""
    source, own = next(iter((sources_of(node, axis) or {}).items()))
    size = forms_of(operands[source])[0].shape[own]
    forms = [resized(form, axis, size) for form in forms_of(node)]
    if is_view(node) and not is_permutation(node):
        return build.reshape(operands[source], *forms[0].shape)
    named: Any = torch.fx.map_arg(dict(arguments(node)), lambda x: operands.get(x, x))
    if op_of(node) == "aten::expand":
        named = {**named, "size": [*named["size"][:axis], -1, *named["size"][axis + 1 :]]}
    return build.call(str(node.target), forms[0] if is_tensor(node) else forms, **named)


def resized(form: Form, axis: int, size: Expr) -> Form:
    return form.with_shape(*form.shape[:axis], size, *form.shape[axis + 1 :])


def same_count(first: Iterable[Expr], second: Iterable[Expr]) -> bool:
    """Whether two shapes have as many elements, whatever the sizes."""
    return bool(sympy.expand(math.prod(first) - math.prod(second)) == 0)


def _rule_for(node: Node) -> Callable[[Node, int], Sources | None] | None:
    op, operator = op_of(node), aten_operator(str(node.target))
    if op == RESULT:
        return _result
    if op in _LAYERS:
        return _layer
    if op == "attention":
        return _queries
    if op == "rotary":
        return _rotation
    if is_view(node):
        return _view
    if op in (*_POINTWISE, "aten::expand") or (operator and is_pointwise(operator)):
        return _broadcast
    return _along_dim if operator and op.removeprefix("aten::") in _ALONG_DIM else None


def _rank(node: Node) -> int:
    return len(forms_of(node)[0].shape)


def _tensors(node: Node) -> list[Node]:
    return list(filter(is_tensor, node.all_input_nodes))


def _result(node: Node, axis: int) -> Sources | None:
    call = arguments(node)["call"]
    return {call: axis} if forms_of(call) else None


def _layer(node: Node, axis: int) -> Sources | None:
    operands = filter(None, map(arguments(node).get, _LAYERS[op_of(node)]))
    return dict.fromkeys(operands, axis) if axis < _rank(node) - 1 else None


def _rotation(node: Node, axis: int) -> Sources | None:
    return _broadcast(node, axis) if axis < _rank(node) - 1 else None


def _broadcast(node: Node, axis: int) -> Sources:
    aligned = {x: axis - _rank(node) + _rank(x) for x in _tensors(node)}
    return {x: own for x, own in aligned.items() if own >= 0 and shape_of(x)[own] != 1}


def _view(node: Node, axis: int) -> Sources | None:
    """A reshape must leave as many elements before the axis as there were."""
    x, shape = first_argument(node), shape_of(node)
    if is_permutation(node):
        return {x: order_of(node)[axis]}
    for own, size in enumerate(shape_of(x)):
        if size == shape[axis] and same_count(shape_of(x)[:own], shape[:axis]):
            return {x: own}
    return None


def _along_dim(node: Node, axis: int) -> Sources | None:
    operands, dims = _tensors(node), arguments(node).get("dim")
    dims = [dims] if isinstance(dims, int) else dims
    ranks = set(map(_rank, operands))
    if len(ranks) != 1 or 0 in ranks or not dims or not all(isinstance(x, int) for x in dims):
        return None
    most = max(*ranks, _rank(node))
    others = [each for each in range(most) if each not in {dim % most for dim in dims}]
    if _rank(node) < most:
        return dict.fromkeys(operands, others[axis]) if len(others) == _rank(node) else None
    if axis not in others:
        return None
    return dict.fromkeys(operands, axis if most in ranks else others.index(axis))


def _queries(node: Node, axis: int) -> Sources | None:
    named = arguments(node)
    query, mask = named["query"], named.get("mask")
    if named.keys() - _OF_PLAIN_ATTENTION or query in (named["key"], named["value"]) or axis != 1:
        return None
    return {query: 1} | ({mask: 2} if mask and shape_of(mask)[2] != 1 else {})
