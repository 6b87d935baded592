"""Operations that keep cells apart. They need a rule only where a size is used as a value."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lengthwise.exporter.graph import axes
from lengthwise.exporter.graph.findings import NoRuleError
from lengthwise.exporter.graph.sizes import evaluate
from lengthwise.exporter.passes.masking.call import Call, rule
from lengthwise.exporter.passes.masking.layout import inherit, size_of
from lengthwise.exporter.passes.masking.padded import Padded


@rule(*axes.POINTWISE, lifts=True)
def pointwise(call: Call) -> Any:
    """`x / x.shape[1]` divides each row by its own length."""
    varying = [name for name in call.values if call.varies(name)]
    lifted = {name: x for name, x in call.values.items() if isinstance(x, Padded) and x.lifted}
    if not varying and not lifted:
        return call.run()
    result = _per_row_result(call)
    changes = {name: _lined_up(x, result) for name, x in lifted.items()}
    for name in varying:
        changes[name] = result.spread(_values(call, name))
    return result.holding(call.run_any_overload(**changes).to(call.example.dtype))


@rule(*axes.FACTORIES - {"arange", "sym_size"}, "fill")
def constant(call: Call) -> Any:
    name = next((name for name in ("fill_value", "value", "s") if call.varies(name)), None)
    if name is None:
        return call.fresh(call.run())
    result = _per_row_result(call)
    values = result.spread(_values(call, name)).to(call.example.dtype)
    return result.holding(values.expand(result.data.shape))


@rule("arange")
def counting(call: Call) -> Any:
    """Counting up from a fixed start gives the same leading cells at any length."""
    if call.varies("step") and call.rows.symbols.batch not in call.shape[0].free_symbols:
        raise NoRuleError("counts in steps that depend on a length")
    if call.rows.symbols.batch in call.shape[0].free_symbols:
        # Each row counts as it would alone.
        x = call.fresh(call.run())
        inner = evaluate(size_of(x.layout[0][1:]), call.rows.padded)
        return x.holding(x.data[x.positions(0) % inner])
    if not call.varies("start"):
        return call.run()
    result = _per_row_result(call)
    counts = result.spread(_values(call, "start")) + result.positions(-1) * call.get("step", 1)
    return result.holding(counts.to(call.example.dtype))


@rule("unsqueeze", lifts=True)
def unsqueeze(call: Call) -> Any:
    x = call.x
    axis = call["dim"] % len(call.shape) + x.lifted
    layout = (*x.layout[:axis], (), *x.layout[axis:])
    return replace(x, data=x.data.unsqueeze(axis), layout=layout)


@rule("sym_size", lifts=True)
def size(call: Call) -> Any:
    return call.x.data.shape[call.x.lifted :][call["dim"]]


def _values(call: Call, name: str) -> Tensor:
    """[b]. Never 16-bit, which cannot count past 2048."""
    values = call.rows.each(call.expr(name))
    if call.example.dtype == torch.float64:
        return values.double()
    return values.float() if values.is_floating_point() else values


def _per_row_result(call: Call) -> Padded:
    """The result's shape and layout, lifted if it has no batch axis. Its data is a placeholder."""
    rows = call.rows
    layout = inherit(call.shape, [x.layout[x.lifted :] for x in call.operands], rows.symbols)
    shape = [evaluate(size, rows.padded) for size in call.shape]
    blank = torch.zeros((), device=rows.device)
    result = Padded(blank.expand(shape), layout, rows)
    if result.batch_axis is not None:
        return result
    return Padded(blank.expand(rows.count, *shape), ((rows.symbols.batch,), *layout), rows, True)


def _lined_up(x: Padded, result: Padded) -> Tensor:
    """A lifted tensor, with its rows on the axis where `result` has them."""
    axis, data = result.batch_axis, x.data
    assert axis is not None
    while data.dim() < result.rank + (not result.lifted):
        data = data.unsqueeze(1)
    if result.lifted:
        return data
    if len(result.layout[axis]) > 1:
        raise NoRuleError("combines a value per row with an axis that the batch is merged into")
    return data.transpose(0, axis + 1).squeeze(0)
