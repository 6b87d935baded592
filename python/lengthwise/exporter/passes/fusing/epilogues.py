"""Lets a layer do what follows it while its results are in the cache, and joins sibling layers.

A layer gives norm(activation(product + bias + residual)), so it takes these in in that order.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from lengthwise.exporter.graph.calls import (
    are_weights,
    arguments,
    calls_of,
    form_of,
    only_reader,
    op_of,
    shape_of,
    values_of,
)
from lengthwise.exporter.graph.patterns import Call, match
from lengthwise.exporter.graph.rewriting import Builder, replace, rewrite
from lengthwise.exporter.graph.views import is_view

_STAGES = ("residual", "activation", "norm_epsilon")


def take_in_epilogues(graph: Graph) -> None:
    for layer in calls_of(graph, "linear", "convolution", "embedding"):
        while (reader := only_reader(layer)) and form_of(reader) == form_of(layer):
            if (more := _taken_in(layer, reader)) is None:
                break
            layer = rewrite(reader, str(layer.target), **{**arguments(layer), **more})
        _take_in_activation_past_views(layer)


def _take_in_activation_past_views(layer: Node) -> None:
    """An activation gives the same wherever a cell lies."""
    reader = only_reader(layer)
    while reader and is_view(reader):
        reader = only_reader(reader)
    if reader and op_of(reader) == "activation" and (more := _taken_in(layer, reader)):
        layer.kwargs = {**arguments(layer), **more}
        replace(reader, arguments(reader)["input"])


def _comes_next(layer: Node, stage: str) -> bool:
    return not any(later in arguments(layer) for later in _STAGES[_STAGES.index(stage) :])


def _taken_in(layer: Node, reader: Node) -> Mapping[str, Any] | None:
    """The arguments with which `layer` does the work of `reader` too."""
    op, named = op_of(reader), arguments(reader)
    if found := match(Call("aten::add", lambda x: x is layer, "other"), reader):
        other = found["other"]
        if form_of(other) == form_of(layer) and other is not layer:
            return {"residual": other} if _comes_next(layer, "residual") else None
    if op_of(layer) == "embedding":
        return None
    if op == "activation" and "times" not in named and _comes_next(layer, "activation"):
        return {"activation": named["activation"]}
    if op == "norm" and op_of(layer) == "linear" and _comes_next(layer, "norm_epsilon"):
        keys = ("weight", "bias", "epsilon")
        return None if "kind" in named else {f"norm_{key}": named.get(key) for key in keys}
    if op == "aten::batch_norm" and _comes_next(layer, "residual"):
        return _with_batch_norm(layer, reader)
    return None


def _with_batch_norm(layer: Node, norm: Node) -> Mapping[str, Any] | None:
    """With running statistics it only scales and shifts each output, which the weights can do."""
    named, own = arguments(norm), arguments(layer)
    nodes = [named[name] for name in ("weight", "bias", "running_mean", "running_var")]
    has_outputs_second = op_of(layer) == "convolution" or len(shape_of(layer)) == 2
    if named["training"] or not (has_outputs_second and are_weights(*nodes)):
        return None
    scale, shift, mean, variance = map(values_of, nodes)
    scale = (1 if scale is None else scale.double()) / (variance.double() + named["eps"]).sqrt()
    bias = (_bias_of(layer) - mean) * scale + (0 if shift is None else shift)
    weight = values_of(own["weight"])
    weight = (weight.flatten(1) * scale[:, None]).view(weight.shape)
    return _stored(norm, layer, weight.float(), bias.float())


def _bias_of(layer: Node) -> Tensor:
    named = arguments(layer)
    bias: Tensor | None = values_of(named.get("bias"))
    return torch.zeros(shape_of(named["weight"])[0]) if bias is None else bias


def _stored(
    place: Node, layer: Node, weight: Tensor, bias: Tensor | None
) -> dict[str, Node | None]:
    """They take the name and the type of the layer's own."""
    build, own = Builder(place), arguments(layer)["weight"]
    name, dtype = own.meta["weight"].name, form_of(own).dtype
    shifts = (
        None if bias is None else build.weight(bias, f"{name.removesuffix('.weight')}.bias", dtype)
    )
    return {"weight": build.weight(weight, name, dtype), "bias": shifts}


def join_layers(graph: Graph) -> None:
    """Bare linear layers with one input, such as a query, a key and a value, become one product."""
    families: dict[Node, list[Node]] = defaultdict(list)
    for layer in calls_of(graph, "linear"):
        if _comes_next(layer, "residual") and "widths" not in arguments(layer):
            families[arguments(layer)["input"]].append(layer)
    for family in families.values():
        if len(family) > 1 and not any(map(_is_tied, family)):
            _join(family)


def _is_tied(layer: Node) -> bool:
    """Joining it would store an embedding's table twice."""
    weight = arguments(layer)["weight"]
    return any(op_of(reader) == "embedding" for reader in weight.users)


def _join(family: list[Node]) -> None:
    first, build = family[0], Builder(family[0])
    weight = torch.cat([arguments(layer)["weight"].meta["weight"].tensor for layer in family])
    has_bias = any("bias" in arguments(layer) for layer in family)
    bias = torch.cat(list(map(_bias_of, family))) if has_bias else None
    joined = build.call(
        "linear",
        list(map(form_of, family)),
        input=arguments(first)["input"],
        **_stored(first, first, weight, bias),
        widths=[shape_of(layer)[-1] for layer in family],
    )
    for layer, part in zip(family, build.results(joined), strict=True):
        replace(layer, part)
