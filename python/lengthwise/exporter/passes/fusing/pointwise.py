"""Activations, gates, rotary embeddings and masks."""

import math
import sys
from collections.abc import Mapping
from typing import Any

import torch
from torch.fx import Graph, Node

from lengthwise.exporter.graph.calls import (
    Form,
    arguments,
    calls_of,
    first_argument,
    form_of,
    is_fusable,
    is_tensor,
    only_reader,
    op_of,
    shape_of,
)
from lengthwise.exporter.graph.patterns import Call, Either, about, match, result
from lengthwise.exporter.graph.rewriting import Builder, replace, rewrite
from lengthwise.exporter.graph.views import inverse, is_permutation, order_of
from lengthwise.exporter.passes.simplifying.identities import uniform_value


def _times(*factors: Any) -> Any:
    """Of two or three, however they are bracketed."""
    if len(factors) == 2:
        return Call("aten::mul", *factors)
    a, b, c = factors
    return Either(
        *(_times(_times(*pair), last) for *pair, last in ((a, b, c), (a, c, b), (b, c, a)))
    )


def _gelu_of(curve: Any) -> Any:
    return _times("x", 0.5, Call("aten::add", curve, 1))


_CUBIC = Call("aten::add", "x", _times(Call("aten::pow", "x", 3), about(0.044715)))
_OVER_ROOT_2 = Either(Call("aten::div", "x", about(2**0.5)), _times("x", about(2**-0.5)))
# Those that hold another come first.
_ACTIVATIONS = {
    "gelu": Either(
        Call("aten::gelu", "x", approximate="none".__eq__),
        _gelu_of(Call("aten::erf", _OVER_ROOT_2)),
    ),
    "gelu_tanh": Either(
        Call("aten::gelu", "x", approximate="tanh".__eq__),
        _gelu_of(Call("aten::tanh", _times(_CUBIC, about(math.sqrt(2 / math.pi))))),
    ),
    "silu": Either(Call("aten::silu", "x"), _times("x", Call("aten::sigmoid", "x"))),
    "relu6": Either(
        Call("aten::relu6", "x"), Call("aten::hardtanh", "x", 0, 6), Call("aten::clamp", "x", 0, 6)
    ),
    **{name: Call(f"aten::{name}", "x") for name in ("relu", "hardswish", "sigmoid", "tanh")},
}


def name_activations(graph: Graph) -> None:
    """From the last call back, so that one that is written out is found before its parts."""
    for node in reversed(list(calls_of(graph))):
        if not (node.users and is_fusable(node)):
            continue
        if op_of(node) == "aten::glu":
            _write_out_glu(node)
            continue
        for name, pattern in _ACTIVATIONS.items():
            if (found := match(pattern, node)) and form_of(found["x"]) == form_of(node):
                rewrite(node, "activation", input=found["x"], activation=name)
                break


def _write_out_glu(node: Node) -> None:
    build, named = Builder(node), arguments(node)
    halves = build.call(
        "aten::chunk", [form_of(node)] * 2, self=named["self"], chunks=2, dim=named["dim"]
    )
    times, gate = build.results(halves)
    rewrite(node, "activation", input=gate, activation="sigmoid", times=times)


def fuse_gates(graph: Graph) -> None:
    """A product of two like tensors, with the activation of one if nothing else reads that."""
    for node in calls_of(graph, "aten::mul"):
        first, second = arguments(node)["self"], arguments(node)["other"]
        if not (is_fusable(node) and form_of(first) == form_of(second) == form_of(node)):
            continue
        gate, times = (second, first) if op_of(second) == "activation" else (first, second)
        is_own = op_of(gate) == "activation" and only_reader(gate) and gate is not times
        if is_own and "times" not in arguments(gate):
            rewrite(node, "activation", **arguments(gate), times=times)
        else:
            rewrite(node, "activation", input=gate, times=times)


def _half(index: int) -> Any:
    ends = (Either(0, None), "half") if index == 0 else ("half", Either(sys.maxsize, None))
    sliced = Call("aten::slice", "x", "dim", *ends, 1)
    return Either(sliced, result(Call("aten::split", "x", "half", "dim"), index))


_TURNED = Call("aten::cat", [Call("aten::neg", _half(1)), _half(0)], "joined")
_ROTARY = Call("aten::add", _times("x", "cosines"), _times(_TURNED, "sines"))


def fuse_rotations(graph: Graph) -> None:
    for node in calls_of(graph, "aten::add"):
        if not (is_fusable(node) and (found := match(_ROTARY, node))):
            continue
        x, tables = found["x"], {name: found[name] for name in ("cosines", "sines")}
        *leading, width = shape_of(node)
        is_last = {found["dim"], found["joined"]} <= {-1, len(leading)}
        fits = all(
            is_tensor(table) and shape_of(table)[-1:] == (width,) for table in tables.values()
        )
        if is_last and fits and form_of(x) == form_of(node) and found["half"] == width / 2:
            _rotate(node, x, tables)


def _rotate(node: Node, x: Node, tables: Mapping[str, Node]) -> None:
    """Before its heads are moved to the front, if they were, since attention moves them back."""
    build, order = Builder(node), order_of(x) if is_permutation(x) else []
    if order[-1:] != [len(order) - 1] or any(
        len(shape_of(t)) != len(order) for t in tables.values()
    ):
        rewrite(node, "rotary", input=x, **tables)
        return
    source, back = first_argument(x), inverse(order)
    moved = {name: build.permute(table, back) for name, table in tables.items()}
    replace(
        node, build.permute(build.call("rotary", form_of(source), input=source, **moved), order)
    )


def fuse_masks(graph: Graph) -> None:
    for node in calls_of(graph, "aten::where", "aten::masked_fill"):
        if not is_fusable(node):
            continue
        named = arguments(node)
        condition = named.get("condition", named.get("mask"))
        on_true, on_false = (
            (named["value"], named["self"]) if "mask" in named else (named["self"], named["other"])
        )
        for x, fill in (on_true, on_false), (on_false, on_true):
            value = uniform_value(fill)
            if (
                value is not None
                and form_of(x) == form_of(node)
                and form_of(condition).dtype == torch.bool
            ):
                keep = condition if x is on_true else _negated(node, condition)
                rewrite(node, "mask", input=x, keep=keep, fill=float(value))
                break


def _negated(reader: Node, condition: Node) -> Node:
    form: Form = form_of(condition)
    return Builder(reader).call("aten::logical_not", form, self=condition)
