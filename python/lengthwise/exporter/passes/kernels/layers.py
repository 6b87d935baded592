"""Finds a graph's linear layers and convolutions, with what a kernel can do in the same pass."""

import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from lengthwise.exporter.graph.axes import arguments
from lengthwise.exporter.graph.editing import Constants, is_float32, same_sizes, shape
from lengthwise.exporter.passes.kernels.operators import Activation
from lengthwise.exporter.passes.kernels.weights import Matrix

_aten = torch.ops.aten

# The names of the input, the weight and the bias.
_PRODUCTS: dict[object, tuple[str, str, str]] = {
    _aten.linear.default: ("input", "weight", "bias"),
    _aten.addmm.default: ("mat1", "mat2", "self"),
    _aten.mm.default: ("self", "mat2", ""),
    _aten.matmul.default: ("self", "other", ""),
}
_CONVOLUTIONS = (
    *(_aten.conv1d.default, _aten.conv1d.padding, _aten.conv2d.default, _aten.conv2d.padding),
    _aten.convolution.default,
)
_BATCH_NORMS = (_aten.batch_norm.default, _aten._native_batch_norm_legit_no_training.default)
_COPIES = (_aten.alias.default, _aten.clone.default, _aten.contiguous.default, _aten.to.dtype)
_ACTIVATIONS: dict[object, Activation] = {
    (_aten.relu.default, None): Activation.RELU,
    (_aten.gelu.default, "none"): Activation.GELU,
    (_aten.gelu.default, "tanh"): Activation.GELU_TANH,
    (_aten.silu.default, None): Activation.SILU,
}
# With fewer outputs in a group, as in a depthwise convolution, most of a panel would be padding.
_FEWEST_GROUP_OUTPUTS = 16


@dataclass
class Layer:
    """`result` is norm(activation(source x matrix + residual))."""

    source: Node
    matrix: Matrix
    result: Node
    # As `operators.convolution` takes it. A convolution along one axis has a height of 1.
    window: list[int] = field(default_factory=list)
    residual: Node | None = None
    activation: Activation = Activation.NONE
    norm: Tensor | None = None
    epsilon: float = 0.0

    @property
    def is_bare(self) -> bool:
        return self.residual is None and not self.activation and self.norm is None


def find_layers(graph: Graph, constants: Constants) -> Iterator[Layer]:
    """Those in float32 whose weights are constant, in the graph's order."""
    taken: set[Node] = set()
    for node in graph.nodes:
        if not is_float32(node):
            continue
        if not (layer := linear_layer(node, constants) or _convolution(node, constants)):
            continue
        # A sum of two layers' results goes to one of them.
        while (reader := only_reader(layer.result)) and reader not in taken:
            if not (grown := _absorbing(layer, reader, constants)):
                break
            taken.add(reader)
            layer = grown
        yield layer


def linear_layer(node: Node, constants: Constants) -> Layer | None:
    """The bare layer that `node` is, of any type and on any device, if its weights are constant."""
    if node.target not in _PRODUCTS:
        return None
    named = arguments(node)
    names = _PRODUCTS[node.target]
    source, weight, bias = named[names[0]], named[names[1]], named.get(names[2])
    is_plain = named.get("alpha", 1) == named.get("beta", 1) == 1 and len(shape(weight)) == 2
    if not (is_plain and _is_layer(constants, source, weight, bias)):
        return None
    if source.meta["val"].dtype != node.meta["val"].dtype:
        return None
    if bias is not None and not same_sizes(shape(bias), shape(node)[-1:]):
        return None
    values = constants.value(weight)
    values = values if node.target is _aten.linear.default else values.T
    return Layer(source, _matrix(constants.origins[weight], values, constants.value(bias)), node)


def _is_layer(constants: Constants, source: Node, weight: Node, bias: Node | None) -> bool:
    return (
        constants.covers(weight, bias) and not constants.covers(source) and 0 not in shape(weight)
    )


