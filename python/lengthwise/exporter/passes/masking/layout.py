"""What each axis of a tensor is made of.

A view can merge axes, as attention does with `[b, heads, t, d] -> [b * heads, t, d]`. The size of
the result does not say which factor is the outer one, so the factors are tracked in order.
"""

from collections.abc import Sequence

import sympy
from torch.utils._sympy.functions import FloorDiv

from lengthwise.exporter.graph.findings import NoRuleError
from lengthwise.exporter.graph.sizes import Expr, Probe, Symbols

# The factors of one axis, outermost first. An axis of size 1 may have none.
Axis = tuple[Expr, ...]
Layout = tuple[Axis, ...]


def size_of(axis: Axis) -> Expr:
    return sympy.Mul(*axis)


def inherit(shape: Sequence[Expr], operands: Sequence[Layout], symbols: Symbols) -> Layout:
    """The layout of a result whose axes are either new or those of its operands."""
    return tuple(
        _inherit_axis(size, index - len(shape), operands, symbols)
        for index, size in enumerate(shape)
    )


def regroup(source: Layout, shape: Sequence[Expr], symbols: Symbols) -> Layout:
    """The layout after a view: `((b,), (t,), (8,))` as `[b * t, 8]` is `((b, t), (8,))`."""
    pending = _merged([factor for axis in source for factor in axis], symbols, lengths=False)
    return tuple(_consume(pending, size, symbols) for size in shape)


def _inherit_axis(size: Expr, position: int, operands: Sequence[Layout], symbols: Symbols) -> Axis:
    if size.is_Number:
        return (size,)
    # Broadcasting lines axes up from the end, so the axis in that place is the likeliest source.
    aligned = [layout[position] for layout in operands if len(layout) >= -position]
    for axis in (*aligned, *(axis for layout in operands for axis in layout)):
        if symbols.same(size_of(axis), size):
            return axis
    if symbols.probe(size) == symbols.probe(symbols.batch):
        return (symbols.batch,)
    alone = size.xreplace({symbols.batch: sympy.Integer(1)})
    if symbols.probe(alone) != symbols.probe(size):
        raise NoRuleError("makes an axis in which the rows of a batch cannot be told apart")
    return (alone,)


def _consume(pending: list[Expr], size: Expr, symbols: Symbols) -> Axis:
    """Takes from the front of `pending` the factors whose product is `size`."""
    taken: list[Expr] = []
    wanted = symbols.probe(size)
    while set(wanted) != {1}:
        if not pending:
            raise NoRuleError("reshapes a length in a way that mixes real cells with padding")
        factor = pending.pop(0)
        if (rest := _divide(wanted, symbols.probe(factor))) is None:
            factor, inner = _split(factor, wanted, symbols)
            pending.insert(0, inner)
            rest = _divide(wanted, symbols.probe(factor))
        assert rest is not None
        taken.append(factor)
        wanted = rest
    return tuple(_merged(taken, symbols, lengths=True))


def _split(factor: Expr, outer: Probe, symbols: Symbols) -> tuple[Expr, Expr]:
    """Real cells still lead after a split only if the inner part is the same for every row."""
    inner = _divide(symbols.probe(factor), outer)
    if inner is None or len(set(inner)) != 1:
        raise NoRuleError("splits a length so that each row would be cut in other places")
    divisor = sympy.Integer(inner[0])
    return FloorDiv(factor, divisor), divisor


def _divide(dividend: Probe, divisor: Probe) -> Probe | None:
    pairs = list(zip(dividend, divisor, strict=True))
    if any(below == 0 or above % below for above, below in pairs):
        return None
    return tuple(above // below for above, below in pairs)


def _merged(factors: Sequence[Expr], symbols: Symbols, *, lengths: bool) -> list[Expr]:
    """Joins each constant to a constant before it, or with `lengths` to a length before it."""
    merged: list[Expr] = []
    for factor in factors:
        if factor == 1:
            continue
        joins = bool(merged) and (
            merged[-1].is_Number or (lengths and symbols.is_ragged(merged[-1]))
        )
        if factor.is_Number and joins:
            merged[-1] *= factor
        else:
            merged.append(factor)
    return merged
