"""Where the rows of a packed batch lie, and the moves between cells and rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Packed:
    """A lone row's tensor, stretched along `axis` to hold every row's."""

    data: Tensor
    axis: int
    # Whether that axis is the length. If not, it is the batch axis.
    per_cell: bool
    # What this is with each row's cells in reverse order, if it was made from that.
    flipped: "Packed | None" = None

    @property
    def leading(self) -> Tensor:
        return self.data.movedim(self.axis, 0)


@dataclass
class Segments:
    """Tensors here have the cells or the rows as their first axis.

    A batch may end with empty rows, and with spare cells that belong to no row. Neither reaches a
    real row, and no place that is computed for them is out of bounds.
    """

    positions: Tensor
    # int32 [rows + 1]
    offsets: Tensor

    @property
    def total(self) -> Any:
        return self.positions.shape[0]

    @property
    def count(self) -> Any:
        return self.offsets.shape[0] - 1

    @cached_property
    def starts(self) -> Tensor:
        return self.offsets[:-1].long()

    @cached_property
    def lengths(self) -> Tensor:
        """An empty row counts as having one cell."""
        return (self.offsets[1:] - self.starts).clamp(min=1)

    @cached_property
    def is_real(self) -> Tensor:
        return torch.arange(self.total, device=self.offsets.device) < self.offsets[-1]

    @cached_property
    def row_of_cell(self) -> Tensor:
        cells = torch.arange(self.total, dtype=self.offsets.dtype, device=self.offsets.device)
        return torch.where(self.is_real, torch.searchsorted(self.offsets, cells, right=True) - 1, 0)

    def spread(self, rows: Tensor) -> Tensor:
        """Gives each cell its row's entry."""
        return rows[self.row_of_cell]

    def cells_at(self, places: Tensor, per_cell: bool) -> Tensor:
        """From places within a row, which may count from its end, to places in the batch."""
        starts, lengths = (
            along_first(self.spread(each) if per_cell else each, places.dim())
            for each in (self.starts, self.lengths)
        )
        return (starts + places % lengths).clamp(max=self.total - 1)

    def flip(self, x: Packed) -> Packed:
        """Puts each row's cells in reverse order."""
        if x.flipped:
            return x.flipped
        cells = x.leading[self.cells_at(-1 - self.positions, per_cell=True)]
        return Packed(cells.movedim(0, x.axis), x.axis, per_cell=True, flipped=x)

    def pick(self, x: Packed, places: Tensor) -> Tensor:
        """One cell of each row."""
        x, places = (x.flipped, -1 - places) if x.flipped else (x, places)
        return x.leading[self.cells_at(places, per_cell=False)]

    def reduce(self, cells: Tensor, kind: str) -> Tensor:
        """`kind` is sum, max or min. The result has at least 32 bits, and 0 for an empty row."""
        is_narrow = cells.is_floating_point() and cells.dtype != torch.float64
        wide = cells.float() if is_narrow else cells.double()
        # The checks that `unsafe` skips read from the device, which a CUDA graph cannot do.
        rows = torch.segment_reduce(wide.contiguous(), kind, offsets=self.offsets, unsafe=True)
        if kind == "sum":
            return rows
        return torch.where(along_first(self.offsets[1:] > self.starts, rows.dim()), rows, 0)


def along_first(vector: Tensor, rank: int) -> Tensor:
    return vector[(..., *[None] * (rank - 1))]
