"""Puts a lowered graph's layers into int8, and its embedding tables into bfloat16."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node

from lengthwise.exporter.graph.calls import Form, arguments, calls_of, form_of, values_of
from lengthwise.exporter.graph.rewriting import Builder, remove_dead_code
from lengthwise.exporter.passes.fusing.layers import has_narrow_groups

_INT8_MAX = 127


class Smoothing(NamedTuple):
    """Each input is quantized as (x - centre) / spread. Both are [groups, inputs]."""

    centre: Tensor
    spread: Tensor


@dataclass(frozen=True, eq=False)
class Layer:
    """One set of weights. A convolution's inputs are in the order [taps..., channel]."""

    name: str
    weight: Tensor  # [groups, outputs, inputs]
    calls: list[Node]


def layers_of(graph: Graph) -> list[Layer]:
    """Those that int8 can speed up, in order of first use."""
    by_weights: dict[Any, list[Node]] = defaultdict(list)
    for call in calls_of(graph, "linear", "convolution"):
        weight, groups = arguments(call)["weight"], arguments(call).get("groups", 1)
        if form_of(weight).dtype == torch.float32 and not has_narrow_groups(weight, groups):
            by_weights[weight, arguments(call).get("bias"), groups].append(call)
    layers: dict[str, Layer] = {}
    for (weight, _, groups), calls in by_weights.items():
        name = weight.meta["weight"].name.removesuffix(".weight")
        name = f"{name} #{len(layers)}" if name in layers else name
        matrix = values_of(weight).movedim(1, -1).flatten(1).unflatten(0, (groups, -1))
        layers[name] = Layer(name, matrix, calls)
    return list(layers.values())


def quantized(graph: Graph, weights: Mapping[str, Mapping[str, Tensor]]) -> Graph:
    """A copy, with `int8_weights` by each layer's name. One that is missing stays in float32."""
    copy = Graph()
    copy.output(copy.graph_copy(graph, {}))
    for layer in layers_of(copy):
        build, own = Builder(layer.calls[0]), weights.get(layer.name, {})
        nodes = {key: build.weight(tensor, f"{layer.name}.{key}") for key, tensor in own.items()}
        for call in layer.calls:
            call.kwargs = {**arguments(call), **nodes}
    remove_dead_code(copy)
    _narrow_tables(copy)
    return copy


def int8_weights(layer: Layer, smoothing: Smoothing) -> dict[str, Tensor]:
    """Each output has a scale of its own. The weights and the bias undo the smoothing."""
    centre, spread = smoothing
    named = arguments(layer.calls[0])
    _, channels, *taps = values_of(named["weight"]).shape

    def as_stored(rows: Tensor) -> Tensor:
        return rows.reshape(-1, *taps, channels).movedim(-1, 1).contiguous()

    weight = layer.weight * spread[:, None]
    scale = (weight.abs().amax(2) / _INT8_MAX).clamp(min=torch.finfo(torch.float32).tiny)
    bias = (layer.weight.double() @ centre.double()[:, :, None]).flatten()
    return {
        "weight": as_stored((weight / scale[:, :, None]).round().to(torch.int8)),
        "bias": (bias + values_of(named["bias"]) if "bias" in named else bias).float(),
        "weight_scale": scale.flatten(),
        "input_scale": as_stored(1 / spread),
        "input_shift": as_stored(-centre / spread),
    }


def _narrow_tables(graph: Graph) -> None:
    """Those that are only looked up. A buffer stays, since its numbers may have to be exact."""
    lookups: dict[Node, list[Node]] = defaultdict(list)
    for call in calls_of(graph, "embedding"):
        lookups[arguments(call)["weight"]].append(call)
    for table, calls in lookups.items():
        readers = [reader for reader in table.users if reader not in calls]
        if table.meta["weight"].is_parameter and not readers:
            table.meta["form"] = Form(form_of(table).shape, torch.bfloat16)
