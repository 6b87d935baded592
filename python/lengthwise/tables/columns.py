"""Arrow's columns, to and from what a model takes and gives."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def cells_of(column: Any) -> Sequence[Any]:
    """Python's values, except that a list of numbers is an array over the column's own memory."""
    if isinstance(column, pa.ChunkedArray):
        return [cell for chunk in column.chunks for cell in cells_of(chunk)]
    element = getattr(column.type, "value_type", pa.null())
    is_numbers = pa.types.is_integer(element) or pa.types.is_floating(element)
    if is_numbers and not pa.types.is_dictionary(column.type) and not column.flatten().null_count:
        return list(column.to_numpy(zero_copy_only=False))
    return list(column.to_pylist())


def tensor_type(dtype: Any, rank: int) -> Any:
    """Lists that may have any length, which every engine takes. Few take float16."""
    kind = pa.from_numpy_dtype(np.float32 if np.dtype(dtype) == np.float16 else dtype)
    for _ in range(rank):
        kind = pa.list_(kind)
    return kind


def tensor_column(cells: Sequence[NDArray[Any] | None], dtype: Any, rank: int) -> Any:
    """Of the type that `tensor_type` gives. None is null."""
    arrays = [cell for cell in cells if cell is not None]
    flat = np.concatenate([array.ravel() for array in arrays]) if arrays else np.zeros(0, dtype)
    column = pa.array(flat).cast(tensor_type(dtype, 0))
    shapes = np.array([array.shape for array in arrays], np.int64).reshape(len(arrays), rank)
    for axis in reversed(range(rank)):
        sizes = np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1))
        column = pa.ListArray.from_arrays(
            pa.array(np.append(0, sizes.cumsum()), pa.int32()), column
        )
    if len(arrays) == len(cells):
        return column
    is_null = np.array([cell is None for cell in cells])
    return column.take(pa.array(np.cumsum(~is_null) - 1, mask=is_null))


def json_column(cells: Sequence[Any]) -> Any:
    return pa.array(
        [None if cell is None else json.dumps(cell, ensure_ascii=False) for cell in cells],
        pa.string(),
    )
