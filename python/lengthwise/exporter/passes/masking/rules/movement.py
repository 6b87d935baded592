"""Operations that move cells. Whatever counts from the end must count from each row's own end."""

from dataclasses import replace
from typing import Any

import sympy
import torch
from torch import Tensor

from lengthwise.exporter.graph.findings import NoRuleError
from lengthwise.exporter.graph.sizes import evaluate, shape_of
from lengthwise.exporter.passes.masking.call import Call, rule
from lengthwise.exporter.passes.masking.layout import regroup
from lengthwise.exporter.passes.masking.padded import Padded


@rule("view", "_unsafe_view", "reshape", lifts=True)
def view(call: Call) -> Any:
    x, rows = call.x, call.rows
    if call.get("dtype"):
        return call.run()
    # Masking may change strides, so what was a view may now need a copy.
    shape = [*[rows.count] * x.lifted, *(evaluate(size, rows.padded) for size in call.shape)]
    data = x.data.reshape(shape)
    try:
        layout = regroup(x.layout[x.lifted :], call.shape, rows.symbols)
    except NoRuleError:
        if x.lifted or call.diagnosing:
            raise
        # Later moves may undo the harm, as they do for a Conformer's relative positions. Whether
        # they do depends on the sizes alone, so samples can tell.
        return data
    return replace(x, data=data, layout=(*x.layout[: x.lifted], *layout))


@rule("expand")
def expand(call: Call) -> Any:
    return call.fresh(call.run())


@rule("squeeze")
def squeeze(call: Call) -> Any:
    """A batch or a length of 1 keeps its axis, as it did when traced."""
    return call.x.data.reshape([evaluate(size, call.rows.padded) for size in call.shape])


@rule("permute", "transpose", lifts=True)
def permute(call: Call) -> Any:
    """Sizes alone cannot tell `h * w` from `w * h`, so the axes are followed one by one."""
    x, order = call.x, call.get("dims")
    if order is None:
        order = list(range(len(call.shape)))
        order[call["dim0"]], order[call["dim1"]] = order[call["dim1"]], order[call["dim0"]]
    order = [*[0] * x.lifted, *(axis % len(order) + x.lifted for axis in order)]
    return replace(x, data=x.data.permute(order), layout=tuple(x.layout[axis] for axis in order))


@rule("select")
def select(call: Call) -> Any:
    axis = call["dim"]
    if not (call.x.ragged([axis]) or call.varies("index")) or call.expr("index") == 0:
        return call.run()
    x = call.x.compacted(axis)
    if not _counts_from_end(call, "index"):
        return call.run(x.data)
    return x.take(axis, _place(call, x, axis, "index")).squeeze(axis)


@rule("slice")
def slice_(call: Call) -> Any:
    """The end needs nothing: it shows in the result's size."""
    axis, moves = call["dim"], _counts_from_end(call, "start")
    if not (call.x.ragged([axis]) or call.varies("start")):
        return call.run()
    if moves and call.x.batch_axis is None and not call.diagnosing:
        # The middle of a table of relative positions. As in `view`, later moves may make it right.
        return call.run()
    x = call.x.compacted(axis)
    if not moves:
        return call.result(call.run(x.data), [x])
    steps = x.positions(axis, evaluate(call.shape[axis], call.rows.padded)) * call["step"]
    return call.result(x.take(axis, _place(call, x, axis, "start").clamp(min=0) + steps), [x])


@rule("split", "split_with_sizes")
def split(call: Call) -> Any:
    """Each piece starts where the row's own earlier pieces end."""
    axis = call["dim"]
    if not call.x.ragged([axis]):
        return call.run()
    x, pieces, start = call.x.compacted(axis), [], sympy.Integer(0)
    for traced in call.node.meta["val"]:
        size = shape_of(traced)[axis]
        steps = x.positions(axis, evaluate(size, call.rows.padded))
        pieces.append(x.resized(axis, x.take(axis, x.spread(call.rows.each(start)) + steps), size))
        start += size
    return pieces


@rule("select_scatter")
def assign_one(call: Call) -> Any:
    """`x[:, -1] = y`"""
    axis = call["dim"]
    if not _counts_from_end(call, "index") or not call.x.ragged([axis]):
        return call.run()
    x = call.x.compacted(axis)
    is_target = x.positions(axis) == _place(call, x, axis, "index")
    return x.holding(torch.where(is_target, call["src"].data.unsqueeze(axis), x.data))


