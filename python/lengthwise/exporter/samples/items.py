"""Items as a user writes them: inputs by name, without the batch axis."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from lengthwise.exporter.annotation import BATCH, Input
from lengthwise.exporter.errors import ExportError


def flattened(example: Mapping[str, Any], names: Sequence[str], prefix: str = "") -> dict[str, Any]:
    """A list is one tensor, unless `names` has inputs for its parts."""
    flat: dict[str, Any] = {}
    for key, value in example.items():
        name = f"{prefix}{key}"
        if isinstance(value, list | tuple) and any(n.startswith(f"{name}.") for n in names):
            value = {str(place): part for place, part in enumerate(value)}
        flat |= flattened(value, names, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return flat


def example_sizes_of(inputs: Sequence[Input], items: Mapping[str, Tensor]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for tensor in (tensor for tensor in inputs if tensor.name in items and tensor.derive is None):
        axes, actual = [axis for axis in tensor.shape if axis != BATCH], items[tensor.name].shape
        pairs = list(zip(axes, actual, strict=False))
        wanted = [sizes.setdefault(a, size) if isinstance(a, str) else a for a, size in pairs]
        if len(axes) != len(actual) or wanted != list(actual) or 0 in actual:
            known = [f"{axis}={sizes[axis]}" if axis in sizes else axis for axis in axes]
            raise ExportError(
                f"the example of '{tensor.name}' must be one item of shape "
                f"{format_shape(known if len(axes) == len(actual) else axes)}, with no batch axis "
                f"and not empty, got {format_shape(actual)}"
            )
    for tensor in inputs:
        labels = (*tensor.shape, *(tensor.range if isinstance(tensor.range, tuple) else ()))
        if unknown := [a for a in labels if isinstance(a, str) and a not in (BATCH, *sizes)]:
            raise ExportError(
                f"input '{tensor.name}' has the axis {unknown[0]}, which no input that callers "
                "send has. Use the label of such an input."
            )
    return sizes


def format_shape(axes: Sequence[object]) -> str:
    return f"({', '.join(map(str, axes))})"
