"""One operation of the graph, as a packing rule sees it, and the table of rules."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sympy
import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves, tree_map

from lengthwise.exporter.graph import axes
from lengthwise.exporter.graph.findings import NoRuleError
from lengthwise.exporter.graph.sizes import Expr, evaluate, shape_of
from lengthwise.exporter.passes.packing.segments import Packed, Segments
from lengthwise.exporter.passes.packing.static import Static


@dataclass(frozen=True)
class Batch:
    """What all the steps of one run share."""

    static: Static
    segments: Segments
    # Of the axes that are neither the batch nor the length.
    other_sizes: Mapping[Expr, Any]
    # Whether attention will run on CUDA's flash kernel, which takes less than ours.
    for_flash: bool

    def alone(self, size: Expr, length: Any) -> Any:
        static = self.static
        return evaluate(size, {**self.other_sizes, static.symbols.batch: 1, static.length: length})

    def place(self, traced: Tensor) -> tuple[int, bool]:
        """The axis along which a tensor holds the rows, and whether that is the length."""
        symbols, shape = self.static.symbols, shape_of(traced)
        ragged = [axis for axis, size in enumerate(shape) if symbols.is_ragged(size)]
        if len(ragged) > 1:
            raise NoRuleError("pairs the cells of a row with one another")
        for axis in ragged:
            if not symbols.same(shape[axis].xreplace({symbols.batch: 1}), self.static.length):
                raise NoRuleError("changes a length, or merges it with another axis")
            return axis, True
        rows = [axis for axis, size in enumerate(shape) if symbols.varies(size)]
        if len(rows) != 1 or not symbols.same(shape[rows[0]], symbols.batch):
            raise NoRuleError("differs by row, but has no batch axis of its own")
        return rows[0], False

    def shape(self, traced: Tensor) -> list[Any]:
        """Of the tensor's data, if it is Packed."""
        axis, per_cell = self.place(traced)
        sizes = [self.alone(size, self.segments.total) for size in shape_of(traced)]
        sizes[axis] = sizes[axis] if per_cell else self.segments.count
        return sizes


@dataclass(frozen=True)
class Step:
    """Arguments go by their names in the operator's schema.

    A tensor is Packed, or a plain Tensor if it is the same for every row. A number that depends on
    the inputs' sizes is a sympy expression.
    """

    node: fx.Node
    values: Mapping[str, Any]
    batch: Batch

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    @property
    def name(self) -> str:
        return axes.name_of(self.node)

    @property
    def segments(self) -> Segments:
        return self.batch.segments

    @cached_property
    def sources(self) -> dict[str, Any]:
        return axes.arguments(self.node)

    @property
    def x(self) -> Any:
        """The first argument."""
        return next(iter(self.values.values()))

    @property
    def example(self) -> Tensor:
        """The (first) result as it was traced."""
        first: Tensor = tree_leaves(self.node.meta["val"])[0]
        return first

    @property
    def per_cell(self) -> bool:
        """Whether the result has a length."""
        return any(map(self.batch.static.symbols.is_ragged, shape_of(self.example)))

    def is_ragged(self, value: Any) -> bool:
        return isinstance(value, sympy.Basic) and self.batch.static.symbols.is_ragged(value)

    def is_along_length(self, dims: Any) -> bool:
        """Whether `dims`, or with none every axis, include the first argument's length."""
        x, dims = self.x, [dims] if isinstance(dims, int) else dims
        if not (isinstance(x, Packed) and x.per_cell):
            return False
        return not dims or x.axis in [axis % x.data.dim() for axis in dims]

    def each(self, number: Any) -> Tensor:
        """[rows] or [cells], as the result has: what each row would take `number` to be."""
        lengths = self.segments.lengths
        values: Tensor = torch.zeros_like(lengths) + self.batch.alone(
            sympy.sympify(number), lengths
        )
        return self.segments.spread(values) if self.per_cell else values

    def result(self, data: Tensor, traced: Tensor | None = None) -> Packed:
        return Packed(data, *self.batch.place(self.example if traced is None else traced))

    def from_leading(self, data: Tensor, traced: Tensor | None = None) -> Packed:
        """The result, from data that has its cells or rows first, and the rest in order."""
        traced = self.example if traced is None else traced
        (axis, _), shape = self.batch.place(traced), self.batch.shape(traced)
        data = data.reshape(shape[axis], *shape[:axis], *shape[axis + 1 :])
        return self.result(data.movedim(0, axis).to(traced.dtype), traced)

    def run(self, convert: Callable[[Any], Any] | None = None, /, **changes: Any) -> Any:
        """The operation itself, on data. `convert` sees each argument first, and may change its
        type.
        """
        operator: Any = self.node.target
        values = {**self.values, **changes}
        if convert is not None:
            operator, values = operator.overloadpacket, tree_map(convert, values)
        values = tree_map(self._plain, values)
        positional = list(values)[: len(self.node.args)]
        named = [name for name in (*self.node.kwargs, *changes) if name not in positional]
        return operator(*(values[n] for n in positional), **{n: values[n] for n in named})

    def _plain(self, value: Any) -> Any:
        if self.is_ragged(value):
            raise NoRuleError("computes with a length")
        if isinstance(value, sympy.Basic):
            return self.batch.alone(value, None)
        return value.data if isinstance(value, Packed) else value


Rule = Callable[[Step], Any]

# By the ATen operator's name. An operation with none must act on each cell or row by itself.
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register
