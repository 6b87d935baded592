"""On CUDA, puts PyTorch's variable-length flash attention in place of `packed_attention`."""

import operator

import torch
from torch.fx import Graph

from lengthwise.exporter.passes.axes import arguments
from lengthwise.exporter.passes.kernels.graphs import replace
from lengthwise.exporter.passes.kernels.operators import UNLIMITED

_PACKED = torch.ops.lengthwise_export.packed_attention.default
_FLASH = torch.ops.aten._flash_attention_forward.default


def use_flash_attention(graph: Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=_PACKED):
        query, key, value, offsets, scale, before, after, longest = arguments(node).values()
        is_causal = after == 0
        options = {"scale": scale}
        if before != UNLIMITED or after not in (UNLIMITED, 0):
            left, right = (longest if side == UNLIMITED else side for side in (before, after))
            options |= {"window_size_left": left, "window_size_right": right}
        given = (query, key, value, offsets, offsets, longest, longest, 0.0, is_causal, False)
        with graph.inserting_before(node):
            results = graph.call_function(_FLASH, given, options)
            replace(node, graph.call_function(operator.getitem, (results, 0)))
