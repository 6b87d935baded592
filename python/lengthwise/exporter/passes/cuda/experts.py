"""`expert_linear` in PyTorch's own operators, since a compiled package can call no others."""

import torch
from torch import Tensor
from torch.fx import Graph
from torch.nn import functional

from lengthwise.exporter.graph import editing

_EXPERT_LINEAR = "lengthwise_export.expert_linear.default"


def write_out_experts(graph: Graph) -> None:
    for node in [node for node in graph.nodes if str(node.target) == _EXPERT_LINEAR]:
        with graph.inserting_before(node):
            editing.replace(node, graph.call_function(_by_every_expert, node.args))


def _by_every_expert(input: Tensor, weight: Tensor, bias: Tensor | None, experts: Tensor) -> Tensor:
    """Choosing each expert's own cells would mean waiting for the device."""
    output = input.new_zeros(())
    for expert in range(len(weight)):
        own = functional.linear(input, weight[expert], None if bias is None else bias[expert])
        output = torch.where(experts[..., None] == expert, own, output)
    return output
