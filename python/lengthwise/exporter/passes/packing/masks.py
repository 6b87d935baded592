"""What a static mask or bias on attention's scores amounts to: a window, and a table."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, fx

from lengthwise.exporter.graph.findings import NoRuleError
from lengthwise.exporter.graph.operators import UNLIMITED
from lengthwise.exporter.passes.packing import distances
from lengthwise.exporter.passes.packing.distances import Pairs
from lengthwise.exporter.passes.packing.static import Static

# Models hide a key by adding anything from this to minus infinity.
_HIDDEN = -1e4
# How many times a bias may have been rounded on its way to the scores.
_ROUNDINGS = 4


@dataclass(frozen=True)
class Mask:
    # How many keys before its own position, and after it, a query sees.
    before: int = UNLIMITED
    after: int = UNLIMITED
    # [heads or 1, distances]
    bias: Tensor | None = None


@dataclass(frozen=True)
class Masked:
    """A mask, or scores after their masks."""

    node: fx.Node
    # For each part of the scores that depends on the row's values, the nodes that make it zero.
    parts: Sequence[Collection[fx.Node]] = ()
    # Whether some scores have been replaced, and not only added to.
    is_overwritten: bool = False
    has_relative_terms: bool = False


def mask_of(static: Static, masked: Masked) -> Mask:
    """It holds at each of the lengths that `static` tries."""
    if "mask" not in masked.node.meta:
        masked.node.meta["mask"] = _mask_of(static, masked)
    mask: Mask = masked.node.meta["mask"]
    return mask


def _mask_of(static: Static, masked: Masked) -> Mask:
    zeros = {node: 0.0 for part in masked.parts for node in part}

    def at(length: int, places: Tensor, poisoned: Collection[fx.Node] = ()) -> Pairs:
        blanks = zeros | dict.fromkeys(poisoned, math.nan)
        some = places if len(places) < length else None
        return Pairs.of(static.value(masked.node, length, blanks, some), places)

    rows = [at(n, distances.places_in(n)) for n in static.lengths]
    is_biased = not all(map(_only_hides, rows))
    if not (is_biased or masked.has_relative_terms):
        rows = [
            x if len(x.places) == x.length else at(x.length, torch.arange(x.length)) for x in rows
        ]
    visible = [replace(x, values=_near_own(x) if is_biased else _unmasked(x)) for x in rows]
    for part in masked.parts if masked.is_overwritten else ():
        # A score that is NaN stays so, unless a constant has taken its place.
        if not all(at(x.length, x.places, part).values.isnan()[:, x.values].all() for x in visible):
            raise NoRuleError("puts a value in place of some scores that does not hide them")
    before, after = _reach(visible)
    bias = _bias(rows, visible, before, after) if is_biased else None
    before, after = (UNLIMITED if n == rows[0].length - 1 else n for n in (before, after))
    return Mask(before, after, bias)


def _only_hides(row: Pairs) -> bool:
    mask = row.values
    return mask.dtype == torch.bool or bool(((mask == 0) | (mask <= _HIDDEN)).all())


def _unmasked(row: Pairs) -> Tensor:
    """[queries, keys]"""
    if not _only_hides(row):
        raise NoRuleError("adds a bias to only some of its scores")
    heads = row.values if row.values.dtype == torch.bool else row.values == 0
    if not (heads == heads[0]).all():
        raise NoRuleError("has another mask for each head")
    return heads[0]


def _own(row: Pairs) -> Tensor:
    """The bias of each query's own key. Softmax ignores what all of a query's scores share."""
    return row.values.diagonal(dim1=1, dim2=2)[..., None].double()


def _near_own(row: Pairs) -> Tensor:
    """[queries, keys]: whether some head's bias lets the key count, beside the query's own."""
    return ((row.values - _own(row) > _HIDDEN) & (_own(row) > _HIDDEN)).any(0)


def _reach(visible: Sequence[Pairs]) -> tuple[int, int]:
    seen, places = visible[0].values.view(torch.uint8), visible[0].places
    before = int((places - places[seen.argmax(1)]).max())
    after = int((places.flip(0)[seen.flip(1).argmax(1)] - places).max())
    for row in visible:
        queries = row.places[:, None]
        band = (row.places >= queries - before) & (row.places <= queries + after)
        if min(before, after) < 0 or not torch.equal(row.values, band):
            raise NoRuleError("has a mask that is neither full, causal nor a sliding window")
    return before, after


def _bias(rows: Sequence[Pairs], visible: Sequence[Pairs], before: int, after: int) -> Tensor:
    shifted = [replace(row, values=row.values - _own(row)) for row in rows]
    table = distances.tabulated(shifted)
    largest = torch.stack([_own(row).abs().amax(1, keepdim=True) for row in rows]).amax(0)
    rounding = _ROUNDINGS * torch.finfo(rows[0].values.dtype).eps
    for row, seen in zip(shifted, visible, strict=True):
        actual, expected = row.values, distances.looked_up(table, row)
        limit = rounding * (largest + torch.minimum(actual.abs(), expected.abs()))
        is_near = (actual == expected) | ((actual - expected).abs() <= limit)
        if not is_near[:, seen.values].all():
            raise NoRuleError(
                "adds a bias that depends on more than the distance between two cells"
            )
    reach = table.shape[1] // 2
    within = torch.arange(-reach, reach + 1).clamp(-before, after) + reach
    return distances.for_storing(distances.trimmed(table[:, within]))
