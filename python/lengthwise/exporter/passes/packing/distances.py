"""Tensors of [queries, keys] that depend only on how far a key is after its query, as tables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lengthwise.exporter.graph.findings import NoRuleError

# A row of up to this length is evaluated at every pair of its places.
_LONGEST_WHOLE = 512
_LEADING_PLACES = 256


@dataclass(frozen=True)
class Pairs:
    """[heads, places, places], for some of one row's places. Its first and last are among them."""

    values: Tensor
    places: Tensor

    @classmethod
    def of(cls, values: Tensor, places: Tensor) -> "Pairs":
        """All axes of `values` but the last two count as heads, and those two are broadcast."""
        count = len(places)
        return cls(
            values.expand(*values.shape[:-2], count, count).reshape(-1, count, count), places
        )

    @property
    def length(self) -> int:
        return int(self.places[-1]) + 1

    @property
    def distances(self) -> Tensor:
        return self.places - self.places[:, None]


def places_in(length: int) -> Tensor:
    """Few places, between which every distance occurs: the first ones, and then one in so many."""
    if length <= _LONGEST_WHOLE:
        return torch.arange(length)
    step = math.isqrt(length) + 1
    leading = torch.arange(max(step, _LEADING_PLACES))
    places: Tensor = torch.cat([leading, torch.arange(length - 1, -1, -step)]).unique()
    return places


def tabulated(rows: Sequence[Pairs]) -> Tensor:
    """[heads, distances], with 0 in the middle. `rows` has the longest first.

    Each entry comes from the shortest row and the earliest query that have it, where a value that
    was computed from places has been rounded least.
    """
    reach = rows[0].length - 1
    table = rows[0].values.new_zeros(len(rows[0].values), 2 * reach + 1)
    for row in rows:
        entries = row.distances.flatten() + reach
        first = torch.full((2 * reach + 1,), len(entries))
        first.scatter_reduce_(0, entries, torch.arange(len(entries)), "amin")
        occurs = first < len(entries)
        table[:, occurs] = row.values.flatten(1)[:, first[occurs]]
    return table


def looked_up(table: Tensor, row: Pairs) -> Tensor:
    return table[:, row.distances + table.shape[1] // 2]


def exact_table(rows: Sequence[Pairs]) -> Tensor:
    table = tabulated(rows)
    if not all(torch.equal(looked_up(table, row), row.values) for row in rows):
        raise NoRuleError("has a term that depends on more than the distance between two cells")
    return trimmed(table)


def trimmed(table: Tensor) -> Tensor:
    """Without the distances at which [heads, distances] only repeats both its ends."""
    middle = table.shape[1] // 2
    changes = (table[:, 1:] != table[:, :-1]).any(0).nonzero().flatten() - middle
    reach = int(torch.maximum(-changes, changes + 1).max()) if len(changes) else 0
    return table[:, middle - reach : middle + reach + 1]


def for_storing(table: Tensor) -> Tensor:
    """In float32, with one head if all are alike, and in memory of its own."""
    table = table[:1] if (table == table[:1]).all() else table
    return table.detach().float().clone(memory_format=torch.contiguous_format)
