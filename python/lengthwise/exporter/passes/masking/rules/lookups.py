"""Reading and writing at places that a tensor gives.

A row alone is row 0, so `arange(b)` holds zeros here, and a place along the batch axis is one in
the row's own part of it. That covers `x[arange(b), i]`, and `i + arange(b) * n` as a flat index.
"""

from typing import Any

import torch
from torch import Tensor

from lengthwise.exporter.graph.findings import NoRuleError
from lengthwise.exporter.graph.sizes import evaluate
from lengthwise.exporter.passes.masking.call import Call, rule
from lengthwise.exporter.passes.masking.layout import size_of
from lengthwise.exporter.passes.masking.padded import Padded


@rule("embedding")
def embedding(call: Call) -> Any:
    # The server pads an input with a value inside its range.
    is_input = call.sources["indices"].op == "placeholder"
    return call.run() if is_input else call.run(indices=_harmless(call["indices"]))


@rule("gather", "index_select", rows=True)
def gather(call: Call) -> Any:
    x, axis, places = _ordered(call.x, call["dim"]), call["dim"], call["index"]
    gathered = call.run(x.data, index=_in_own_row(x, axis, places))
    return call.result(gathered, [places, x] if call.name == "gather" else [x, places])


@rule("index", rows=True)
def index(call: Call) -> Any:
    """A negative index counts from the row's own end."""
    x, indices = call.x, list(call["indices"])
    given = [(axis, places) for axis, places in enumerate(indices) if places is not None]
    if any(places.data.dtype == torch.bool for _, places in given):
        raise NoRuleError("selects cells by their values")
    for axis, places in given:
        x = _ordered(x, axis)
        indices[axis] = data = _in_own_row(x, axis, places)
        if axis == x.batch_axis or not x.ragged([axis]):
            continue
        if places.batch_axis is not None:
            extent = places.spread(call.rows.each(x.layout[axis][0]))
            indices[axis] = torch.where(data < 0, data + extent, data)
        elif len(given) == 1 and places.rank == 1 and x.batch_axis is not None:
            data = data[x.positions(axis, data.shape[0])]
            return x.take(axis, torch.where(data < 0, data + x.extent(axis), data))
    return call.run(x.data, indices=indices)


@rule("scatter", "scatter_add", "scatter_reduce", "index_add", rows=True)
def scatter(call: Call) -> Any:
    """What the padding would write goes to a spare place, which is then dropped."""
    x, axis, places = _ordered(call.x, call["dim"]), call["dim"], call["index"]
    own = _in_own_row(x, axis, places)
    if places.batch_axis is not None and axis % x.rank != x.batch_axis:
        along = 0 if call.name == "index_add" else axis % x.rank
        if along == places.batch_axis:
            raise NoRuleError("writes the rows of a batch into one another")
    if not places.ragged():
        return x.holding(call.run(x.data, index=own))
    size = x.data.shape[axis]
    roomy = torch.cat([x.data, x.data.narrow(axis, 0, 1)], axis)
    written = call.run(roomy, index=torch.where(places.real(), own, size))
    return x.holding(written.narrow(axis, 0, size))


def _ordered(x: Padded, axis: int) -> Padded:
    return x if axis % x.rank == x.batch_axis else x.compacted(axis)


def _harmless(indices: Padded) -> Tensor:
    """An index that was computed from padding could be out of bounds."""
    return indices.data if indices.batch_axis is None else indices.filled(0)


def _in_own_row(x: Padded, axis: int, places: Padded) -> Tensor:
    """Where `places` are along `axis` of the whole batch."""
    data, rows = _harmless(places), x.rows
    if axis % x.rank != x.batch_axis:
        return data
    outer, *inner = x.layout[axis]
    if places.batch_axis is None or outer != rows.symbols.batch or len(inner) > 1:
        raise NoRuleError("picks among the rows of a batch")
    size = size_of(tuple(inner))
    row = places.spread(torch.arange(rows.count, device=data.device))
    own: Tensor = data % places.spread(rows.each(size)) + row * evaluate(size, rows.padded)
    return own
