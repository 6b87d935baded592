"""Seeded inputs that fit an annotation, alone and batched as the server batches them."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from types import MappingProxyType

import torch
from torch import Tensor

from lengthwise.exporter.annotation import BATCH, MASKS, Annotation, Input, is_length

# One tensor per input of the module, in order. A row is a padded batch of one whatever the layout,
# and lacks the positions, lengths and offsets, which `collate` adds.
Batch = tuple[Tensor, ...]
# A size for each label, or one number for every length.
Sizes = Mapping[str, int] | int
# One item, without the batch axis.
Example = Mapping[str, Tensor]

NO_EXAMPLE: Example = MappingProxyType({})


def row_inputs(annotation: Annotation) -> list[Input]:
    """The inputs that a row holds."""
    return [tensor for tensor in annotation.inputs if tensor.derive in (None, *MASKS)]


def sizes_of(annotation: Annotation, row: Batch) -> dict[str, int]:
    return {
        axis: size
        for tensor, values in zip(row_inputs(annotation), row, strict=True)
        for axis, size in zip(tensor.shape, values.shape, strict=True)
        if isinstance(axis, str) and axis != BATCH
    }


def example_sizes(annotation: Annotation, example: Example) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for tensor in row_inputs(annotation):
        if tensor.name in example and tensor.derive is None:
            axes = [axis for axis in tensor.shape if axis != BATCH]
            pairs = zip(axes, example[tensor.name].shape, strict=True)
            sizes |= {axis: size for axis, size in pairs if isinstance(axis, str)}
    return sizes


def format_sizes(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{label}={size}" for label, size in sizes.items())


def random_rows(
    annotation: Annotation, lengths: Sequence[Sizes], device: str, example: Example = NO_EXAMPLE
) -> list[Batch]:
    """One row per entry, at the nearest legal lengths. The same call gives the same rows.

    Sizes that an entry leaves out are the example's.
    """
    generator, rows = torch.Generator(), []
    for index, entry in enumerate(lengths):
        given = dict.fromkeys(annotation.lengths, entry) if isinstance(entry, int) else entry
        sizes = {**example_sizes(annotation, example), **given, BATCH: 1}
        sizes |= {label: ends.nearest(sizes[label]) for label, ends in annotation.lengths.items()}
        generator.manual_seed(1000 * sum(sizes.values()) + index)
        tensors = [_draw(x, sizes, example.get(x.name), generator) for x in row_inputs(annotation)]
        rows.append(tuple(tensor.to(device) for tensor in tensors))
    return rows


def row_of(annotation: Annotation, item: Example) -> Batch:
    """An input that `item` leaves out gets its default."""
    [blank] = random_rows(annotation, [example_sizes(annotation, item)], "cpu", item)

    def values(tensor: Input, drawn: Tensor) -> Tensor:
        if tensor.name in item:
            return item[tensor.name].reshape(drawn.shape)
        return drawn if tensor.default is None else torch.full_like(drawn, tensor.default)

    return tuple(map(values, row_inputs(annotation), blank))


def collate(annotation: Annotation, rows: Sequence[Batch]) -> Batch:
    """Joins rows: [1, 2] and [1, 5] -> [2, 5], padded at the end, or [7] if packed."""
    if annotation.layout == "packed":
        return pack(annotation, rows)
    columns = iter(zip(*rows, strict=True))
    batch = []
    for tensor in annotation.inputs:
        if tensor.derive in (None, *MASKS):
            parts: Sequence[Tensor] = next(columns)
        else:
            parts = [_derived(tensor, sizes_of(annotation, row)).to(row[0].device) for row in rows]
        batch.append(_pad_and_join(tensor, parts) if BATCH in tensor.shape else parts[0])
    return tuple(batch)


def pack(
    annotation: Annotation, rows: Sequence[Batch], spare_rows: int = 0, spare_cells: int = 0
) -> Batch:
    """Joins rows of one length axis end to end, then fills up as the server does for CUDA graphs.

    Spare rows repeat the last offset. Spare cells hold what padding would, and position 0. The rows
    count as those of one request, so each shares all that it can with the one before it.
    """
    [label] = annotation.lengths
    lengths = [sizes_of(annotation, row)[label] for row in rows]
    columns, batch = iter(zip(*rows, strict=True)), []
    for tensor in annotation.inputs:
        if tensor.derive in ("offsets", "lengths"):
            joined = torch.tensor([0, *lengths, *[0] * spare_rows])
            joined = joined.cumsum(0) if tensor.derive == "offsets" else joined[1:]
        elif tensor.derive == "shared":
            common = [_cells_in_common(annotation, *pair) for pair in pairwise(rows)]
            joined = torch.tensor([0, *common, *[0] * spare_rows])
        elif label not in tensor.shape:
            parts = next(columns)
            joined = parts[0]
            if BATCH in tensor.shape:
                joined = torch.cat([*parts, *parts[:1] * spare_rows], tensor.shape.index(BATCH))
        else:
            is_positions = tensor.derive == "positions"
            parts = (
                tuple(_derived(tensor, {label: n}) for n in lengths)
                if is_positions
                else next(columns)
            )
            spare = _pad_value(tensor, parts[0]).expand(1, spare_cells, *parts[0].shape[2:])
            joined = torch.cat([*parts, spare], dim=1)[0]
        batch.append(joined.to(rows[0][0].device, getattr(torch, tensor.dtype)))
    return tuple(batch)


def scaled(annotation: Annotation, row: Batch, factor: float) -> Batch:
    """With its floating inputs that much nearer to 0, where their ranges allow."""

    def may_shrink(x: Input) -> bool:
        is_free = not isinstance(x.range, tuple) or x.range[0] <= 0 <= float(x.range[1])
        return x.derive is None and BATCH in x.shape and is_free

    pairs = zip(row_inputs(annotation), row, strict=True)
    return tuple(v * factor if v.is_floating_point() and may_shrink(x) else v for x, v in pairs)


def _cells_in_common(annotation: Annotation, before: Batch, row: Batch) -> int:
    counts = []
    for tensor, first, second in zip(row_inputs(annotation), before, row, strict=True):
        if any(map(is_length, tensor.shape)):
            cells = min(first.shape[1], second.shape[1])
            same = (first[0, :cells] == second[0, :cells]).reshape(cells, -1).all(1)
            counts.append(int(same.cumprod(0).sum()))
        elif not torch.equal(first, second):
            return 0
    return min(counts)


def _shape(tensor: Input, sizes: Mapping[str, int]) -> list[int]:
    return [axis if isinstance(axis, int) else {**sizes, BATCH: 1}[axis] for axis in tensor.shape]


def _derived(tensor: Input, sizes: Mapping[str, int]) -> Tensor:
    dtype = getattr(torch, tensor.dtype)
    if tensor.derive == "lengths":
        return torch.tensor([sizes[str(tensor.of)]], dtype=dtype)
    along = [-1 if is_length(axis) else 1 for axis in tensor.shape]
    shape = _shape(tensor, sizes)
    return torch.arange(shape[along.index(-1)]).to(dtype).view(along).expand(shape)


def _draw(
    tensor: Input, sizes: Mapping[str, int], example: Tensor | None, generator: torch.Generator
) -> Tensor:
    shape, dtype = _shape(tensor, sizes), getattr(torch, tensor.dtype)
    if tensor.derive in MASKS:
        return torch.full(shape, MASKS[tensor.derive][0], dtype=dtype)
    has_range = isinstance(tensor.range, tuple)
    if example is None and tensor.default is not None and not (has_range and BATCH in tensor.shape):
        return torch.full(shape, tensor.default, dtype=dtype)
    if example is not None and BATCH not in tensor.shape:
        # Only rows that agree on such an input share a batch.
        return _resampled(example, shape, torch.Generator().manual_seed(0))
    if isinstance(tensor.range, tuple):
        low, end = tensor.range
        high = sizes[end] - 1 if isinstance(end, str) else end
        if dtype.is_floating_point:
            return (low + (high - low) * torch.rand(shape, generator=generator)).to(dtype)
        return torch.randint(int(low), int(high) + 1, shape, generator=generator).to(dtype)
    if example is None:
        return torch.randn(shape, generator=generator).to(dtype)
    drawn = _resampled(example.unsqueeze(tensor.shape.index(BATCH)), shape, generator, tensor.shape)
    if not dtype.is_floating_point:
        return drawn
    if not drawn.any():
        # Zeros would look just like padding.
        return torch.randn(shape, generator=generator).to(dtype)
    # Rows must differ for a mix-up to show. Scaling down keeps signs and bounds as they were.
    return drawn * (1 - torch.rand(shape, generator=generator) / 2).to(dtype)


def _resampled(
    example: Tensor, shape: Sequence[int], generator: torch.Generator, axes: Sequence[object] = ()
) -> Tensor:
    """Cells of the example, drawn at random along each length and each axis of another size."""
    for axis, size in enumerate(shape):
        if size != example.shape[axis] or (axes and is_length(str(axes[axis]))):
            places = torch.randint(example.shape[axis], (size,), generator=generator)
            example = example.index_select(axis, places)
    return example


def _pad_value(tensor: Input, like: Tensor) -> Tensor:
    pad = like.new_tensor(MASKS[tensor.derive][1] if tensor.derive in MASKS else tensor.pad or 0)
    return pad.view([a if isinstance(a, int) else 1 for a in tensor.shape]) if pad.dim() else pad


def _pad_and_join(tensor: Input, parts: Sequence[Tensor]) -> Tensor:
    shape = [max(sizes) for sizes in zip(*(part.shape for part in parts), strict=True)]
    padded = [_pad_value(tensor, parts[0]).expand(shape).clone() for _ in parts]
    for part, cells in zip(parts, padded, strict=True):
        cells[tuple(slice(size) for size in part.shape)] = part
    return torch.cat(padded, dim=tensor.shape.index(BATCH)).contiguous()
