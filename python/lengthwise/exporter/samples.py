"""Seeded inputs that fit an annotation, alone and padded as the server pads them."""

from collections.abc import Mapping, Sequence

import torch

from lengthwise.exporter.annotation import BATCH, Annotation, Input

# One tensor per input of the module, in order. A row is a batch of one.
Batch = tuple[torch.Tensor, ...]


def random_rows(annotation: Annotation, lengths: Sequence[int], device: str) -> list[Batch]:
    """One row per length, cut to each label's maximum. The same call gives the same rows."""
    generator = torch.Generator().manual_seed(sum(lengths))
    rows = []
    for length in lengths:
        sizes = {label: min(length, limits.max) for label, limits in annotation.lengths.items()}
        tensors = (_random_tensor(tensor, sizes, generator) for tensor in annotation.inputs)
        rows.append(tuple(tensor.to(device) for tensor in tensors))
    return rows


def collate(annotation: Annotation, rows: Sequence[Batch]) -> Batch:
    """Joins rows, padding the short ones at the end: [1, 2] and [1, 5] -> [2, 5]."""
    columns = zip(annotation.inputs, zip(*rows, strict=True), strict=True)
    return tuple(_pad_and_join(tensor, parts) for tensor, parts in columns)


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
