"""Operations along the length: pooling, picking cells, and looking up positions."""

from typing import Any

import torch
from torch import Tensor

from lengthwise.exporter.graph.findings import NoRuleError
from lengthwise.exporter.graph.sizes import shape_of
from lengthwise.exporter.passes.packing.cells import as_it_is, harmless
from lengthwise.exporter.passes.packing.segments import Packed, Segments, along_first
from lengthwise.exporter.passes.packing.step import Step, rule


@rule("sum", "mean", "amax", "amin", "any", "all")
def pooling(step: Step) -> Any:
    dims = step.values.get("dim")
    if not step.is_along_length(dims):
        return as_it_is(step)
    x, segments = step.x, step.segments
    dims = [dims] if isinstance(dims, int) else dims or range(x.data.dim())
    others = [axis for axis in dims if axis % x.data.dim() != x.axis]
    kind = {"amax": "max", "any": "max", "amin": "min", "all": "min"}.get(step.name, "sum")
    cells = x.data != 0 if step.name in ("any", "all") else x.data
    if others:
        across = {"max": torch.amax, "min": torch.amin}.get(kind, getattr(torch, step.name))
        cells = across(cells, others, keepdim=True)
    rows = segments.reduce(cells.movedim(x.axis, 0), kind)
    if step.name == "mean":
        rows = rows / along_first(segments.lengths, rows.dim())
    return step.from_leading(rows)


@rule("max", "min", "argmax", "argmin")
def ranking(step: Step) -> Any:
    if step.values.get("dim") is None or not step.is_along_length(step["dim"]):
        return as_it_is(step)
    cells, segments = step.x.leading, step.segments
    best = segments.reduce(cells, step.name.removeprefix("arg"))
    is_best = (cells == segments.spread(best)) | (cells != cells)
    places = torch.where(is_best, along_first(segments.positions, cells.dim()), segments.total)
    first = segments.reduce(places, "min")
    if step.name.startswith("arg"):
        return step.from_leading(first)
    return list(map(step.from_leading, (best, first), step.node.meta["val"]))


@rule("softmax", "_softmax")
def softmax(step: Step) -> Any:
    if not step.is_along_length(step["dim"]):
        return as_it_is(step)
    cells, segments = step.x.leading, step.segments
    weights = (cells - segments.spread(segments.reduce(cells, "max"))).exp()
    return step.from_leading(weights / segments.spread(segments.reduce(weights, "sum")))


@rule("cumsum")
def running_count(step: Step) -> Any:
    """In integers alone is a difference of running sums exact."""
    if not step.is_along_length(step["dim"]) or step.x.data.is_floating_point():
        return as_it_is(step)
    cells = step.x.leading.long()
    running = cells.cumsum(0)
    firsts = torch.arange(step.segments.total, device=cells.device) - step.segments.positions
    return step.from_leading(running - (running - cells)[firsts])


@rule("flip")
def flip(step: Step) -> Any:
    if len(step["dims"]) != 1 or not step.is_along_length(step["dims"]):
        return as_it_is(step)
    return step.segments.flip(step.x)


@rule("select")
def select(step: Step) -> Any:
    if not step.is_along_length(step["dim"]):
        return as_it_is(step)
    return step.from_leading(step.segments.pick(step.x, step.each(step["index"])))


@rule("slice")
def slice_(step: Step) -> Any:
    """A table's first `length` entries become an entry for each cell's position."""
    x, axis, start = step.x, step["dim"], step["start"] or 0
    size = shape_of(step.example)[axis]
    if isinstance(x, Tensor) and step.is_ragged(size) and isinstance(start, int) and start >= 0:
        return step.result(x.index_select(axis, start + step.segments.positions * step["step"]))
    if step.batch.static.symbols.same(size, shape_of(step.sources["self"].meta["val"])[axis]):
        return x
    if not step.is_along_length(axis) or size != 1:
        return as_it_is(step)
    return step.from_leading(step.segments.pick(x, step.each(start)))


@rule("gather")
def gather(step: Step) -> Any:
    x, index = step.x, harmless(step, step["index"], step.sources["index"])
    if not isinstance(index, Packed) and not step.is_along_length(step["dim"]):
        return as_it_is(step)
    axis = step["dim"] % step.example.dim()
    index = _stretched(step, index, step.sources["index"])
    if step.is_along_length(axis):
        places = _in_batch(step.segments, index)
    elif isinstance(x, Tensor) and (axis == index.axis or not index.per_cell):
        places = index.data
    else:
        return as_it_is(step, index=index)
    data = _data(x)
    shape = list(data.shape)
    if index.axis != axis:
        shape[index.axis] = places.shape[index.axis]
    return step.result(data.expand(shape).gather(axis, places))


@rule("index", "index_select")
def index(step: Step) -> Any:
    """A lone row is row 0, so a place on the batch axis is the row's own."""
    x = step.x
    if step.name == "index":
        indices, sources = list(step["indices"]), list(step.sources["indices"])
    else:
        before = [None] * (step["dim"] % step.example.dim())
        indices, sources = [*before, step["index"]], [*before, step.sources["index"]]
    given = [axis for axis, each in enumerate(indices) if each is not None]
    is_apart = isinstance(x, Packed) and x.axis not in given
    if any(sources[axis].meta["val"].dtype == torch.bool for axis in given) or (
        not any(isinstance(each, Packed) for each in indices)
        and (is_apart or isinstance(x, Tensor))
    ):
        return as_it_is(step)
    if is_apart:
        raise NoRuleError("looks up each row's places in every row")
    for axis in given:
        if isinstance(x, Packed) and axis == x.axis:
            own = _stretched(step, indices[axis], sources[axis])
            indices[axis] = _in_batch(step.segments, own) if x.per_cell else _own_row(step, own)
        elif isinstance(indices[axis], Packed):
            if indices[axis].per_cell != step.per_cell:
                raise NoRuleError("looks up cells by places of the whole row")
            indices[axis] = harmless(step, indices[axis], sources[axis]).data
    return step.result(torch.ops.aten.index(_data(x), indices))


def _data(x: Packed | Tensor) -> Tensor:
    return x.data if isinstance(x, Packed) else x


def _stretched(step: Step, index: Any, source: Any) -> Packed:
    """An index that is the same for every row, with its rows spelled out."""
    if isinstance(index, Packed):
        return index
    traced = source.meta["val"]
    return step.result(index.expand(step.batch.shape(traced)), traced)


def _in_batch(segments: Segments, index: Packed) -> Tensor:
    return segments.cells_at(index.leading, index.per_cell).movedim(0, index.axis)


def _own_row(step: Step, index: Packed) -> Tensor:
    if step.per_cell:
        raise NoRuleError("looks up a value of the whole row for each cell")
    rows = torch.arange(step.segments.count, device=index.data.device)
    return along_first(rows, index.data.dim()).movedim(0, index.axis).expand_as(index.data)
