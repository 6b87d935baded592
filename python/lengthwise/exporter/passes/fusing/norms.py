"""Layer normalization and RMS normalization along the last axis, however they are written."""

from typing import Any

import torch
from torch.fx import Graph, Node

from lengthwise.exporter.graph.calls import (
    are_weights,
    arguments,
    calls_of,
    form_of,
    is_fusable,
    only_reader,
    op_of,
    shape_of,
    weight_of,
)
from lengthwise.exporter.graph.patterns import Call, Either, match
from lengthwise.exporter.graph.rewriting import rewrite

_SQUARE = Either(Call("aten::pow", "x", 2), Call("aten::square", "x"), Call("aten::mul", "x", "x"))
_POWER = Call("aten::add", Call("aten::mean", _SQUARE, ["dim"], True), "epsilon")
_RMS = Either(
    Call("aten::mul", "x", Either(Call("aten::rsqrt", _POWER), Call("aten::pow", _POWER, -0.5))),
    Call("aten::div", "x", Call("aten::sqrt", _POWER)),
)
# A norm computes in float32 by itself.
_WIDENED = Call("aten::to", Call("norm", Call("aten::to", "x"), named="norm"))
_SCALED = Call("aten::mul", Call("norm", named="norm", weight=None, bias=None), "weight")


def name_norms(graph: Graph) -> None:
    for node in calls_of(graph):
        if (
            is_fusable(node)
            and (named := _norm_of(node))
            and form_of(named["input"]) == form_of(node)
        ):
            rewrite(node, "norm", **named)


def _norm_of(node: Node) -> dict[str, Any] | None:
    named = arguments(node)
    if op_of(node) in ("aten::layer_norm", "aten::rms_norm"):
        affine = {"weight": named["weight"], "bias": named.get("bias")}
        if len(named["normalized_shape"]) != 1 or not are_weights(*affine.values()):
            return None
        epsilon = torch.finfo(torch.float32).eps if named["eps"] is None else named["eps"]
        kind = "rms" if op_of(node) == "aten::rms_norm" else None
        return {"input": named["input"], "kind": kind, "epsilon": epsilon, **affine}
    if found := match(_RMS, node):
        is_last = found["dim"] in (-1, len(shape_of(node)) - 1)
        is_rms = is_last and isinstance(found["epsilon"], int | float)
        return {"input": found["x"], "kind": "rms", "epsilon": found["epsilon"]} if is_rms else None
    if (found := match(_WIDENED, node)) and form_of(found["norm"]).dtype == torch.float32:
        return {**arguments(found["norm"]), "input": found["x"]}
    if (found := match(_SCALED, node)) and only_reader(found["norm"]):
        weight = found["weight"]
        fits = weight_of(weight) and shape_of(weight) == shape_of(node)[-1:]
        return {**arguments(found["norm"]), "weight": weight} if fits else None
    return None


def take_in_residuals(graph: Graph) -> None:
    """A sum that only a norm reads, and that no layer has taken, need not be written out."""
    for node in calls_of(graph, "norm"):
        total = arguments(node)["input"]
        found = match(Call("aten::add", "a", "b"), total)
        if (
            found
            and only_reader(total)
            and form_of(found["a"]) == form_of(found["b"]) == form_of(node)
        ):
            rewrite(
                node, "norm", **{**arguments(node), "input": found["a"], "residual": found["b"]}
            )