@rule("slice_scatter")
def assign_slice(call: Call) -> Any:
    """`x[:, :-1] = y`"""
    axis, step = call["dim"], call["step"]
    if not call.x.ragged([axis]) or not any(_counts_from_end(call, n) for n in ("start", "end")):
        return call.run()
    x, source = call.x.compacted(axis), call["src"].compacted(axis)
    start = 0 if call["start"] is None else _place(call, x, axis, "start").clamp(min=0)
    offsets = x.positions(axis) - start
    is_target = (offsets >= 0) & (offsets % step == 0) & (offsets // step < source.extent(axis))
    return x.holding(torch.where(is_target, source.take(axis, offsets // step), x.data))


@rule("flip")
def flip(call: Call) -> Any:
    x = call.x
    for axis in call["dims"]:
        if x.ragged([axis]):
            x = x.compacted(axis)
            x = x.holding(x.take(axis, x.extent(axis) - 1 - x.positions(axis)))
        else:
            x = x.holding(x.data.flip(axis))
    return x


@rule("roll")
def roll(call: Call) -> Any:
    x = call.x
    if not call["dims"] and x.ragged():
        raise NoRuleError("rolls a flattened length")
    if not x.ragged(call["dims"]) and not call.takes_a_size():
        return call.run()
    for index, axis in enumerate(call["dims"]):
        x = x.compacted(axis)
        shift = x.spread(call.rows.each(call.expr("shifts", index)))
        x = x.holding(x.take(axis, (x.positions(axis) - shift) % x.extent(axis).clamp(min=1)))
    return x


@rule("cat", lifts=True)
def concatenate(call: Call) -> Any:
    """Each part must start where the real cells of the one before it end."""
    axis = call["dim"] % len(call.shape) - len(call.shape)
    # PyTorch lets an empty vector stand in for a part of any rank, as empty caches do.
    parts = [x for x in call["tensors"] if x.rank - x.lifted == len(call.shape)]
    lifted = any(x.lifted for x in parts)
    parts = [(x.for_each_row() if lifted else x).compacted(axis) for x in parts]
    data = torch.cat([x.data for x in parts], axis).to(call.example.dtype)
    joined = parts[0].resized(axis, data, call.shape[axis])
    if not any(x.ragged([axis]) for x in parts[:-1]):
        return joined
    places = joined.positions(axis)
    index, end = places, torch.zeros_like(places)
    for x in parts[:-1]:
        end = end + x.extent(axis)
        index = index + (places >= end) * (x.data.shape[axis] - x.extent(axis))
    return joined.holding(joined.take(axis, index))


@rule("repeat", rows=True)
def repeat(call: Call) -> Any:
    """The count is the outer factor, as in DeBERTa's `repeat(b, 1, 1)` into `b * heads`."""
    x, batch = call.x, call.rows.symbols.batch
    layout = [*[()] * (len(call.shape) - x.rank), *x.layout]
    for axis, factors in enumerate(layout):
        if (count := call.expr("repeats", axis)) != 1:
            inner = [factor for factor in factors if factor != 1]
            layout[axis] = (*call.factors_of(count), *inner)
            if layout[axis].count(batch) > 1:
                raise NoRuleError("repeats the rows of a batch")
    return Padded(call.run(), tuple(layout), call.rows)


@rule("pad", "constant_pad_nd")
def pad(call: Call) -> Any:
    x, amounts, mode = call.x, call["pad"], call.get("mode", "constant")
    axes = range(-1, -1 - len(amounts) // 2, -1)
    if not x.ragged(axes) and not call.takes_a_size():
        return call.run()
    if mode == "constant" and all(call.expr("pad", 2 * i).is_Number for i in range(len(axes))):
        grown = [axis for i, axis in enumerate(axes) if call.expr("pad", 2 * i + 1) != 0]
        return call.run(x.filled(call["value"] or 0, grown))
    for index, axis in enumerate(axes):
        x = x.compacted(axis)
        before = x.spread(call.rows.each(call.expr("pad", 2 * index)))
        places = x.positions(axis, evaluate(call.shape[axis], call.rows.padded)) - before
        last = x.extent(axis) - 1
        data = x.take(axis, _folded(places, last, mode))
        if mode == "constant":
            data = torch.where((places >= 0) & (places <= last), data, call["value"] or 0)
        x = x.resized(axis, data, call.shape[axis])
    return x


@rule("tril", "triu", "unfold", "stft", "diagonal")
def from_the_start(call: Call) -> Any:
    """These count from the first cell, and a real result reads only real cells."""
    if any(len(call.x.layout[axis]) > 1 for axis in call.x.ragged(call.crossed(call.x))):
        raise NoRuleError("works along a length that is merged with another axis")
    return call.run()


def _counts_from_end(call: Call, name: str) -> bool:
    if call[name] is None:
        return False
    return call.varies(name) or bool(call.expr(name).is_negative)


def _place(call: Call, x: Padded, axis: int, name: str) -> Tensor:
    place = x.spread(call.rows.each(call.expr(name)))
    return torch.where(place < 0, place + x.extent(axis), place)


def _folded(places: Tensor, last: Tensor, mode: str) -> Tensor:
    """Where a padding mode reads for places beyond 0 and `last`."""
    if mode == "reflect":
        return last - (last - places.abs()).abs()
    if mode == "circular":
        return places % (last + 1)
    return torch.minimum(places, last)
