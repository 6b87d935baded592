"""Rewrites a graph so that it computes the same function with less rounding error."""

from typing import Any

import torch
from torch.fx import Graph, Node, map_arg

_aten = torch.ops.aten


def centre_keys(graph: Graph) -> None:
    """Subtracts the first key from every key of each float32 attention, as the CPU kernel does.

    Softmax ignores whatever all keys share, so training lets that part drift. It takes the scores
    of Wav2Vec2's last layer to 18,000, where float32 moves in steps of 0.002. Unlike the mean, the
    first key needs no mask. 16-bit keys stay, because their difference would round more than their
    scores, which are summed in 32 bits.
    """
    attention = _aten.scaled_dot_product_attention.default
    for node in graph.find_nodes(op="call_function", target=attention):
        keys = node.args[1]
        if keys.meta["val"].dtype == torch.float32:
            first = _insert_before(node, _aten.slice.Tensor, keys, -2, 0, 1)
            node.update_arg(1, _insert_before(node, _aten.sub.Tensor, keys, first))


def _insert_before(reader: Node, operator: Any, *arguments: Any) -> Node:
    with reader.graph.inserting_before(reader):
        node = reader.graph.call_function(operator, arguments)
    traced = operator(*map_arg(arguments, lambda source: source.meta["val"]))
    node.meta = {**reader.meta, "val": traced}
    return node
