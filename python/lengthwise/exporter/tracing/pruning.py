"""From a traced program to the plain graph that the passes read."""

from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.graph import axes

_aten = torch.ops.aten


def pruned(program: ExportedProgram) -> fx.GraphModule:
    """Flat tensors in and out, with no mutation, no dead code and no unused weight.

    Operators that `axes` knows stay whole, and the others become simpler ones where they can.
    """
    table = torch.export.default_decompositions()
    for operator in [operator for operator in table.keys() if axes.is_known(operator)]:  # noqa: SIM118
        del table[operator]
    module = program.run_decompositions(table).module(check_guards=False)
    graph = module.graph
    graph.set_codegen(fx.graph.CodeGen())
    written = {}
    for node in list(graph.nodes):
        if node.target is _aten.copy_.default and not node.users:
            written[node.args[0]] = node
        if node in written.values() or _is_assertion(node):
            graph.erase_node(node)
    graph.eliminate_dead_code()
    for state in graph.find_nodes(op="get_attr"):
        if state in written and isinstance(state.target, str):
            raise ExportError(
                f"forward() both reads and changes '{state.target.rpartition('.')[2]}', so each "
                "answer would depend on other callers' requests. Pass that state as an input, or "
                "update it only in training."
            )
    return fx.GraphModule(module, graph)


def _is_assertion(node: fx.Node) -> bool:
    """Those on sizes restate guards, which `limits` judges. Padding could trip those on values."""
    condition: Any = node.args[0] if node.args else None
    if node.target is _aten._assert_scalar.default:
        return not free_unbacked_symbols(getattr(condition, "meta", {}).get("val", ()))
    return axes.name_of(node) in ("_assert_tensor_metadata", "_assert_async")
