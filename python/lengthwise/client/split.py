"""A request with more rows than its model takes at once, as parts, and their replies as one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lengthwise.client.results import ModelInfo


def parts_of(request: Any, model: ModelInfo) -> list[Any]:
    """Just `request` if it is within the limit, or has a fault that the server should name."""
    batched = [_has_batch_axis(tensor, model) for tensor in request.inputs]
    counts = {tensor.shape[0] for tensor, b in zip(request.inputs, batched, strict=True) if b}
    if len(counts) != 1:
        return [request]
    limit = "max_request_rows" if request.raw_input_contents else "max_request_texts"
    [rows] = counts
    most = int(model.properties.get(limit, rows))
    if rows <= most:
        return [request]
    bare = type(request)()
    bare.CopyFrom(request)
    del bare.raw_input_contents[:]
    for tensor in bare.inputs:
        tensor.ClearField("contents")
    # Each read of a field of bytes copies it.
    contents = [*request.raw_input_contents] or [
        [*x.contents.bytes_contents] for x in request.inputs
    ]
    spans = [range(first, min(first + most, rows)) for first in range(0, rows, most)]
    return [_part(bare, contents, batched, span) for span in spans]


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


def _part(bare: Any, contents: Sequence[Any], batched: Sequence[bool], rows: range) -> Any:
    part = type(bare)()
    part.CopyFrom(bare)
    for tensor, whole, is_batched in zip(part.inputs, contents, batched, strict=True):
        own = whole
        if is_batched:
            step = len(whole) // tensor.shape[0]
            own, tensor.shape[0] = whole[rows.start * step : rows.stop * step], len(rows)
        if tensor.datatype == "BYTES":
            tensor.contents.bytes_contents.extend(own)
        else:
            part.raw_input_contents.append(own)
    return part
