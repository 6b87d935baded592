"""The graph that the last passes rewrite, and that becomes graph.json node for node.

It is an FX graph with no module. A call's target is the operator's name in that file, such as
"aten::add.Tensor" or "linear", and all its arguments are keywords. One of several results is
picked by a call of "result". Each node knows its shape, so no pass has to run anything to learn it.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.fx import Graph, Node

from lengthwise.exporter.graph.sizes import Expr

RESULT = "result"
_ATEN = "aten::"
# What a fused operator computes in. Any other type stays with ATen.
_FUSED_TYPES = (torch.float32, torch.float16, torch.bfloat16)


@dataclass(frozen=True)
class Form:
    shape: tuple[Expr, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, shape: Sequence[Any], dtype: torch.dtype) -> "Form":
        """Each size becomes an int, or an expression in the sizes of the inputs."""
        sizes = (sympy.expand(x.node.expr if isinstance(x, torch.SymInt) else x) for x in shape)
        return cls(tuple(int(size) if size.is_Integer else size for size in sizes), dtype)

    def with_shape(self, *shape: Expr) -> "Form":
        return Form.of(shape, self.dtype)

    @property
    def is_static(self) -> bool:
        return all(isinstance(size, int) for size in self.shape)


@dataclass(frozen=True, eq=False)
class Weight:
    """The tensor is on the CPU. It may be wider than its node's dtype, until it is stored."""

    tensor: Tensor
    # The user's name for it, or for the last weight that it was computed from.
    name: str
    is_parameter: bool = False


def form_of(node: Any) -> Any:
    """A Form, a list of them for several results, or an expression for a number. Else None."""
    return node.meta.get("form") if isinstance(node, Node) else None


def shape_of(node: Node) -> tuple[Expr, ...]:
    form: Form = node.meta["form"]
    return form.shape


def is_tensor(node: Any) -> bool:
    return isinstance(form_of(node), Form)


def is_fusable(node: Any) -> bool:
    return is_tensor(node) and form_of(node).dtype in _FUSED_TYPES


def weight_of(node: Any) -> Weight | None:
    return node.meta.get("weight") if isinstance(node, Node) else None


def are_weights(*nodes: Any) -> bool:
    """None counts as one."""
    return all(node is None or weight_of(node) for node in nodes)


def values_of(node: Any) -> Any:
    """A weight's tensor, in at least 32 bits if it is floating. None stays None."""
    if node is None:
        return None
    tensor: Tensor = node.meta["weight"].tensor
    return tensor.float() if tensor.dtype in _FUSED_TYPES else tensor


def arguments(node: Node) -> Mapping[str, Any]:
    return node.kwargs


def first_argument(node: Node) -> Any:
    return next(iter(node.kwargs.values()))


def op_of(node: Any) -> str:
    """Without the overload, as in "aten::add". Empty for what is not a call."""
    if not isinstance(node, Node) or node.op != "call_method":
        return ""
    name = str(node.target)
    return name.partition(".")[0] if name.startswith(_ATEN) else name


@functools.cache
def aten_operator(target: str) -> Any:
    """None for an operator of the runtime's own."""
    if not target.startswith(_ATEN):
        return None
    name, _, overload = target.removeprefix(_ATEN).partition(".")
    return getattr(getattr(torch.ops.aten, name), overload or "default")


def is_random(node: Node) -> bool:
    """Attention is tagged so for its dropout, which evaluation turns off."""
    operator = aten_operator(str(node.target))
    is_tagged = operator is not None and torch.Tag.nondeterministic_seeded in operator.tags
    return is_tagged and arguments(node).get("dropout_p") != 0


def calls_of(graph: Graph, *ops: str) -> Iterator[Node]:
    """In order, or all calls with no `ops`. A pass may edit the graph as it goes through them."""
    for node in list(graph.nodes):
        if node.users and op_of(node) and (not ops or op_of(node) in ops):
            yield node


def only_reader(node: Node) -> Node | None:
    """The one call that reads it, if nothing else does."""
    return reader if len(node.users) == 1 and op_of(reader := next(iter(node.users))) else None


def blocks_of(node: Node) -> list[Graph]:
    blocks: list[Graph] = node.meta.get("blocks", [])
    return blocks
