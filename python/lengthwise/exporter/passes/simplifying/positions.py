"""Computes at export, for every position that a row can have, what depends on positions alone.

Sinusoids and their projections become a table, of which a batch reads a run.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node, map_arg
from torch.nn import functional

from lengthwise.exporter.graph import rewriting
from lengthwise.exporter.graph.calls import (
    RESULT,
    arguments,
    aten_operator,
    calls_of,
    form_of,
    is_tensor,
    op_of,
    shape_of,
    values_of,
    weight_of,
)
from lengthwise.exporter.graph.findings import NoRuleError
from lengthwise.exporter.graph.sizes import Expr, evaluate
from lengthwise.exporter.graph.views import is_permutation, is_view
from lengthwise.exporter.passes.simplifying.constants import MOST_GROWTH, NARROW, computed
from lengthwise.exporter.passes.skipping.cellwise import forms_of, sources_of

# A table is worth its room only if it saves one of these.
_COSTLY = ("linear", "aten::sin", "aten::cos")
_OF_BARE_LAYER = {"input", "weight", "bias", "widths"}
_MOST_POSITIONS = 1 << 14
# How many times as large as the layer that it replaces a table may be.
_MOST_OVER_LAYER = 4


@dataclass(frozen=True)
class _Table:
    """A tensor is a run of it, along one axis. It has 1 for each other axis that varies."""

    # A list, for a call with several results.
    values: Any
    start: Expr
    count: int
    is_costly: bool = False


def tabulate_positions(graph: Graph) -> None:
    """The inputs must have `longest`, beyond which the runtime refuses them."""
    tables = _Tables(graph)
    for node in reversed(list(calls_of(graph))):
        if not (node.users and is_tensor(node)) or is_view(node) or op_of(node) == "aten::expand":
            continue
        # A CPU skips a cast to 16 bits, and so keeps what comes before a layer exact.
        if form_of(node).dtype in NARROW and op_of(node) not in ("linear", RESULT):
            continue
        for axis in _varying(shape_of(node)):
            if (table := tables.of(node, axis)) and table.is_costly:
                with suppress(rewriting.NoSizeError):
                    rewriting.replace(node, _run_of(table, node, axis))
                break
    rewriting.remove_dead_code(graph)


def _varying(shape: Sequence[Expr]) -> list[int]:
    return [axis for axis, size in enumerate(shape) if not isinstance(size, int)]


def _run_of(table: _Table, node: Node, axis: int) -> Node:
    build, form, shape = rewriting.Builder(node), form_of(node), table.values.shape
    sizes = [build.size(size) for size in form.shape]
    run = build.call(
        "aten::narrow",
        form.with_shape(*shape[:axis], form.shape[axis], *shape[axis + 1 :]),
        self=build.weight(table.values, f"{node.name}.by_position", form.dtype),
        dim=axis,
        start=build.size(sympy.expand(table.start)),
        length=sizes[axis],
    )
    return run if form_of(run) == form else build.call("aten::expand", form, self=run, size=sizes)


class _Tables:
    def __init__(self, graph: Graph) -> None:
        self._longest = {
            shape_of(node)[axis]: most
            for node in graph.find_nodes(op="placeholder")
            for axis, most in node.meta["longest"].items()
        }
        self._known: dict[tuple[Node, int], _Table | None] = {}
        for node in calls_of(graph):
            for axis in _varying(forms_of(node)[0].shape) if forms_of(node) else ():
                # A call may fail at a place that no row of a legal length has.
                with suppress(NoRuleError, RuntimeError, IndexError):
                    self._known[node, axis] = self._table(node, axis)

    def of(self, node: Node, axis: int) -> _Table | None:
        return self._known.get((node, axis))

    def _table(self, node: Node, axis: int) -> _Table | None:
        op, named = op_of(node), arguments(node)
        if op == "aten::arange" and form_of(node).dtype == torch.int64:
            return self._counts(node)
        if op == "aten::slice" and weight_of(named["self"]) and named["step"] == 1:
            return self._entries(node, axis)
        tables = {x: self.of(x, own) for x, own in (sources_of(node, axis) or {}).items()}
        known = {x: table for x, table in tables.items() if table}
        if len(known) < len(tables) or len({(x.start, x.count) for x in known.values()}) != 1:
            return None
        first = next(iter(known.values()))
        values = _on_tables(node, axis, first.count, {x: t.values for x, t in known.items()})
        is_costly = op in _COSTLY or any(table.is_costly for table in known.values())
        return None if values is None else replace(first, values=values, is_costly=is_costly)

    def _counts(self, node: Node) -> _Table | None:
        start, step = _expression(arguments(node).get("start", 0)), arguments(node).get("step", 1)
        if start is None or step not in (1, -1):
            return None
        low, high = self._bounds(start * step, *shape_of(node))
        return _Table(torch.arange(low, high) * step, start * step - low, high - low)

    def _entries(self, node: Node, axis: int) -> _Table | None:
        whole, start = arguments(node)["self"], _expression(arguments(node)["start"] or 0)
        if start is None:
            return None
        low, high = self._bounds(start, shape_of(node)[axis])
        if low < 0 or high > shape_of(whole)[axis]:
            return None
        return _Table(values_of(whole).narrow(axis, low, high - low), start - low, high - low)

    def _bounds(self, start: Expr, size: Expr) -> tuple[int, int]:
        """Of the runs that `size` places from `start` make, at every length. Raises NoRuleError."""
        symbols = start.free_symbols | size.free_symbols
        if len(symbols) != 1 or not symbols <= self._longest.keys():
            raise NoRuleError("does not go by one length")
        [length] = symbols
        lengths = {length: torch.arange(1, self._longest[length] + 1)}
        sizes = evaluate(size, lengths)
        starts = torch.zeros_like(sizes) + evaluate(start, lengths)
        starts, ends = starts[sizes >= 0], (starts + sizes)[sizes >= 0]
        if not len(starts) or ends.max() - starts.min() > _MOST_POSITIONS:
            raise NoRuleError("has too many positions")
        return int(starts.min()), int(ends.max())


def _expression(number: Any) -> Expr | None:
    if isinstance(number, Node):
        return form_of(number)
    return sympy.Integer(number) if isinstance(number, int) else None


def _on_tables(node: Node, axis: int, count: int, tables: dict[Node, Any]) -> Any:
    """What it gives for all `count` positions. None if that is not known, or too large."""
    op, named, shapes = op_of(node), arguments(node), [form.shape for form in forms_of(node)]
    others = [each for each in _varying(shapes[0]) if each != axis]
    if op != "aten::expand" and not all(sources_of(node, each) for each in others):
        return None
    sizes = [
        [count if each == axis else 1 if each in others else n for each, n in enumerate(shape)]
        for shape in shapes
    ]
    if op == RESULT:
        return tables[named["call"]][named["index"]]
    room = _MOST_OVER_LAYER * math.prod(shape_of(named["weight"])) if op == "linear" else 0
    if not (is_view(node) or sum(map(math.prod, sizes)) <= MOST_GROWTH + room):
        return None
    if op == "aten::expand":
        return tables[named["self"]].expand(sizes[0])
    if is_view(node) and not is_permutation(node):
        return tables[named["self"]].reshape(sizes[0])
    if not all(x in tables or weight_of(x) for x in node.all_input_nodes):
        return None
    given: Any = map_arg(named, lambda x: tables[x] if x in tables else values_of(x))
    if op == "linear":
        return _projected(**given) if given.keys() <= _OF_BARE_LAYER else None
    if op == "aten::to" and form_of(node).dtype in NARROW:
        return given["self"].to(form_of(node).dtype).float()
    return computed(node, given) if aten_operator(str(node.target)) else None


def _projected(**named: Any) -> Any:
    whole = functional.linear(named["input"], named["weight"], named.get("bias"))
    return whole.split(named["widths"], -1) if "widths" in named else whole
