"""Reading and editing a graph that has no operation in place, but for its last copies."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule, Node, map_arg

_aten = torch.ops.aten

_READS_STRIDES = (_aten.as_strided.default, _aten.sym_stride.int)


def editable(program: ExportedProgram) -> GraphModule:
    """Such a graph for `program`, which is left as it was."""
    parts = [part for part in program.graph_module.modules() if isinstance(part, GraphModule)]
    if any(mutates(node) for part in parts for node in part.graph.nodes):
        program = program.run_decompositions({})
    module: GraphModule = program.module(check_guards=False)
    graph = module.graph
    # Each cast comes with one of these, which would count as a reader of its input.
    for node in graph.find_nodes(op="call_function", target=_aten._assert_tensor_metadata.default):
        graph.erase_node(node)
    return module


def free_strides(graph: Graph) -> bool:
    """Lets a rewrite leave its results with other strides. False if the graph reads them."""
    if any(node.target in _READS_STRIDES for node in graph.nodes):
        return False
    for node in graph.nodes:
        if node.target in (_aten.view.default, _aten._unsafe_view.default):
            node.target = _aten.reshape.default
    return True


def keep(module: GraphModule, name: str, tensor: Tensor) -> Node:
    """Adds a weight."""
    module.register_buffer(name, tensor)
    return module.graph.get_attr(name)


def shape(node: Node) -> tuple[Any, ...]:
    return tuple(node.meta["val"].shape)


def mutates(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def replace(node: Node, value: Node) -> None:
    """`node` stays, with what the tracer knew of it, for the rewrites that still refer to it."""
    node.target, node.args, node.kwargs = _aten.alias.default, (value,), {}


def replace_with_slices(nodes: Sequence[Node], whole: Node) -> None:
    """`whole` holds them side by side on its last axis."""
    start = 0
    for node in nodes:
        end = start + shape(node)[-1]
        replace(node, whole.graph.call_function(_aten.slice.Tensor, (whole, -1, start, end)))
        start = end


class Constants:
    """The values of the nodes that depend on the weights alone."""

    def __init__(self, module: GraphModule) -> None:
        self._module = module
        self._nodes: set[Node] = set()
        for node in module.graph.nodes:
            sources = node.all_input_nodes
            if node.op == "get_attr" and isinstance(node.meta.get("val"), Tensor):
                if not any(mutates(user) and user.args[0] is node for user in node.users):
                    self._nodes.add(node)
            elif sources and self._nodes.issuperset(sources) and _is_pure(node):
                self._nodes.add(node)

    def covers(self, *values: Any) -> bool:
        return all(value in self._nodes for value in values if isinstance(value, Node))

    def value(self, node: Any) -> Any:
        """Whatever is not a node, such as None, is its own value."""
        if not isinstance(node, Node):
            return node
        if isinstance(node.target, str):
            return operator.attrgetter(node.target)(self._module).detach()
        args, kwargs = map_arg((node.args, node.kwargs), self.value)
        return node.target(*args, **kwargs)


def _is_pure(node: Node) -> bool:
    if isinstance(node.target, torch._ops.OpOverload):
        return not mutates(node) and torch.Tag.nondeterministic_seeded not in node.target.tags
    return node.target is operator.getitem
