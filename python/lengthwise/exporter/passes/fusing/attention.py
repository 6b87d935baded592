"""Attention on heads that lie side by side, as linear layers give them."""

import math
from contextlib import suppress

import torch
from torch.fx import Graph, Node

from lengthwise.exporter.graph.calls import (
    Form,
    arguments,
    calls_of,
    form_of,
    is_fusable,
    op_of,
    shape_of,
    values_of,
    weight_of,
)
from lengthwise.exporter.graph.rewriting import Builder, NoSizeError, remove_dead_code, replace
from lengthwise.exporter.graph.views import view_of
from lengthwise.exporter.passes.fusing.lookups import look_up_products
from lengthwise.exporter.passes.fusing.written_out import join_written_out_attention
from lengthwise.exporter.passes.simplifying.identities import scale_of, uniform_value
from lengthwise.exporter.passes.simplifying.views import order_of_whole_axes

_HEADS_SECOND = (0, 2, 1, 3)


def name_attention(graph: Graph) -> None:
    look_up_products(graph)
    join_written_out_attention(graph)
    for node in calls_of(graph, "aten::scaled_dot_product_attention"):
        if _fits(node):
            with suppress(NoSizeError):
                replace(node, _fused(node))
    remove_dead_code(graph)
    for node in calls_of(graph, "attention"):
        _take_in_scale(node, "query", "query_vectors")
        _take_in_scale(node, "key", "key_vectors")


def _fits(node: Node) -> bool:
    named = arguments(node)
    query, key, value = (shape_of(named[name]) for name in ("query", "key", "value"))
    if not (is_fusable(node) and len(query) == len(key) == len(value) == 4):
        return False
    mask = named["attn_mask"]
    return (
        named["dropout_p"] == 0
        and not isinstance(named["scale"], Node)
        and all(isinstance(size, int) for size in (query[1], query[3], key[1], value[3]))
        and shape_of(node)[:3] == query[:3]
        and key[:3] == value[:3]
        and (mask is None or shape_of(mask)[-1:] == key[2:3])
    )


def _fused(node: Node) -> Node:
    build, named, form = Builder(node), arguments(node), form_of(node)

    def merged(x: Node) -> Node:
        rows, heads, positions, width = shape_of(x)
        return build.reshape(build.permute(x, _HEADS_SECOND), rows, positions, heads * width)

    rows, heads, positions, width = form.shape
    mask = None if _adds_nothing(named["attn_mask"]) else named["attn_mask"]
    mixed = build.call(
        "attention",
        form.with_shape(rows, positions, heads * width),
        **{name: merged(named[name]) for name in ("query", "key", "value")},
        heads=heads,
        key_heads=shape_of(named["key"])[1],
        mask=mask and _additive(build, mask, form.dtype),
        after=0 if named["is_causal"] else None,
        scale=shape_of(named["query"])[3] ** -0.5 if named["scale"] is None else named["scale"],
    )
    return build.permute(build.reshape(mixed, rows, positions, heads, width), _HEADS_SECOND)


def _adds_nothing(mask: Node | None) -> bool:
    return mask is None or uniform_value(mask) == int(form_of(mask).dtype == torch.bool)


def _additive(build: Builder, mask: Node, dtype: torch.dtype) -> Node:
    """With four axes."""
    if form_of(mask).dtype == torch.bool:
        form = Form(shape_of(mask), torch.float32)
        mask = build.call("aten::where.Scalar", form, condition=mask, self=0.0, other=-math.inf)
    return build.reshape(build.cast(mask, dtype), *[1] * (4 - len(shape_of(mask))), *shape_of(mask))


def _take_in_scale(node: Node, factor: str, vectors: str) -> None:
    """Queries or keys that were multiplied by a number are read as they were before that."""
    named = arguments(node)
    view = view_of(named[factor])
    is_own = all(len(step.users) == 1 for step in (view.source, *view.chain))
    if not (is_own and [*named.values()].count(named[factor]) == 1):
        return
    if (scaled := scale_of(view.source)) is None:
        return
    x, number = scaled
    replace(view.source, x)
    node.update_kwarg("scale", named["scale"] * number)
    if weight := weight_of(table := named.get(vectors)):
        own = Builder(node).weight(values_of(table) * number, weight.name, form_of(table).dtype)
        node.update_kwarg(vectors, own)


def share_heads(graph: Graph) -> None:
    """Keys and values that were repeated for neighbouring heads are read where they are."""
    for node in calls_of(graph, "attention"):
        named = arguments(node)
        key, value = (_unrepeated(node, named[name]) for name in ("key", "value"))
        if key and value and key[1] == value[1]:
            heads = named["key_heads"] // key[1]
            node.kwargs = {**named, "key": key[0], "value": value[0], "key_heads": heads}


def _unrepeated(attention: Node, x: Node) -> tuple[Node, int] | None:
    """It with each head once, and how many times each was there."""
    view, (rows, positions, size) = view_of(x), shape_of(x)
    if op_of(view.source) != "aten::expand" or (order := order_of_whole_axes(view)) is None:
        return None
    source = arguments(view.source)["self"]
    before, after = shape_of(source), shape_of(view.source)
    grown = [
        axis for axis, pair in enumerate(zip(before, after, strict=False)) if pair[0] != pair[1]
    ]
    places = [factor.place for factor in view.axes[2]]
    if len(before) != len(after) or len(grown) != 1 or (grown[0],) not in places:
        return None
    within = view.axes[2][places.index((grown[0],)) + 1 :]
    if math.prod(factor.size for factor in within) != size // arguments(attention)["key_heads"]:
        return None
    build, copies = Builder(attention), after[grown[0]]
    try:
        return build.reshape(build.permute(source, order), rows, positions, size // copies), copies
    except NoSizeError:
        return None
