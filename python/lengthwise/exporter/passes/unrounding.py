"""Gives a 16-bit graph the float32 vectors of its source: biases, and the weights of norms.

They take next to no room, and a CPU computes with them in float32 anyway. Yet rounding them costs
more than rounding all the matrices, since a long sum averages errors out and a bias has none.
"""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.fx import Graph

from lengthwise.exporter.passes.conversion import name_of_weight


def vectors_of(module: nn.Module) -> dict[str, Tensor]:
    """By the names that a graph gives them."""
    return {
        name_of_weight(name): weight.detach().cpu()
        for name, weight in module.named_parameters(remove_duplicate=False)
        if weight.dim() == 1 and weight.dtype == torch.float32
    }


def restore_vectors(graph: Graph, vectors: Mapping[str, Tensor]) -> None:
    """Each node keeps its type."""
    for node in graph.find_nodes(op="get_attr"):
        weight = node.meta["weight"]
        exact = vectors.get(weight.name)
        if exact is not None and torch.equal(exact.to(weight.tensor.dtype), weight.tensor):
            node.meta["weight"] = replace(weight, tensor=exact)