def _convolution(node: Node, constants: Constants) -> Layer | None:
    if node.target not in _CONVOLUTIONS:
        return None
    named = arguments(node)
    source, weight, bias, groups = (named[name] for name in ("input", "weight", "bias", "groups"))
    outputs, _, *taps = shape(weight)
    is_plain = (
        len(taps) <= 2 and len(shape(source)) == 2 + len(taps) and not named.get("transposed")
    )
    is_wide = groups == 1 or outputs // groups >= _FEWEST_GROUP_OUTPUTS
    if not (is_plain and is_wide and _is_layer(constants, source, weight, bias)):
        return None
    window = [] if len(taps) == 2 else [1, 1, 0, 1]
    for axis, size in enumerate(taps):
        stride, dilation = _along(named["stride"], axis), _along(named["dilation"], axis)
        reach = dilation * (size - 1)
        if named["padding"] == "same" and reach % 2:
            return None
        padding = reach // 2 if named["padding"] == "same" else _along(named["padding"], axis)
        window += [size, stride, 0 if named["padding"] == "valid" else padding, dilation]
    if not all(isinstance(number, int) for number in window):
        return None
    values = constants.value(weight).movedim(1, -1).flatten(1)
    matrix = _matrix(constants.origins[weight], values, constants.value(bias), groups)
    return Layer(source, matrix, node, window)


def _along(numbers: Any, axis: int) -> Any:
    """One number stands for every axis."""
    return numbers[axis % len(numbers)]


def _matrix(origin: str, weight: Tensor, bias: Tensor | None, groups: int = 1) -> Matrix:
    bias = weight.new_zeros(len(weight)) if bias is None else bias
    weight, bias = weight.unflatten(0, (groups, -1)), bias.unflatten(0, (groups, -1))
    return Matrix(layer_name(origin), weight, bias)


def layer_name(weight: str) -> str:
    """Without the modules that the exporter has wrapped around the user's."""
    return re.sub(r"^((module|inner)\.)+|\.weight$", "", weight)


def only_reader(node: Node) -> Node | None:
    readers = list(node.users)
    is_sole = len(readers) == 1 and isinstance(readers[0].target, torch._ops.OpOverload)
    return readers[0] if is_sole else None


def _absorbing(layer: Layer, reader: Node, constants: Constants) -> Layer | None:
    """`layer`, grown to end with `reader`, if a kernel can do that too."""
    named = arguments(reader)
    if reader.target in _BATCH_NORMS:
        return _with_batch_norm(layer, reader, constants)
    if not is_float32(reader):
        return None
    grown = replace(layer, result=reader)
    if reader.target in _COPIES or (reader.target is _aten.dropout.default and not named["train"]):
        return grown
    if reader.target is _aten.add.Tensor and layer.is_bare and named["alpha"] == 1:
        other = named["other"] if named["self"] is layer.result else named["self"]
        is_alike = is_float32(other) and same_sizes(shape(other), shape(layer.result))
        return replace(grown, residual=other) if is_alike and other is not layer.result else None
    if layer.norm is not None:
        return None
    if activation := _ACTIVATIONS.get((reader.target, named.get("approximate"))):
        return None if layer.activation else replace(grown, activation=activation)
    if reader.target is _aten.layer_norm.default and not layer.window:
        weight, bias = named["weight"], named["bias"]
        if len(named["normalized_shape"]) == 1 and constants.covers(weight, bias):
            norm = _affine(constants.value(weight), constants.value(bias), layer.matrix)
            return replace(grown, norm=norm, epsilon=named["eps"])
    return None


def _with_batch_norm(layer: Layer, reader: Node, constants: Constants) -> Layer | None:
    """With running statistics it only scales and shifts each output, which the weights can do."""
    named = arguments(reader)
    nodes = [named[name] for name in ("weight", "bias", "running_mean", "running_var")]
    has_channels_last = bool(layer.window) or len(shape(layer.result)) == 2
    if not (layer.is_bare and has_channels_last and constants.covers(*nodes)):
        return None
    result = reader if reader.target is _aten.batch_norm.default else _first_result(reader)
    if result is None or named.get("training"):
        return None
    weight, bias, mean, variance = map(constants.value, nodes)
    matrix, sizes = layer.matrix, layer.matrix.bias.shape
    scale, shift = _affine(weight, bias, matrix).double().view(2, *sizes)
    scale = scale / (variance.double().view(sizes) + named["eps"]).sqrt()
    folded = replace(
        matrix,
        weight=(matrix.weight * scale[:, :, None]).float(),
        bias=((matrix.bias - mean.view(sizes)) * scale + shift).float(),
    )
    return replace(layer, matrix=folded, result=result)


def _first_result(node: Node) -> Node | None:
    """None if its other results are read too."""
    read = [user for user in node.users if user.users]
    is_sole = len(read) == 1 and read[0].target is operator.getitem and read[0].args[1] == 0
    return read[0] if is_sole else None


def _affine(weight: Tensor | None, bias: Tensor | None, matrix: Matrix) -> Tensor:
    """A normalization's weight and bias, as [2, outputs]."""
    ones = torch.ones(matrix.bias.numel())
    return torch.stack([ones if weight is None else weight, 0 * ones if bias is None else bias])
