"""Puts the attention kernel in place of PyTorch's, and of `packed_attention`."""

import math

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from lengthwise.exporter.graph.axes import arguments
from lengthwise.exporter.graph.editing import is_float32, replace, same_sizes, shape
from lengthwise.exporter.passes.kernels import operators

_aten = torch.ops.aten


def replace_attention(graph: Graph) -> None:
    # Layers usually share one mask, and so its conversion.
    masks: dict[Node, Node] = {}
    for node in list(graph.nodes):
        with graph.inserting_before(node):
            if node.target is torch.ops.lengthwise_export.packed_attention.default:
                replace(node, _packed(node))
            elif node.target is _aten.scaled_dot_product_attention.default and _fits(node):
                replace(node, _padded(node, masks))


def _packed(node: Node) -> Node:
    call = node.graph.call_function
    *operands, offsets, scale, before, after, _ = arguments(node).values()
    wide = [x if is_float32(x) else call(_aten.to.dtype, (x, torch.float32)) for x in operands]
    rows = [call(_aten.unsqueeze.default, (operand, 0)) for operand in wide]
    heads = [call(_aten.transpose.int, (row, 1, 2)) for row in rows]
    mixed = call(operators.attention, (*heads, None, offsets, before, after, scale))
    return call(_aten.to.dtype, (call(_aten.squeeze.dim, (mixed, 0)), node.meta["val"].dtype))


def _fits(node: Node) -> bool:
    named = arguments(node)
    query, key, value = (shape(named[name]) for name in ("query", "key", "value"))
    if not (is_float32(node) and len(query) == len(key) == len(value) == 4):
        return False
    mask = named["attn_mask"]
    return (
        named["dropout_p"] == 0
        and not isinstance(named["scale"], Node)
        and isinstance(query[3], int)
        and same_sizes(shape(node)[:3], query[:3])
        and same_sizes(key[:3], value[:3])
        and (mask is None or statically_known_true(shape(mask)[-1] == key[2]))
    )


def _padded(node: Node, masks: dict[Node, Node]) -> Node:
    named = arguments(node)
    query, key, value, mask = (named[name] for name in ("query", "key", "value", "attn_mask"))
    if mask is not None and mask not in masks:
        masks[mask] = _additive(mask)
    scale = shape(query)[3] ** -0.5 if named["scale"] is None else named["scale"]
    window = operators.UNLIMITED, 0 if named["is_causal"] else operators.UNLIMITED
    mixed = node.graph.call_function(
        operators.attention, (query, key, value, masks.get(mask), None, *window, scale)
    )
    return node.graph.call_function(_aten.transpose.int, (mixed, 1, 2))


def _additive(mask: Node) -> Node:
    """In float32, with four axes."""
    call, rank = mask.graph.call_function, len(shape(mask))
    if mask.meta["val"].dtype == torch.bool:
        mask = call(_aten.where.Scalar, (mask, 0.0, -math.inf))
    mask = call(_aten.to.dtype, (mask, torch.float32))
    for _ in range(rank, 4):
        mask = call(_aten.unsqueeze.default, (mask, 0))
    return mask
