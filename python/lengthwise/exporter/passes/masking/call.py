"""One operation of the graph, as a rule sees it, and the table of rules."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, fx
from torch.utils._pytree import tree_leaves, tree_map_only

from lengthwise.exporter.passes.masking.layout import inherit
from lengthwise.exporter.passes.masking.padded import Padded, Rows
from lengthwise.exporter.passes.masking.sizes import Expr, expression, shape_of


@dataclass(frozen=True)
class Call:
    """Arguments go by their names in the operator's schema. Tensors arrive as `Padded`."""

    node: fx.Node
    # The arguments in the graph, and their values for this batch.
    sources: Mapping[str, Any]
    values: Mapping[str, Any]
    rows: Rows

    @classmethod
    def bind(cls, node: fx.Node, environment: Mapping[fx.Node, Any], rows: Rows) -> "Call":
        schema = _operator(node)._schema.arguments
        sources = {argument.name: argument.default_value for argument in schema}
        sources |= dict(zip(sources, node.args, strict=False)) | dict(node.kwargs)
        values = {name: fx.map_arg(arg, environment.__getitem__) for name, arg in sources.items()}
        return cls(node, sources, values, rows)

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    def get(self, name: str, default: Any = None) -> Any:
        """For an argument that only some of a rule's operators have."""
        return self.values.get(name, default)

    @property
    def name(self) -> str:
        return str(_operator(self.node).overloadpacket.__name__)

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
        expr, symbols = self.expr(name), self.rows.symbols
        return symbols.is_ragged(expr) or symbols.batch in expr.free_symbols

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

# By the ATen operator's name, whatever its overload. An operation with no rule runs as it is.
RULES: dict[str, Rule] = {}
# The rules that can take a lifted tensor.
LIFTING: set[Rule] = set()


def rule(*names: str, lifts: bool = False) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        if lifts:
            LIFTING.add(function)
        return function

    return register


def _operator(node: fx.Node) -> Any:
    return node.target
