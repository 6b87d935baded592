"""The scans that `tracing.recurrent` makes of an LSTM, a GRU or an RNN."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, fx

from lengthwise.exporter.graph import axes
from lengthwise.exporter.graph.findings import NoRuleError
from lengthwise.exporter.graph.recurrence import packed_recurrent
from lengthwise.exporter.graph.sizes import shape_of
from lengthwise.exporter.passes.fusing.recurrent import cell_of_traced
from lengthwise.exporter.passes.packing.cells import as_it_is
from lengthwise.exporter.passes.packing.segments import Packed
from lengthwise.exporter.passes.packing.step import Batch, Step, rule

_COPIES = ("clone", "_to_copy", "detach", "alias")


@rule("linear")
def linear(step: Step) -> Any:
    """The gates of a backward direction are those of the cells as they lie, flipped."""
    result, x = as_it_is(step), step.x
    is_shared = not any(isinstance(step[name], Packed) for name in ("weight", "bias"))
    if not (is_shared and isinstance(x, Packed) and x.flipped):
        return result
    return replace(result, flipped=as_it_is(step, input=x.flipped))


def scan(node: fx.Node, values: Mapping[fx.Node, Any], batch: Batch) -> list[Any]:
    """Its last states, and then its states after each step."""
    cell, sources = _cell_of(node, values)
    if batch.for_flash:
        # It cannot learn the lengths without waiting for the device.
        raise NoRuleError("would take as many steps on a GPU as the longest row may have")
    gates, symbols = values[sources["gates"]], batch.static.symbols
    is_along_length = isinstance(gates, Packed) and gates.per_cell and gates.axis == 0
    rows = shape_of(sources["gates"].meta["val"])[1]
    if not (is_along_length and symbols.same(rows, symbols.batch)):
        raise NoRuleError("does not step along each row's length")
    first = [
        _of_each_row(values[sources[name]], batch)
        for name in ("hidden", "memory")
        if name in sources
    ]
    histories = packed_recurrent(
        (gates.flipped or gates).data[:, 0],
        first,
        values[sources["weight"]],
        values[sources["bias"]] if "bias" in sources else None,
        batch.segments.offsets,
        cell,
        gates.flipped is not None,
        batch.static.lengths[0],
    )
    cells = [Packed(history[:, None], 0, per_cell=True) for history in histories]
    cells = [batch.segments.flip(x) for x in cells] if gates.flipped else cells
    last = torch.full_like(batch.segments.lengths, -1)
    finals = [Packed(batch.segments.pick(x, last)[:, 0], 0, per_cell=False) for x in cells]
    return [*finals, *cells]


def _cell_of(node: fx.Node, values: Mapping[fx.Node, Any]) -> tuple[str, dict[str, fx.Node]]:
    if "cell" not in node.meta:
        node.meta["cell"] = cell_of_traced(node, values[node.all_input_nodes[0]])
    if node.meta["cell"] is None:
        raise NoRuleError("has no packed form")
    cell, sources = node.meta["cell"]
    if not all(_is_weight(sources[name]) for name in ("weight", "bias") if name in sources):
        raise NoRuleError("computes its recurrent weights")
    return cell, sources


def _is_weight(source: fx.Node) -> bool:
    while source.op == "call_function" and axes.name_of(source) in _COPIES:
        source = source.all_input_nodes[0]
    return source.op == "get_attr"


def _of_each_row(state: Packed | Tensor, batch: Batch) -> Tensor:
    return state.data if isinstance(state, Packed) else state.expand(batch.segments.count, -1)
