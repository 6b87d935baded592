"""Linear layers, convolutions and embeddings whose weights are constant, and max pooling."""

from collections.abc import Mapping
from typing import Any

from torch.fx import Graph, Node

from lengthwise.exporter.graph.calls import (
    are_weights,
    arguments,
    calls_of,
    form_of,
    is_fusable,
    op_of,
    shape_of,
    weight_of,
)
from lengthwise.exporter.graph.patterns import Call, Either, match
from lengthwise.exporter.graph.rewriting import Builder, rewrite

_PRODUCT = Either(
    Call("aten::addmm", "bias", "input", "weight", beta=1),
    Call("aten::mm", "input", "weight"),
    Call("aten::matmul", "input", "weight"),
)
_ZEROS_AROUND = Either(
    Call("aten::constant_pad_nd", "x", "amounts", 0),
    Call("aten::pad", "x", "amounts", "constant".__eq__, Either(0, None)),
)
# With fewer outputs in a group, most of each of a product's panels would be padding.
_PANEL_WIDTH = 16


def name_linear_layers(graph: Graph) -> None:
    for node in calls_of(graph):
        is_linear = op_of(node) == "aten::linear"
        named = dict(arguments(node)) if is_linear else match(_PRODUCT, node)
        if not (named and _is_layer(node, named) and len(shape_of(named["weight"])) == 2):
            continue
        if (bias := named.get("bias")) and shape_of(bias) != shape_of(node)[-1:]:
            continue
        if not is_linear:
            weight = named["weight"]
            name, dtype = weight.meta["weight"].name, form_of(weight).dtype
            named["weight"] = Builder(node).weight(weight.meta["weight"].tensor.T, name, dtype)
        rewrite(node, "linear", **named)


def _is_layer(node: Node, named: Mapping[str, Any]) -> bool:
    source, weight = named["input"], named["weight"]
    return (
        is_fusable(node)
        and form_of(source).dtype == form_of(node).dtype
        and are_weights(weight, named.get("bias"))
        and 0 not in shape_of(weight)
    )


def name_embeddings(graph: Graph) -> None:
    for node in calls_of(graph, "aten::embedding"):
        table, ids = arguments(node)["weight"], arguments(node)["indices"]
        if is_fusable(node) and weight_of(table):
            rewrite(node, "embedding", weight=table, ids=ids, dtype=form_of(node).dtype)


def has_narrow_groups(weight: Node, groups: int) -> bool:
    """Whether the kernel of depthwise convolutions takes it, which has no int8."""
    outputs, channels = shape_of(weight)[:2]
    return groups > 1 and outputs == groups * channels and _PANEL_WIDTH % channels == 0


def name_convolutions(graph: Graph) -> None:
    """Along one axis or two. Each takes in the zeros that were put around its input."""
    for node in calls_of(graph, "aten::conv1d", "aten::conv2d", "aten::convolution"):
        named = arguments(node)
        weight, groups = named["weight"], named["groups"]
        outputs, _, *taps = shape_of(weight)
        if not _is_layer(node, named) or named.get("transposed") or not isinstance(groups, int):
            continue
        is_wide = groups == 1 or outputs // groups >= _PANEL_WIDTH
        window = _window(named["input"], taps, named)
        if window and (is_wide or has_narrow_groups(weight, groups)):
            layer = {"weight": weight, "bias": named["bias"], "groups": groups}
            rewrite(node, "convolution", **_with_zeros_around(window), **layer)


def name_max_pooling(graph: Graph) -> None:
    for node in calls_of(graph, "aten::max_pool1d", "aten::max_pool2d"):
        named = arguments(node)
        taps = _for_each_axis(named["kernel_size"], 1 if op_of(node) == "aten::max_pool1d" else 2)
        window = _window(named["self"], taps, {**named, "stride": named["stride"] or taps})
        if not (is_fusable(node) and window):
            continue
        if named["ceil_mode"]:
            # A last window may reach past the end, but must start before it.
            sweeps = zip(taps, window["stride"], window["before"], window["dilation"], strict=True)
            window["after"] = [
                min(pad + step - 1, gap * (size - 1)) for size, step, pad, gap in sweeps
            ]
        rewrite(node, "max_pool", **window, taps=taps)


def _for_each_axis(numbers: Any, axes: int) -> list[Any]:
    """One number stands for every axis."""
    return [numbers[axis % len(numbers)] for axis in range(axes)]


def _window(source: Node, taps: list[Any], named: Mapping[str, Any]) -> dict[str, Any] | None:
    """None unless it is fixed, and goes along one or two axes of a batch."""
    stride, dilation = (_for_each_axis(named[name], len(taps)) for name in ("stride", "dilation"))
    if len(taps) > 2 or len(shape_of(source)) != 2 + len(taps):
        return None
    if not all(isinstance(number, int) for number in (*taps, *stride, *dilation)):
        return None
    if isinstance(padding := named["padding"], str):
        reach = [(padding == "same") * gap * (n - 1) for gap, n in zip(dilation, taps, strict=True)]
        before, after = [n // 2 for n in reach], [n - n // 2 for n in reach]
    else:
        before = after = _for_each_axis(padding, len(taps))
    window = {"stride": stride, "dilation": dilation, "before": before, "after": after}
    return {"input": source, **window} if all(isinstance(n, int) for n in before) else None


def _with_zeros_around(window: dict[str, Any]) -> dict[str, Any]:
    found, axes = match(_ZEROS_AROUND, window["input"]), len(window["stride"])
    if not found or not all(isinstance(n, int) and n >= 0 for n in found["amounts"]):
        return window
    amounts = [*found["amounts"], *[0] * 2 * axes]
    if any(amounts[2 * axes :]):
        return window
    sides = {
        side: [
            own + more
            for own, more in zip(window[side], amounts[at : 2 * axes : 2][::-1], strict=True)
        ]
        for at, side in enumerate(("before", "after"))
    }
    return {**window, **sides, "input": found["x"]}
