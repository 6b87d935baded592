"""What callers pass as an item. PyTorch is used only if the caller has already imported it."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lengthwise.results import ModelInfo

WIRE_TYPES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    **{f"float{bits}": f"FP{bits}" for bits in (16, 32, 64)},
    **{f"{sign}int{n}": f"{sign.upper()}INT{n}" for sign in ("", "u") for n in (8, 16, 32, 64)},
}
DTYPES = {wire: dtype for dtype, wire in WIRE_TYPES.items()}
_BFLOAT16_NAN = 0x7FC0
_NATIVE = {name: np.dtype(name).newbyteorder("<") for name in WIRE_TYPES if name != "bfloat16"}


class ArrayReader:
    """Reads the items of one model that are not text."""

    def __init__(self, model: ModelInfo) -> None:
        self.dtypes = {tensor.name: tensor.dtype for tensor in model.inputs}
        self._name = model.name
        self._required = [tensor.name for tensor in model.inputs if not tensor.optional]

    def read(self, item: Any) -> tuple[dict[str, NDArray[Any]], bool]:
        """Arrays of the inputs' types, and whether any was a PyTorch tensor. Raises ValueError."""
        if not isinstance(item, Mapping):
            if len(self._required) != 1:
                needed = ", ".join(self._required)
                raise ValueError(f"model '{self._name}' needs {needed}: pass a dict of them")
            item = {self._required[0]: item}
        values, has_tensors = {}, False
        for name, value in flattened(item):
            if is_tensor(value):
                has_tensors, value = True, from_tensor(name, value)
            values[name] = value
        return self.cast(values), has_tensors

    def cast(self, values: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
        try:
            return {name: _cast(name, value, self.dtypes[name]) for name, value in values.items()}
        except KeyError as unknown:
            known = ", ".join(self.dtypes)
            raise ValueError(f"model '{self._name}' has no input {unknown}, only {known}") from None


def texts_of(item: Any) -> Mapping[str, Any] | None:
    """The BYTES inputs that `item` stands for, if it is text."""
    if isinstance(item, tuple) and item and all(isinstance(part, str) for part in item):
        if len(item) != 2:
            # Otherwise the last of itertools.batched's tuples could pass for a pair.
            raise ValueError(
                f"a tuple of texts is a pair, and this has {len(item)}. Pass a batch as a list."
            )
        return {"text": item[0], "text_pair": item[1]}
    if isinstance(item, list) and item and isinstance(item[0], tuple) and texts_of(item[0]):
        return dict(zip(("text", "text_pair"), map(list, zip(*item, strict=True)), strict=True))
    texts = item if isinstance(item, Mapping) else {"text": item}
    first = texts.get("text")
    if isinstance(first, np.ndarray):
        first = list(first.flat[:1])
    if isinstance(first, list | tuple) and first:
        first = first[0]
    return texts if isinstance(first, str) else None


def listed(texts: Any) -> tuple[list[Any], bool]:
    """The elements of one of `texts_of`'s inputs, and whether they have a batch axis."""
    texts = texts.tolist() if isinstance(texts, np.ndarray) else texts
    return (list(texts), True) if isinstance(texts, list | tuple) else ([texts], False)


def flattened(item: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in item.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def from_tensor(name: str, tensor: Any) -> NDArray[Any]:
    """It shares the tensor's memory if it can."""
    if tensor.dtype == sys.modules["torch"].bfloat16:
        tensor = tensor.float()
    try:
        array: NDArray[Any] = tensor.numpy(force=tensor.requires_grad or not tensor.is_cpu)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"input '{name}' must be a plain, dense tensor: {error}") from None
    return array


def as_tensor(array: NDArray[Any], datatype: str) -> Any:
    torch = sys.modules["torch"]
    tensor = torch.from_numpy(array)
    return tensor.to(torch.bfloat16) if datatype == "BF16" else tensor


def from_bfloat16(bits: NDArray[Any]) -> NDArray[Any]:
    """NumPy lacks the type. It is the upper half of a float32."""
    return np.asarray(bits.astype(np.uint32) << 16).view(np.float32)


def _cast(name: str, value: Any, dtype: str) -> NDArray[Any]:
    """Floats may be rounded, but an integer input takes only values that it holds exactly."""
    try:
        given = np.asarray(value)
    except ValueError:
        raise ValueError(
            f"input '{name}' has rows of different lengths. Pass them to map() as items."
        ) from None
    if dtype != "bfloat16" and given.dtype == _NATIVE[dtype]:
        return given
    if given.dtype.kind not in "biuf" and given.dtype.name != "bfloat16":
        hint = " Pass text as the item itself." if given.dtype.kind in "US" else ""
        raise ValueError(f"input '{name}' must hold numbers, got {type(value).__name__}.{hint}")
    if dtype == "bfloat16":
        bits = given.astype(np.float32).view(np.uint32).astype(np.uint64)
        nearest = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        return np.where(np.isnan(given), _BFLOAT16_NAN, nearest).astype("<u2")
    with np.errstate(invalid="ignore"):
        result = given.astype(np.dtype(dtype).newbyteorder("<"), copy=False)
    if result.dtype.kind != "f" and (changed := result != given).any():
        raise ValueError(f"input '{name}' is {dtype}, which cannot hold {given[changed].flat[0]}")
    return result
