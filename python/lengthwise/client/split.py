"""A request that is too large for one message, as parts, and their replies as one."""

import bisect
import itertools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lengthwise.results import ModelInfo

# The most that a text's tag and size take.
_FRAME_BYTES = 6


class Rows:
    """The rows of a request, of which any run makes a request of its own.

    Attributes:
        bare: The request without its contents. Its parameters go into each part.
    """

    def __init__(self, request: Any, batched: Sequence[bool], count: int) -> None:
        self._batched = batched
        self.bare = type(request)()
        self.bare.CopyFrom(request)
        del self.bare.raw_input_contents[:]
        for tensor in self.bare.inputs:
            tensor.ClearField("contents")
        # Each read of a field of bytes copies it.
        self._contents: list[Any] = [*request.raw_input_contents] or [
            [*x.contents.bytes_contents] for x in request.inputs
        ]
        sizes = np.zeros(count, int)
        for whole in itertools.compress(self._contents, batched):
            is_raw = isinstance(whole, bytes)
            sizes += len(whole) // count if is_raw else [len(x) + _FRAME_BYTES for x in whole]
        self._starts: list[int] = [0, *np.maximum(sizes, 1).cumsum().tolist()]

    @classmethod
    def of(cls, request: Any, model: ModelInfo) -> Self | None:
        """None if it has only one, or a fault that the server should name."""
        batched = [_has_batch_axis(tensor, model) for tensor in request.inputs]
        counts = {tensor.shape[0] for tensor in itertools.compress(request.inputs, batched)}
        return cls(request, batched, min(counts)) if len(counts) == 1 and min(counts) > 1 else None

    def __len__(self) -> int:
        return len(self._starts) - 1

    def bytes_of(self, rows: range) -> int:
        return self._starts[rows.stop] - self._starts[rows.start]

    def within(self, first: int, most_bytes: int) -> range:
        """As many from `first` on as take so many bytes, and at least one."""
        end = bisect.bisect_right(self._starts, self._starts[first] + most_bytes) - 1
        return range(first, max(end, first + 1))

    def part(self, rows: range) -> Any:
        part = type(self.bare)()
        part.CopyFrom(self.bare)
        for tensor, whole, batched in zip(part.inputs, self._contents, self._batched, strict=True):
            own = whole
            if batched:
                step = len(whole) // len(self)
                own, tensor.shape[0] = whole[rows.start * step : rows.stop * step], len(rows)
            if tensor.datatype == "BYTES":
                tensor.contents.bytes_contents.extend(own)
            else:
                part.raw_input_contents.append(own)
        return part


def joined(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Along the first axis. As the server does, it pads shorter ones with zeros."""
    if len(arrays) == 1:
        return arrays[0]
    sizes = np.max([array.shape[1:] for array in arrays], axis=0).astype(int)

    def padded(array: NDArray[Any]) -> NDArray[Any]:
        return np.pad(array, [(0, 0), *((0, gap) for gap in (sizes - array.shape[1:]).tolist())])

    return np.concatenate([padded(array) for array in arrays])


def _has_batch_axis(tensor: Any, model: ModelInfo) -> bool:
    if not tensor.shape or tensor.datatype == "BYTES":
        return bool(tensor.shape)
    shape = model.properties.get(f"input.{tensor.name}.shape", "")
    rank = next(len(known.shape) for known in model.inputs if known.name == tensor.name)
    return shape.startswith("(b") and (".." in shape or len(tensor.shape) >= rank)
