"""A tensor of a padded batch, and the few moves from which every rule is built."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from lengthwise.exporter.graph.findings import NoRuleError
from lengthwise.exporter.graph.sizes import Expr, Symbols, evaluate
from lengthwise.exporter.passes.masking.layout import Layout, size_of


@dataclass(frozen=True)
class Rows:
    """The sizes of one batch."""

    symbols: Symbols
    # Each symbol's size in the padded batch: an int, or a SymInt while tracing.
    padded: Mapping[Expr, Any]
    # Each length symbol's size in every row, as int64 [b].
    lengths: Mapping[Expr, Tensor]
    device: torch.device
    _known: dict[Expr, Tensor] = field(default_factory=dict)

    @property
    def count(self) -> Any:
        return self.padded[self.symbols.batch]

    def symbols_read(self) -> set[Expr]:
        """Those that `each` has been asked about."""
        return {symbol for expr in self._known for symbol in expr.free_symbols}

    def each(self, expr: Expr) -> Tensor:
        """[b]: the value that `expr` would have for each row alone."""
        if expr not in self._known:
            value = evaluate(expr, {**self.padded, **self.lengths, self.symbols.batch: 1})
            self._known[expr] = (
                torch.zeros(self.count, dtype=torch.int64, device=self.device) + value
            )
        return self._known[expr]


@dataclass(frozen=True)
class Padded:
    """Methods take negative axes too. The tensors that they return broadcast against `data`."""

    data: Tensor
    layout: Layout
    rows: Rows
    # The graph's tensor has no batch axis, yet differs by row, as `x.mean()` does. `data` and
    # `layout` then have one more axis than the graph says, in front.
    lifted: bool = False

    @property
    def rank(self) -> int:
        return len(self.layout)

    @property
    def batch_axis(self) -> int | None:
        batch = self.rows.symbols.batch
        return next((index for index, axis in enumerate(self.layout) if batch in axis), None)

    def ragged(self, axes: Iterable[int] | None = None) -> list[int]:
        """Those of `axes`, by default of all, along which some rows have padding."""
        chosen = range(self.rank) if axes is None else axes
        is_ragged = self.rows.symbols.is_ragged
        return [axis % self.rank for axis in chosen if any(map(is_ragged, self.layout[axis]))]

    def holding(self, data: Tensor) -> "Padded":
        return replace(self, data=data)

    def for_each_row(self) -> "Padded":
        """Lifts it, if it has no batch axis."""
        if self.batch_axis is not None:
            return self
        data = self.data.expand(self.rows.count, *self.data.shape)
        return Padded(data, ((self.rows.symbols.batch,), *self.layout), self.rows, lifted=True)

    def positions(self, axis: int, count: Any = None) -> Tensor:
        """0, 1, ... along `axis`."""
        count = self.data.shape[axis] if count is None else count
        return self._along(axis, torch.arange(count, device=self.data.device))

    def spread(self, values: Tensor) -> Tensor:
        """Puts one value per row, [b], along the axis that has the rows."""
        axis = self.batch_axis
        if axis is None:
            raise NoRuleError("works along a length of a tensor that has no batch axis")
        if len(self.layout[axis]) > 1:
            values = values[
                self._coordinate(axis, self.layout[axis].index(self.rows.symbols.batch))
            ]
        return self._along(axis, values)

    def extent(self, *axes: int) -> Tensor:
        """The number of real cells that each row has in `axes` together."""
        factors = tuple(factor for axis in axes for factor in self.layout[axis])
        return self.spread(self.rows.each(size_of(factors)))

    def real(self, axes: Iterable[int] | None = None) -> Tensor:
        """True where the cell is real along all of `axes`."""
        mask = torch.ones([1] * self.rank, dtype=torch.bool, device=self.data.device)
        for axis in self.ragged(axes):
            for index, factor in enumerate(self.layout[axis]):
                if self.rows.symbols.is_ragged(factor):
                    place = self._along(axis, self._coordinate(axis, index))
                    mask = mask & (place < self.spread(self.rows.each(factor)))
        return mask

    def filled(self, value: float, axes: Iterable[int] | None = None) -> Tensor:
        """`data` with `value` in the padding of `axes`. An infinity means the dtype's extreme."""
        if not (ragged := self.ragged(axes)):
            return self.data
        dtype = self.data.dtype
        if dtype == torch.bool:
            value = value > 0
        elif math.isinf(value) and not (dtype.is_floating_point or dtype.is_complex):
            value = torch.iinfo(dtype).max if value > 0 else torch.iinfo(dtype).min
        # Selecting, unlike multiplying by zero, also drops a NaN.
        return torch.where(self.real(ragged), self.data, self.data.new_full((), value))

    def take(self, axis: int, index: Tensor) -> Tensor:
        """Reads along `axis` at places that differ by row. An index out of bounds reads an end."""
        shape = list(self.data.shape)
        index = index.clamp(min=0).clamp(max=shape[axis] - 1)
        shape[axis] = index.shape[axis]
        return self.data.gather(axis, index.expand(shape))

    def compacted(self, axis: int) -> "Padded":
        """Moves the real cells of a merged axis, such as `height * width`, to its front."""
        axis %= self.rank
        factors = self.layout[axis]
        if len(factors) < 2 or not self.ragged([axis]):
            return self
        if axis == self.batch_axis:
            raise NoRuleError("works along an axis that joins the batch with a length")
        rest, index, stride = self.positions(axis), self.positions(axis) * 0, 1
        for factor in reversed(factors):
            extent = self.spread(self.rows.each(factor)).clamp(min=1)
            index, rest = index + rest % extent * stride, rest // extent
            stride = stride * evaluate(factor, self.rows.padded)
        layout = (*self.layout[:axis], (size_of(factors),), *self.layout[axis + 1 :])
        return replace(self, data=self.take(axis, index), layout=layout)

    def resized(self, axis: int, data: Tensor, size: Expr) -> "Padded":
        """`data`, which is laid out like this tensor except that `axis` has `size`."""
        layout = list(self.layout)
        layout[axis] = (size,)
        return replace(self, data=data, layout=tuple(layout))

    def crop(self, row: int) -> Tensor:
        """The real cells of one row, with an axis for each factor. Not for use while tracing."""
        factors = [factor for axis in self.layout for factor in axis]
        cells = self.data.reshape([evaluate(factor, self.rows.padded) for factor in factors])
        for axis, factor in enumerate(factors):
            if factor == self.rows.symbols.batch:
                cells = cells.narrow(axis, row, 1)
            elif self.rows.symbols.is_ragged(factor):
                size = min(int(self.rows.each(factor)[row]), cells.shape[axis])
                cells = cells.narrow(axis, 0, size)
        return cells

    def _along(self, axis: int, values: Tensor) -> Tensor:
        shape: list[Any] = [1] * self.rank
        shape[axis] = values.shape[0]
        return values.reshape(shape)

    def _coordinate(self, axis: int, index: int) -> Tensor:
        """For each place on `axis`, its place within the factor at `index`."""
        places = torch.arange(self.data.shape[axis], device=self.data.device)
        factors = self.layout[axis]
        if index + 1 < len(factors):
            places = places // evaluate(size_of(factors[index + 1 :]), self.rows.padded)
        return places % evaluate(factors[index], self.rows.padded) if index else places
