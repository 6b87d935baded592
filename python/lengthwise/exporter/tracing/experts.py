"""A stand-in for the experts of transformers' mixtures, which computes only the chosen ones.

The library's own implementations loop over the experts that were hit, sort the cells of all rows
together, or copy an expert's weights for each cell. Here every cell stays in its place.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest import mock

from torch import Tensor, nn

from lengthwise.exporter.graph.operators import expert_linear

_INTERFACE = "transformers.integrations.moe"


@contextmanager
def experts_by_cell(module: nn.Module) -> Iterator[None]:
    """For this block, and only in `module`: neither a class nor the library's registry changes."""
    with ExitStack() as stack:
        for part in filter(_follows_interface, module.modules()):
            stack.enter_context(mock.patch.object(part, "forward", partial(_forward, part)))
        yield


def _follows_interface(part: Any) -> bool:
    """Whether `use_experts_implementation` made its forward(), and its weights need no scales."""
    interface = sys.modules.get(_INTERFACE)
    if interface is None or getattr(type(part).forward, "__globals__", None) is not vars(interface):
        return False
    weight = getattr(part, "down_proj", None)
    return isinstance(weight, Tensor) and weight.is_floating_point() and weight.itemsize > 1


def _forward(
    experts: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    """[cells, hidden], with [cells, top_k] choices and their weights, to [cells, hidden]."""
    chosen = top_k_index.long()

    def project(name: str, cells: Tensor) -> Tensor:
        weight = getattr(experts, name)
        weight = weight.transpose(1, 2) if experts.is_transposed else weight
        bias = getattr(experts, f"{name}_bias") if experts.has_bias else None
        projected: Tensor = expert_linear(cells.to(weight.dtype), weight, bias, chosen)
        return projected

    copies = hidden_states.unsqueeze(-2).expand(*chosen.shape, -1)
    # Older versions of the interface have neither this flag nor the next.
    if getattr(experts, "has_gate", True):
        inner = experts._apply_gate(project("gate_up_proj", copies))
    else:
        inner = experts.act_fn(project("up_proj", copies))
    outputs = project("down_proj", inner)
    if getattr(experts, "has_post_expert_norm", False):
        outputs = experts._apply_post_expert_norm(outputs, chosen)
    return (outputs * top_k_weights.unsqueeze(-1)).sum(-2).to(hidden_states.dtype)
