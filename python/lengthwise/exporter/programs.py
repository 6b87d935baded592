"""Edits a traced program, and leaves the original as it was."""

from collections.abc import Mapping
from typing import Any

from torch.export import ExportedProgram
from torch.fx import Graph


def with_graph(
    program: ExportedProgram, graph: Graph, state: Mapping[str, Any] | None = None
) -> ExportedProgram:
    """`graph` is an edited copy of the program's own. `state` replaces some of the weights."""
    return ExportedProgram(
        root=program.graph_module,
        graph=graph,
        graph_signature=program.graph_signature,
        state_dict={**program.state_dict, **(state or {})},
        range_constraints=program.range_constraints,
        module_call_graph=program.module_call_graph,
        example_inputs=program.example_inputs,
        constants=program.constants,
        # The default would refuse an operation in place, such as `scores += bias`.
        verifiers=program.verifiers,
    )
