"""One operation of the graph, as a rule sees it, and the table of rules."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves, tree_map_only

from lengthwise.exporter.graph import axes
from lengthwise.exporter.graph.sizes import Expr, expression, shape_of
from lengthwise.exporter.passes.masking.layout import Axis, inherit
from lengthwise.exporter.passes.masking.padded import Padded, Rows


@dataclass(frozen=True)
class Call:
    """Arguments go by their names in the operator's schema. Tensors arrive as `Padded`."""

    node: fx.Node
    # The arguments in the graph, and their values for this batch.
    sources: Mapping[str, Any]
    values: Mapping[str, Any]
    rows: Rows
    # Whether to report, and not to run, what may yet turn out right.
    diagnosing: bool = False

    @classmethod
    def bind(
        cls, node: fx.Node, environment: Mapping[fx.Node, Any], rows: Rows, diagnosing: bool
    ) -> "Call":
        sources = axes.arguments(node)
        values = {name: fx.map_arg(arg, environment.__getitem__) for name, arg in sources.items()}
        return cls(node, sources, values, rows, diagnosing)

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    def get(self, name: str, default: Any = None) -> Any:
        """For an argument that only some of a rule's operators have."""
        return self.values.get(name, default)

    @property
    def name(self) -> str:
        return axes.name_of(self.node)

    @property
    def x(self) -> Padded:
        """The first argument."""
        first: Padded = next(iter(self.values.values()))
        return first

    @property
    def operands(self) -> list[Padded]:
        return [leaf for leaf in tree_leaves(dict(self.values)) if isinstance(leaf, Padded)]

    @property
    def example(self) -> Tensor:
        """The (first) result as it was traced: it has a dtype and a symbolic shape, but no data."""
        first: Tensor = tree_leaves(self.node.meta["val"])[0]
        return first

    @property
    def shape(self) -> list[Expr]:
        return shape_of(self.example)

    def expr(self, name: str, index: int | None = None) -> Expr:
        """A number among the arguments, or in a list there, in terms of the input sizes."""
        source = self.sources[name] if index is None else self.sources[name][index]
        return expression(source.meta["val"] if isinstance(source, fx.Node) else source)

    def varies(self, name: str) -> bool:
        """Whether the argument is a number that a row would see differently alone."""
        if not isinstance(self.sources.get(name), fx.Node) or isinstance(self[name], Padded):
            return False
        return self.rows.symbols.varies(self.expr(name))

    def takes_a_size(self) -> bool:
        """Whether any number among the arguments depends on the batch or on a length."""
        traced = [source.meta.get("val") for source in self.node.all_input_nodes]
        sizes = [expression(x) for x in traced if isinstance(x, torch.SymInt | torch.SymFloat)]
        return any(map(self.rows.symbols.varies, sizes))

    def crossed(self, x: Padded) -> list[int]:
        """The axes of an operand along which this operation reads."""
        pairs = zip(tree_leaves(dict(self.sources)), tree_leaves(dict(self.values)), strict=True)
        sources = [source for source, value in pairs if value is x]
        found = axes.crossings(self.node)
        return [axis + x.lifted for source, along in found if source in sources for axis in along]

    def factors_of(self, size: Expr) -> Axis:
        """For a new axis whose cells are all alike, so that the batch may as well be outermost."""
        symbols = self.rows.symbols
        alone = size.xreplace({symbols.batch: sympy.Integer(1)})
        if alone == size or not symbols.same(size, symbols.batch * alone):
            return inherit([size], [], symbols)[0]
        return (symbols.batch,) if alone == 1 else (symbols.batch, alone)

    def fresh(self, data: Tensor) -> Padded:
        """As `result`, for an operation that makes or stretches axes."""
        known = [x.layout for x in self.operands]
        new = tuple(map(self.factors_of, self.shape))
        return Padded(data, inherit(self.shape, [*known, new], self.rows.symbols), self.rows)

    def run(self, first: Any = None, /, **changes: Any) -> Any:
        """The operation itself, with the first argument and any others replaced."""
        return self._invoke(_operator(self.node), first, changes)

    def run_any_overload(self, /, **changes: Any) -> Any:
        """For changes that turn a number into a tensor."""
        return self._invoke(_operator(self.node).overloadpacket, None, changes)

    def result(self, data: Tensor, operands: Sequence[Padded] | None = None) -> Padded:
        """`data` as the (first) result, with the axes that it has from `operands`."""
        layouts = [x.layout for x in (self.operands if operands is None else operands)]
        return Padded(data, inherit(self.shape, layouts, self.rows.symbols), self.rows)

    def _invoke(self, function: Any, first: Any, changes: Mapping[str, Any]) -> Any:
        values = tree_map_only(Padded, lambda x: x.data, {**self.values, **changes})
        names = list(values)
        if first is not None:
            values[names[0]] = first
        positional = names[: len(self.node.args)]
        named = [name for name in (*self.node.kwargs, *changes) if name not in positional]
        return function(*(values[n] for n in positional), **{n: values[n] for n in named})


# Returns the operation's results, each a Tensor or, to say more about its axes, a Padded.
Rule = Callable[[Call], Any]

# By the ATen operator's name, whatever its overload.
RULES: dict[str, Rule] = {}
# The rules that can take a lifted tensor.
LIFTING: set[Rule] = set()
# The rules that may be asked to work along the batch axis. They raise if they cannot.
ALONG_ROWS: set[Rule] = set()


def rule(*names: str, lifts: bool = False, rows: bool = False) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        if lifts:
            LIFTING.add(function)
        if rows:
            ALONG_ROWS.add(function)
        return function

    return register


def _operator(node: fx.Node) -> Any:
    return node.target
