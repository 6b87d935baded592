"""Adds nodes to a graph of calls, and takes others out."""

import re
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.fx import Graph, Node

from lengthwise.exporter.graph.calls import (
    RESULT,
    Form,
    Weight,
    aten_operator,
    form_of,
    is_tensor,
    op_of,
    shape_of,
    weight_of,
)
from lengthwise.exporter.graph.sizes import Expr


class NoSizeError(Exception):
    """Nothing in the graph gives a size that a rewrite needs."""


class Builder:
    """Adds nodes before `place`."""

    def __init__(self, place: Node) -> None:
        self._place = place
        self._graph = place.graph

    def call(self, target: str, form: Any, /, **arguments: Any) -> Node:
        """ATen's defaults are filled in. An absent argument of the runtime's own is left out."""
        if operator := aten_operator(target):
            schema = operator._schema.arguments
            arguments = {x.name: arguments.get(x.name, _default_of(x)) for x in schema}
        else:
            arguments = {name: value for name, value in arguments.items() if value is not None}
        name = re.sub(
            r"\W", "", target.removeprefix("aten::").removeprefix("number.").split(".")[0]
        )
        node = self._node("call_method", target, name, form, arguments)
        node.meta["stack_trace"] = self._place.meta.get("stack_trace")
        return node

    def results(self, call: Node) -> list[Node]:
        forms = enumerate(form_of(call))
        return [self.call(RESULT, form, call=call, index=index) for index, form in forms]

    def weight(self, tensor: Tensor, name: str, dtype: torch.dtype | None = None) -> Node:
        """`dtype` is what it is to be stored as."""
        node = self._node("get_attr", name, "weight", Form.of(tensor.shape, dtype or tensor.dtype))
        node.meta["weight"] = Weight(tensor, name)
        return node

    def cast(self, x: Node, dtype: torch.dtype) -> Node:
        if form_of(x).dtype == dtype:
            return x
        return self.call("aten::to.dtype", Form(shape_of(x), dtype), self=x, dtype=dtype)

    def permute(self, x: Node, order: Sequence[int]) -> Node:
        if list(order) == sorted(order):
            return x
        form = form_of(x).with_shape(*(shape_of(x)[axis] for axis in order))
        return self.call("aten::permute", form, self=x, dims=list(order))

    def reshape(self, x: Node, *shape: Expr) -> Node:
        """Raises NoSizeError."""
        form = form_of(x).with_shape(*shape)
        if form == form_of(x):
            return x
        varying = [size for size in form.shape if not isinstance(size, int)]
        if len(varying) == 1 and 0 not in form.shape:
            sizes = [size if isinstance(size, int) else -1 for size in form.shape]
        else:
            sizes = [self.size(size, x) for size in form.shape]
        return self.call("aten::reshape", form, self=x, shape=sizes)

    def size(self, size: Expr, *tensors: Node) -> Any:
        """An int, or a node. `tensors` may have an axis of that size. Raises NoSizeError."""
        if isinstance(size, int | sympy.Integer):
            return int(size)
        for node in self._graph.nodes:
            if node is self._place:
                break
            if isinstance(form_of(node), sympy.Expr) and form_of(node) == size:
                return node
        for x in (*self._graph.find_nodes(op="placeholder"), *tensors):
            if is_tensor(x) and size in shape_of(x):
                return self.call("size", size, input=x, axis=shape_of(x).index(size))
        if not (size.is_Add or size.is_Mul):
            raise NoSizeError
        first, rest = (self.size(part, *tensors) for part in size.as_two_terms())
        return self.call("number.add" if size.is_Add else "number.mul", size, a=first, b=rest)

    def _node(self, op: str, target: str, name: str, form: Any, arguments: Any = None) -> Node:
        with self._graph.inserting_before(self._place):
            node = self._graph.create_node(op, target, (), arguments, name=name)
        node.meta["form"] = form
        return node


def _default_of(argument: Any) -> Any:
    """A schema gives a type or a memory format as a number. Left out, it gets that default."""
    is_enum = re.search("ScalarType|MemoryFormat|Layout", str(argument.real_type))
    return None if is_enum else argument.default_value


def replace(node: Node, value: Any) -> None:
    """Its readers get `value`, which may be a literal. What then has no reader is erased."""
    if isinstance(value, Node):
        node.replace_all_uses_with(value)
    else:
        for reader in list(node.users):
            swapped = torch.fx.map_arg(
                (reader.args, reader.kwargs), lambda x: value if x is node else x
            )
            reader.args, reader.kwargs = swapped
    _erase_unread(node)


def rewrite(node: Node, target: str, /, **arguments: Any) -> Node:
    """Replaces it by another call with the same result, and returns that."""
    call = Builder(node).call(target, form_of(node), **arguments)
    replace(node, call)
    return call


def remove_dead_code(graph: Graph) -> None:
    for node in reversed(graph.nodes):
        if _is_unread(node):
            graph.erase_node(node)


def _is_unread(node: Node) -> bool:
    is_pure = weight_of(node) or op_of(node) not in ("", "require")
    return bool(is_pure) and not node.users and not node._erased


def _erase_unread(first: Node) -> None:
    waiting = [first]
    while waiting:
        if _is_unread(node := waiting.pop()):
            waiting += node.all_input_nodes
            node.graph.erase_node(node)
