"""Linear layers that cuBLAS can run in fewer kernels."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.nn import functional

from lengthwise.exporter.graph import editing
from lengthwise.exporter.passes.cuda.choices import FULL_CELLS, LONE_CELLS, Alternative, Choice
from lengthwise.exporter.passes.kernels.layers import Layer, linear_layer, only_reader

_aten = torch.ops.aten

_SIXTEEN_BITS = (torch.float16, torch.bfloat16)


def product_choices(module: GraphModule) -> Iterator[Choice]:
    constants = editing.Constants(module)
    by_source: dict[Node, list[Layer]] = defaultdict(list)
    for node in list(module.graph.nodes):
        layer = linear_layer(node, constants)
        if layer is None or not layer.matrix.weight.is_floating_point():
            continue
        reader = only_reader(node)
        if reader is not None and _fits_epilogue(reader):
            yield _epilogue_choice(module, layer, reader)
        else:
            by_source[layer.source].append(layer)
    families = [layers for layers in by_source.values() if len(layers) > 1]
    if families and editing.free_strides(module.graph):
        yield from (_joining_choice(module, layers) for layers in families)


def _fits_epilogue(reader: Node) -> bool:
    """cuBLAS has only the tanh form of GELU, whose error of 5e-4 is too much for float32."""
    is_gelu = reader.target is _aten.gelu.default and reader.meta["val"].dtype in _SIXTEEN_BITS
    return is_gelu or reader.target is _aten.relu.default


def _epilogue_choice(module: GraphModule, layer: Layer, activation: Node) -> Choice:
    weight, bias = layer.matrix.weight[0], layer.matrix.bias[0]
    is_gelu = activation.target is _aten.gelu.default
    name, function = ("GELU", functional.gelu) if is_gelu else ("ReLU", functional.relu)

    def apply() -> None:
        with module.graph.inserting_before(activation):
            operands = _keep(module, layer, weight, bias)
            fused = module.graph.call_function(_activated, (layer.source, *operands, is_gelu))
        editing.replace(activation, fused)

    return Choice(
        f"{name} after a {_size(weight)} layer",
        [
            Alternative("in its epilogue", lambda x: _activated(x, weight, bias, is_gelu), apply),
            Alternative(
                "in a kernel of its own",
                lambda x: function(functional.linear(x, weight, bias)),
                lambda: None,
            ),
        ],
        partial(_workloads, weight),
    )


def _activated(features: Tensor, weight: Tensor, bias: Tensor, is_gelu: bool) -> Any:
    cells = features.reshape(-1, weight.shape[1])
    result = _aten._addmm_activation(bias, cells, weight.t(), use_gelu=is_gelu)
    return result.view(*features.shape[:-1], weight.shape[0])


def _joining_choice(module: GraphModule, layers: Sequence[Layer]) -> Choice:
    """For layers with one source, such as a query, a key and a value."""
    weights = [layer.matrix.weight[0] for layer in layers]
    biases = [layer.matrix.bias[0] for layer in layers]
    weight, bias = torch.cat(weights), torch.cat(biases)

    def apply() -> None:
        with module.graph.inserting_before(layers[0].result):
            operands = _keep(module, layers[0], weight, bias)
            whole = module.graph.call_function(_aten.linear.default, (layers[0].source, *operands))
            editing.replace_with_slices([layer.result for layer in layers], whole)

    return Choice(
        f"a set of layers with one input, of {', '.join(map(_size, weights))},",
        [
            Alternative("as one product", lambda x: functional.linear(x, weight, bias), apply),
            Alternative(
                "one by one",
                lambda x: [
                    functional.linear(x, *pair) for pair in zip(weights, biases, strict=True)
                ],
                lambda: None,
            ),
        ],
        partial(_workloads, weight),
    )


def _keep(module: GraphModule, layer: Layer, weight: Tensor, bias: Tensor) -> tuple[Node, Node]:
    name = layer.result.name
    return (
        editing.keep(module, f"{name}_weight", weight.contiguous()),
        editing.keep(module, f"{name}_bias", bias.contiguous()),
    )


def _size(weight: Tensor) -> str:
    return f"{weight.shape[1]}x{weight.shape[0]}"


def _workloads(weight: Tensor) -> list[tuple[Tensor]]:
    return [(weight.new_empty(n, weight.shape[1]).normal_(),) for n in (FULL_CELLS, LONE_CELLS)]
