"""What every contender computes in a turn, and how it may be cut into batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray

from architectures import Architecture
from comparison import workloads
from comparison.per_core.batching import Batching, OneByOne, Packed, R, Sorted
from lengthwise.exporter.packaging.folder import GRAPH_FILE
from lengthwise.exporter.packaging.graph_file import exported_annotation

_TEXT_STRATA = 8
# What `Architecture.item` gets, for photos and clips whose size varies.
_SIZES = (20, 40, 60, 80)


@dataclass(frozen=True)
class Item:
    # Its place among the values.
    index: int
    # A text's tokens. Other items have equal shapes where this is equal.
    length: int

    def __len__(self) -> int:
        return self.length


@dataclass(frozen=True)
class Together:
    """Joins up to `rows` items of one size."""

    rows: int

    @property
    def title(self) -> str:
        return f"{self.rows} together"

    def __call__(self, items: Sequence[R]) -> list[list[R]]:
        groups = (list(group) for _, group in groupby(sorted(items, key=len), key=len))
        return [
            g[first : first + self.rows] for g in groups for first in range(0, len(g), self.rows)
        ]


def turn(architecture: Architecture) -> list[Item]:
    """Texts have the lengths of the per-core part's turn."""
    if architecture.is_text:
        lengths = list(map(len, workloads.strata("text", _TEXT_STRATA, architecture.copies, [0])))
    else:
        lengths = list(_SIZES if architecture.lengths else _SIZES[:1]) * architecture.copies
    return [Item(*pair) for pair in enumerate(lengths)]


def trial(items: Sequence[Item]) -> list[Item]:
    """A part of a turn that is batched as the whole is: every other size, with all its copies."""
    kept = sorted(set(map(len, items)))[::-2]
    return [item for item in items if len(item) in kept]


def indices(batching: Batching, items: Sequence[Item]) -> list[list[int]]:
    """The batches, as a worker takes them."""
    return [[item.index for item in batch] for batch in batching(items)]


def values(architecture: Architecture, items: Sequence[Item]) -> list[NDArray[Any]]:
    """The same call gives the same values."""
    torch.manual_seed(1)
    return [x.numpy() for item in items for x in architecture.item(len(item)).values()]


def unpadded_batchings(architecture: Architecture) -> list[Batching]:
    if architecture.is_text:
        return [OneByOne(), Sorted(256), Sorted(1024)]
    return [OneByOne(), Together(min(4, architecture.copies))]


def our_batchings(architecture: Architecture, folder: Path) -> list[Batching]:
    """The server packs texts in order of arrival, and otherwise groups like sizes."""
    if architecture.is_text and exported_annotation(folder).layout == "packed":
        # With attention, it stops at 512 tokens.
        attends = '"op": "attention"' in (folder / GRAPH_FILE).read_text()
        return [Packed(256), Packed(512)] if attends else [Packed(2048), Packed(8192)]
    return unpadded_batchings(architecture)
