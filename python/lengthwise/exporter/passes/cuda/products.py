"""Linear layers that cuBLAS can run in fewer kernels."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.nn import functional

from lengthwise.exporter.graph import editing
from lengthwise.exporter.graph.axes import arguments
from lengthwise.exporter.passes.cuda.choices import FULL_CELLS, LONE_CELLS, Alternative, Choice

_aten = torch.ops.aten

_SIXTEEN_BITS = (torch.float16, torch.bfloat16)
# The names of the input, the weight and the bias.
_PRODUCTS: dict[object, tuple[str, str, str]] = {
    _aten.linear.default: ("input", "weight", "bias"),
    _aten.addmm.default: ("mat1", "mat2", "self"),
    _aten.mm.default: ("self", "mat2", ""),
    _aten.matmul.default: ("self", "other", ""),
}


@dataclass(frozen=True)
class Layer:
    source: Node
    weight: Tensor
    bias: Tensor
    result: Node


def product_choices(module: GraphModule) -> Iterator[Choice]:
    constants = editing.Constants(module)
    by_source: dict[Node, list[Layer]] = defaultdict(list)
    for node in list(module.graph.nodes):
        layer = _layer(node, constants)
        if layer is None:
            continue
        if len(node.users) == 1 and _fits_epilogue(reader := next(iter(node.users))):
            yield _epilogue_choice(module, layer, reader)
        else:
            by_source[layer.source].append(layer)
    families = [layers for layers in by_source.values() if len(layers) > 1]
    if families and editing.free_strides(module.graph):
        yield from (_joining_choice(module, layers) for layers in families)


def _layer(node: Node, constants: editing.Constants) -> Layer | None:
    """The linear layer that `node` is, if its weights are constant."""
    if node.target not in _PRODUCTS:
        return None
    named, names = arguments(node), _PRODUCTS[node.target]
    source, weight, bias = named[names[0]], named[names[1]], named.get(names[2])
    shape, dtype = editing.shape(weight), node.meta["val"].dtype
    is_plain = named.get("alpha", 1) == named.get("beta", 1) == 1 and len(shape) == 2
    is_layer = constants.covers(weight, bias) and not constants.covers(source) and 0 not in shape
    if not (
        is_plain and is_layer and dtype.is_floating_point and source.meta["val"].dtype == dtype
    ):
        return None
    if bias is not None and editing.shape(bias) != editing.shape(node)[-1:]:
        return None
    values = constants.value(weight)
    values = values if node.target is _aten.linear.default else values.T
    shifts = values.new_zeros(len(values)) if bias is None else constants.value(bias)
    return Layer(source, values, shifts, node)


def _fits_epilogue(reader: Node) -> bool:
    """cuBLAS has only the tanh form of GELU, whose error of 5e-4 is too much for float32."""
    is_gelu = reader.target is _aten.gelu.default and reader.meta["val"].dtype in _SIXTEEN_BITS
    return is_gelu or reader.target is _aten.relu.default


def _epilogue_choice(module: GraphModule, layer: Layer, activation: Node) -> Choice:
    weight, bias = layer.weight, layer.bias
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
    weights = [layer.weight for layer in layers]
    biases = [layer.bias for layer in layers]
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
