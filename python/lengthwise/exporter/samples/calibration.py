"""The user's realistic items, checked and made into rows."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lengthwise.exporter.annotation import Annotation, Input, wire_name
from lengthwise.exporter.errors import ExportError, explained
from lengthwise.exporter.samples.items import example_sizes_of, flattened
from lengthwise.exporter.samples.rows import Batch, Example, random_rows, row_inputs, row_of

# Fewer say nothing about a loss of a few in a hundred, and more would only take longer.
FEWEST, MOST = 8, 1024
_DRAWN = 128


def read_lines(path: Path) -> list[str]:
    """Those that are not blank."""
    with explained(f"cannot read {path}", "Check the path, and save the file as UTF-8."):
        return [line for line in path.read_text(encoding="utf-8-sig").split("\n") if line.strip()]


def parse_items(lines: Sequence[str]) -> list[Any]:
    items = []
    for number, line in enumerate(lines, 1):
        with explained(f"sample {number} is not JSON", "Write one item on each line."):
            items.append(json.loads(line))
    return items


def require_count(count: int) -> None:
    if not FEWEST <= count <= MOST:
        got = count if count < FEWEST else "more"
        raise ExportError(f"int8 takes from {FEWEST} to {MOST} samples, got {got}.")


def rows_of(annotation: Annotation, items: Sequence[Any]) -> list[Batch]:
    """Each item is as a caller would send it: its inputs by name, without the batch axis."""
    require_count(len(items))
    rows = []
    for number, item in enumerate(items, 1):
        try:
            rows.append(row_of(annotation, _checked(annotation, item)))
        except ExportError as error:
            raise ExportError(f"sample {number}: {error}") from None
    return rows


def rows_like(annotation: Annotation, example: Example) -> list[Batch]:
    """For want of real items: rows of the example's size, drawn from its values."""
    return random_rows(annotation, [{}] * _DRAWN, "cpu", example)


def _checked(annotation: Annotation, item: Any) -> dict[str, Tensor]:
    if not isinstance(item, Mapping):
        raise ExportError(f"it must be a dict of inputs by name, got {type(item).__name__}")
    given = flattened(item, [tensor.name for tensor in annotation.inputs])
    sent = [tensor for tensor in row_inputs(annotation) if tensor.derive is None]
    values = {}
    for tensor in sent:
        if (value := given.get(wire_name(tensor), given.get(tensor.name))) is not None:
            values[tensor.name] = _tensor(tensor, value)
        elif tensor.default is None:
            raise ExportError(f"it lacks '{wire_name(tensor)}'")
    sizes = example_sizes_of(sent, values)
    for label, limits in annotation.lengths.items():
        if not limits.shortest <= sizes[label] <= limits.max:
            raise ExportError(
                f"{label} must be from {limits.shortest} to {limits.max}, got {sizes[label]}"
            )
        if sizes[label] % (limits.multiple_of or 1):
            raise ExportError(f"{label} must be a multiple of {limits.multiple_of}")
    for tensor in sent:
        if tensor.name in values:
            _require_range(tensor, values[tensor.name], sizes)
    return {x.name: values[x.name].to(getattr(torch, x.dtype)) for x in sent if x.name in values}


def _tensor(tensor: Input, value: Any) -> Tensor:
    problem = f"'{wire_name(tensor)}' is not a tensor"
    with explained(problem, "Give numbers, in lists of equal lengths."):
        return torch.as_tensor(value).detach().cpu()


def _require_range(tensor: Input, values: Tensor, sizes: Mapping[str, int]) -> None:
    if isinstance(tensor.range, tuple):
        low, end = tensor.range
        high = sizes[end] - 1 if isinstance(end, str) else end
        if ((values.double() < low) | (values.double() > high)).any():
            raise ExportError(f"the values of '{wire_name(tensor)}' must be from {low} to {high}")
