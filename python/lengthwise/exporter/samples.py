"""Seeded inputs that fit an annotation, alone and batched as the server batches them."""

from collections.abc import Mapping, Sequence

import torch

from lengthwise.exporter.annotation import BATCH, Annotation, Input

# One tensor per input of the module, in order. A row is a padded batch of one whatever the layout,
# and lacks the positions and offsets, which `collate` adds.
Batch = tuple[torch.Tensor, ...]


def row_inputs(annotation: Annotation) -> list[Input]:
    """The inputs that a row holds."""
    return [tensor for tensor in annotation.inputs if tensor.derive not in ("positions", "offsets")]


def random_rows(annotation: Annotation, lengths: Sequence[int], device: str) -> list[Batch]:
    """One row per length, cut to each label's maximum. The same call gives the same rows."""
    generator = torch.Generator().manual_seed(sum(lengths))
    rows = []
    for length in lengths:
        sizes = {label: min(length, limits.max) for label, limits in annotation.lengths.items()}
        tensors = (_random_tensor(tensor, sizes, generator) for tensor in row_inputs(annotation))
        rows.append(tuple(tensor.to(device) for tensor in tensors))
    return rows


def collate(annotation: Annotation, rows: Sequence[Batch]) -> Batch:
    """Joins rows: [1, 2] and [1, 5] -> [2, 5], padded at the end, or [7] if packed."""
    if annotation.layout == "packed":
        return pack(annotation, rows)
    columns = zip(annotation.inputs, zip(*rows, strict=True), strict=True)
    return tuple(_pad_and_join(tensor, parts) for tensor, parts in columns)


def pack(
    annotation: Annotation, rows: Sequence[Batch], spare_rows: int = 0, spare_cells: int = 0
) -> Batch:
    """Joins rows of one length axis end to end, then fills up as the server does for CUDA graphs.

    Spare rows repeat the last offset. Spare cells hold the pad value, mask 0 and position 0.
    """
    lengths = [row[0].shape[1] for row in rows]
    columns = iter(zip(*rows, strict=True))
    batch = []
    for tensor in annotation.inputs:
        if tensor.derive == "offsets":
            joined = torch.tensor([0, *lengths, *[0] * spare_rows]).cumsum(0)
        else:
            is_positions = tensor.derive == "positions"
            parts = [torch.arange(n)[None] for n in lengths] if is_positions else next(columns)
            spare = parts[0].new_full((1, spare_cells, *parts[0].shape[2:]), tensor.pad or 0)
            joined = torch.cat([*parts, spare], dim=1)[0]
        batch.append(joined.to(rows[0][0].device, getattr(torch, tensor.dtype)))
    return tuple(batch)


def _random_tensor(
    tensor: Input, lengths: Mapping[str, int], generator: torch.Generator
) -> torch.Tensor:
    sizes = {BATCH: 1, **lengths}
    shape = [axis if isinstance(axis, int) else sizes[axis] for axis in tensor.shape]
    dtype = getattr(torch, tensor.dtype)
    if tensor.derive == "mask":
        return torch.ones(shape, dtype=dtype)
    if tensor.range is None:
        return torch.randn(shape, generator=generator).to(dtype)
    lowest, highest = tensor.range
    return torch.randint(lowest, highest + 1, shape, generator=generator, dtype=dtype)


def _pad_and_join(tensor: Input, parts: Sequence[torch.Tensor]) -> torch.Tensor:
    shape = [max(sizes) for sizes in zip(*(part.shape for part in parts), strict=True)]
    padded = [part.new_full(shape, tensor.pad or 0) for part in parts]
    for part, cells in zip(parts, padded, strict=True):
        cells[tuple(slice(size) for size in part.shape)] = part
    return torch.cat(padded, dim=tensor.shape.index(BATCH))
