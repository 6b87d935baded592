"""What a chain of reshapes and transpositions amounts to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import sympy
from torch.fx import Node

from lengthwise.exporter.graph.calls import arguments, first_argument, op_of, shape_of
from lengthwise.exporter.graph.sizes import Expr

_RESHAPES = tuple(
    f"aten::{name}" for name in ("reshape", "unsqueeze", "squeeze", "flatten", "unflatten")
)
_PERMUTATIONS = tuple(f"aten::{name}" for name in ("permute", "transpose", "movedim", "t", "mT"))


class Factor(NamedTuple):
    """An axis of the source, such as (2,), or its outer part (2, 0), or its inner part (2, 1)."""

    place: tuple[int, ...]
    size: Expr


Axes = list[list[Factor]]


@dataclass(frozen=True)
class View:
    """Each of its axes is some factors of `source`, outermost first. An axis of 1 has none."""

    source: Node
    axes: Axes
    # From the one that reads `source` on.
    chain: tuple[Node, ...] = ()

    @property
    def factors(self) -> list[Factor]:
        return [factor for axis in self.axes for factor in axis]

    @property
    def keeps_order(self) -> bool:
        places = [factor.place for factor in self.factors]
        return places == sorted(places)


def is_view(node: Node) -> bool:
    return op_of(node) in _RESHAPES + _PERMUTATIONS


def is_permutation(node: Node) -> bool:
    return op_of(node) in _PERMUTATIONS


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def view_of(node: Node) -> View:
    """As far back as the chain can be followed."""
    if is_view(node):
        source = first_argument(node)
        for view in (view_of(source), _whole(source)):
            if op_of(node) in _RESHAPES:
                axes = _regrouped(view.factors, shape_of(node))
            else:
                axes = [view.axes[axis] for axis in order_of(node)]
            if axes is not None:
                return View(view.source, axes, (*view.chain, node))
    return _whole(node)


def _whole(node: Node) -> View:
    sizes = enumerate(shape_of(node))
    return View(node, [[] if size == 1 else [Factor((axis,), size)] for axis, size in sizes])


def order_of(node: Node) -> list[int]:
    """For each axis of a transposition, the axis of its input."""
    named, rank = arguments(node), len(shape_of(node))
    order = list(range(rank))
    if op_of(node) == "aten::permute":
        return [axis % rank for axis in named["dims"]]
    if op_of(node) == "aten::movedim" and rank:
        ends = ([x] if isinstance(x, int) else x for x in (named["destination"], named["source"]))
        moved = {to % rank: origin % rank for to, origin in zip(*ends, strict=True)}
        rest = (axis for axis in order if axis not in moved.values())
        return [moved[axis] if axis in moved else next(rest) for axis in order]
    if rank > 1:
        first, second = named.get("dim0", -2), named.get("dim1", -1)
        order[first], order[second] = order[second], order[first]
    return order


def _regrouped(factors: Sequence[Factor], shape: Sequence[Expr]) -> Axes | None:
    """None if an axis would begin or end where no factor can be cut."""
    waiting, axes = list(reversed(factors)), Axes()
    for size in shape:
        axes.append([])
        while size != 1:
            if not waiting:
                return None
            factor = waiting.pop()
            if (rest := _quotient(size, factor.size)) is None:
                if (inner := _quotient(factor.size, size)) is None:
                    return None
                waiting.append(Factor((*factor.place, 1), inner))
                factor, rest = Factor((*factor.place, 0), size), 1
            axes[-1].append(factor)
            size = rest
    return None if waiting else axes


def _quotient(whole: Expr, part: Expr) -> Expr | None:
    """None unless `part` divides `whole`, whatever the sizes."""
    if whole == 0 or part == 0:
        return None
    if isinstance(whole, int) and isinstance(part, int):
        return None if whole % part else whole // part
    quotient, denominator = (sympy.factor_terms(whole) / sympy.factor_terms(part)).as_numer_denom()
    if denominator != 1:
        return None
    return int(quotient) if quotient.is_Integer else sympy.expand(quotient)
