"""Puts `panel_linear` in place of a traced program's float32 linear layers on the CPU."""

import copy

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from lengthwise.exporter.kernels.operators import PANEL_WIDTH, to_panels
from lengthwise.exporter.programs import with_graph


def wins_here() -> bool:
    """It was measured against MKL with AVX2 only, so other processors keep their library."""
    return torch.backends.cpu.get_cpu_capability() == "AVX2"


def with_panel_linears(program: ExportedProgram) -> ExportedProgram:
    """The same function, with its weights laid out for this processor. `program` is unchanged."""
    graph = copy.deepcopy(program.graph)
    state, panels = program.state_dict, {}
    parameters = program.graph_signature.inputs_to_parameters
    for node in graph.find_nodes(op="placeholder"):
        name = parameters.get(node.name)
        if name is None or not _fits(state[name]) or not _is_only_a_weight(node):
            continue
        panels[name] = torch.nn.Parameter(to_panels(state[name].detach()), requires_grad=False)
        for linear in list(node.users):
            _replace(linear)
    return with_graph(program, graph, panels)


def _fits(weight: torch.Tensor) -> bool:
    is_matrix = weight.dim() == 2 and weight.numel() > 0 and weight.shape[0] % PANEL_WIDTH == 0
    return is_matrix and weight.is_cpu and weight.dtype == torch.float32


def _is_only_a_weight(parameter: Node) -> bool:
    """Any other reader, such as an embedding tied to it, would see the numbers out of order."""
    return bool(parameter.users) and all(
        user.target is torch.ops.aten.linear.default
        and [argument is parameter for argument in user.args[:2]] == [False, True]
        and _has_plain_bias(user)
        for user in parameter.users
    )


def _has_plain_bias(linear: Node) -> bool:
    """None, or one number per output. `linear` would broadcast other shapes."""
    bias = _bias(linear)
    return bias is None or bias.meta["val"].shape == linear.meta["val"].shape[-1:]


def _bias(linear: Node) -> Node | None:
    bias = linear.args[2] if len(linear.args) > 2 else linear.kwargs.get("bias")
    return bias if isinstance(bias, Node) else None


def _replace(linear: Node) -> None:
    """Takes in a GELU that is the layer's only reader."""
    readers = list(linear.users)
    gelu = (
        len(readers) == 1
        and readers[0].target is torch.ops.aten.gelu.default
        and readers[0].kwargs.get("approximate", "none") == "none"
    )
    linear.args, linear.kwargs = (*linear.args[:2], _bias(linear), gelu), {}
    linear.target = torch.ops.lengthwise_export.panel_linear.default
    if gelu:
        # The node stays, because the program's signature may name it as an output.
        readers[0].target, readers[0].kwargs = torch.ops.aten.alias.default, {}
