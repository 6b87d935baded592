"""On a CPU, a 16-bit or int8 model keeps its weights narrow and its activations in float32.

Few processors have 16-bit instructions for anything but products, and rounding between operations
would only add error.
"""

from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_map, tree_map_only

_aten = torch.ops.aten
_NARROW = (torch.bfloat16, torch.float16)


def kept_weights(module: GraphModule, dtype: str) -> set[str]:
    """Those that no rounding may touch. Call it before `widen`; `dtype` is the target's."""
    if dtype == "int8":
        return {name for name, _ in module.named_buffers(remove_duplicate=False)}
    stored = module.graph.find_nodes(op="get_attr")
    return {str(node.target) for node in stored if not _is_narrow(node)}


def widen(module: GraphModule) -> None:
    """Makes the graph compute in float32. Its inputs and outputs keep their types."""
    graph = module.graph
    reads_bits = graph.find_nodes(op="call_function", target=_aten.view.dtype)
    if reads_bits or not any(map(_is_narrow, graph.nodes)):
        return
    inputs = [node for node in graph.find_nodes(op="placeholder") if _is_narrow(node)]
    results = graph.output_node().all_input_nodes
    outputs = {node: node.meta["val"].dtype for node in results if _is_narrow(node)}
    for part in module.modules():
        if isinstance(part, GraphModule):
            _widen_nodes(part, keep=inputs)
    for node in inputs:
        _cast_for(list(node.users), node, torch.float32)
    for node, dtype in outputs.items():
        _cast_for([graph.output_node()], node, dtype)


def narrow_tables(module: GraphModule, dtype: torch.dtype, kept: set[str]) -> None:
    """Stores in `dtype` each float32 table that is only looked up, unless it is `kept`."""
    for node in module.graph.find_nodes(op="get_attr"):
        lookups = list(node.users)
        if not lookups or any(user.target is not _aten.embedding.default for user in lookups):
            continue
        table = attrgetter(node.target)(module)
        if table.dtype == torch.float32 and node.target not in kept:
            _store(module, node, table.to(dtype))
            for lookup in lookups:
                _cast_for(list(lookup.users), lookup, torch.float32)


def _is_narrow(node: Node) -> bool:
    return getattr(node.meta.get("val"), "dtype", None) in _NARROW


def _widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in _NARROW else tensor


def _widen_nodes(module: GraphModule, keep: list[Node]) -> None:
    def wide(value: Any) -> Any:
        return torch.float32 if isinstance(value, torch.dtype) and value in _NARROW else value

    for node in module.graph.nodes:
        if node in keep:
            continue
        if node.op == "get_attr" and _is_narrow(node):
            _store(module, node, _widened(attrgetter(node.target)(module)))
        node.args, node.kwargs = tree_map(wide, (node.args, node.kwargs))
        if "val" in node.meta:
            node.meta["val"] = tree_map_only(Tensor, _widened, node.meta["val"])
    module.recompile()


def _store(module: GraphModule, node: Node, tensor: Tensor) -> None:
    """The program that `module` came from keeps its own tensor."""
    path, _, name = str(node.target).rpartition(".")
    owner, tensor = module.get_submodule(path), tensor.detach()
    is_parameter = isinstance(getattr(owner, name), nn.Parameter)
    setattr(owner, name, nn.Parameter(tensor, requires_grad=False) if is_parameter else tensor)


def _cast_for(readers: list[Node], node: Node, dtype: torch.dtype) -> None:
    with node.graph.inserting_before(min(readers, default=node.graph.output_node())):
        cast = node.graph.call_function(_aten.to.dtype, (node, dtype))
    cast.meta["val"] = node.meta["val"].to(dtype)
    for reader in readers:
        reader.replace_input_with(node, cast)
