"""Arrays to messages and back. PyTorch is used only if the caller has already imported it."""

import json
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lengthwise.client.results import ModelInfo, Reply, TensorInfo
from lengthwise.client.split import joined

_WIRE_TYPES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    **{f"float{bits}": f"FP{bits}" for bits in (16, 32, 64)},
    **{f"{sign}int{n}": f"{sign.upper()}INT{n}" for sign in ("", "u") for n in (8, 16, 32, 64)},
}
_DTYPES = {wire: dtype for dtype, wire in _WIRE_TYPES.items()}
_BFLOAT16_NAN = 0x7FC0


def read_info(response: Any) -> ModelInfo:
    def tensors(role: str, entries: Any) -> tuple[TensorInfo, ...]:
        return tuple(
            TensorInfo(
                name=entry.name,
                dtype=_DTYPES.get(entry.datatype, entry.datatype),
                shape=tuple(entry.shape),
                optional=response.properties.get(f"{role}.{entry.name}.optional") == "true",
            )
            for entry in entries
        )

    return ModelInfo(
        name=response.name,
        versions=tuple(response.versions),
        inputs=tensors("input", response.inputs),
        outputs=tensors("output", response.outputs),
        properties=dict(response.properties),
    )


def write_inputs(request: Any, item: Any, model: ModelInfo) -> bool:
    """Casts each value to the model's type. Returns whether any was a PyTorch tensor."""
    if (texts := _texts(item)) is not None:
        for name, text in texts.items():
            _write_text(request, name, text)
        return False
    dtypes = {tensor.name: tensor.dtype for tensor in model.inputs}
    has_tensors = False
    for name, value in _flattened(
        item if isinstance(item, Mapping) else {_sole_input(model): item}
    ):
        if name not in dtypes:
            raise ValueError(
                f"model '{model.name}' has no input '{name}', only {', '.join(dtypes)}"
            )
        if _is_tensor(value):
            has_tensors, value = True, value.detach().cpu()
            value = (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy()
        array = _cast(name, value, dtypes[name])
        request.inputs.add(name=name, datatype=_WIRE_TYPES[dtypes[name]], shape=array.shape)
        request.raw_input_contents.append(array.tobytes())
    return has_tensors


def read_reply(responses: Sequence[Any], as_tensors: bool) -> Reply:
    """From the responses to each part of a request."""
    outputs, shapes = {}, {}
    for index, entry in enumerate(responses[0].outputs):
        if entry.datatype == "BYTES":
            each = [
                json.loads(x)
                for part in responses
                for x in _elements(part.raw_output_contents[index])
            ]
            outputs[entry.name] = each if entry.shape else each[0]
            continue
        array: Any = joined([_read_output(response, index) for response in responses])
        if len(responses) > 1 or "shapes" in entry.parameters:
            own = [shape for part in responses for shape in _shapes(part.outputs[index])]
            if any(shape != array.shape[array.ndim - len(shape) :] for shape in own):
                shapes[entry.name] = own
        if as_tensors:
            torch = sys.modules["torch"]
            array = torch.from_numpy(array).to(getattr(torch, _DTYPES[entry.datatype]))
        outputs[entry.name] = array
    truncated = any(map(is_truncated, responses))
    return Reply(outputs, version=responses[0].model_version, truncated=truncated, shapes=shapes)


def content_bytes(request: Any) -> int:
    """Its size, less names and parameters. protobuf would encode it to tell, up to 2 GiB."""
    if request.inputs[0].datatype == "BYTES":
        return sum(
            sum(map(len, x.contents.bytes_contents)) + 4 * x.shape[0]
            for x in request.inputs
            if x.shape
        )
    return sum(math.prod(x.shape) * _element_bytes(x.datatype) for x in request.inputs)


def _element_bytes(datatype: str) -> int:
    return 2 if datatype == "BF16" else np.dtype(_DTYPES[datatype]).itemsize


def is_truncated(response: Any) -> bool:
    return "truncated" in response.parameters and response.parameters["truncated"].bool_param


def model_of(response: Any) -> tuple[str, ...]:
    """It differs between responses from different weights, if the requests asked for that."""
    fingerprint = response.parameters.get("fingerprint")
    return response.model_name, response.model_version, getattr(fingerprint, "string_param", "")


def write_parameter(request: Any, name: str, value: Any) -> None:
    parameter = request.parameters[name]
    if isinstance(value, bool | np.bool_):
        parameter.bool_param = bool(value)
    elif isinstance(value, int | np.integer):
        parameter.int64_param = int(value)
    else:
        parameter.string_param = value if isinstance(value, str) else json.dumps(value)


def _elements(raw: bytes) -> Iterator[bytes]:
    """Each follows its size."""
    end = 0
    while end < len(raw):
        start = end + 4
        end = start + int.from_bytes(raw[end:start], "little")
        yield raw[start:end]


def _shapes(entry: Any) -> list[tuple[int, ...]]:
    """Of each row."""
    if "shapes" in entry.parameters:
        return [tuple(shape) for shape in json.loads(entry.parameters["shapes"].string_param)]
    return [tuple(entry.shape[1:])] * int(entry.shape[0])


def _read_output(response: Any, index: int) -> NDArray[Any]:
    entry, raw = response.outputs[index], response.raw_output_contents[index]
    dtype = _DTYPES[entry.datatype]
    if dtype == "bfloat16":
        # NumPy lacks the type. It is the upper half of a float32.
        array = (np.frombuffer(raw, "<u2").astype(np.uint32) << 16).view(np.float32)
    else:
        array = np.frombuffer(raw, np.dtype(dtype).newbyteorder("<")).astype(dtype)
    return array.reshape(tuple(entry.shape))


def _texts(item: Any) -> Mapping[str, Any] | None:
    """The BYTES inputs that `item` stands for, if it is text."""
    if isinstance(item, tuple) and item and all(isinstance(part, str) for part in item):
        if len(item) != 2:
            # Otherwise the last of itertools.batched's tuples could pass for a pair.
            raise ValueError(
                f"a tuple of texts is a pair, and this has {len(item)}. Pass a batch as a list."
            )
        return {"text": item[0], "text_pair": item[1]}
    if isinstance(item, list) and item and isinstance(item[0], tuple) and _texts(item[0]):
        return dict(zip(("text", "text_pair"), map(list, zip(*item, strict=True)), strict=True))
    texts = item if isinstance(item, Mapping) else {"text": item}
    first = texts.get("text")
    if isinstance(first, np.ndarray):
        first = list(first.flat[:1])
    if isinstance(first, list | tuple) and first:
        first = first[0]
    return texts if isinstance(first, str) else None


def _write_text(request: Any, name: str, value: Any) -> None:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    is_batch = isinstance(value, list | tuple)
    texts = list(value) if is_batch else [value]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError(f"input '{name}' must be a string or a list of them, as text is")
    try:
        encoded = [text.encode() for text in texts]
    except UnicodeEncodeError as error:
        raise ValueError(
            f"input '{name}' has half of a surrogate pair at {error.start}. Remove it."
        ) from None
    tensor = request.inputs.add(name=name, datatype="BYTES", shape=[len(texts)] * is_batch)
    tensor.contents.bytes_contents.extend(encoded)


def _sole_input(model: ModelInfo) -> str:
    required = [tensor.name for tensor in model.inputs if not tensor.optional]
    if len(required) != 1:
        raise ValueError(f"model '{model.name}' needs {', '.join(required)}: pass a dict of them")
    return required[0]


def _flattened(item: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in item.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _cast(name: str, value: Any, dtype: str) -> NDArray[Any]:
    """Floats may be rounded, but an integer input takes only values that it holds exactly."""
    try:
        given = np.asarray(value)
    except ValueError:
        raise ValueError(
            f"input '{name}' has rows of different lengths. Pass them to map() as items."
        ) from None
    if given.dtype.kind not in "biuf" and given.dtype.name != "bfloat16":
        hint = " Pass text as the item itself." if given.dtype.kind in "US" else ""
        raise ValueError(f"input '{name}' must hold numbers, got {type(value).__name__}.{hint}")
    if dtype == "bfloat16":
        bits = given.astype(np.float32).view(np.uint32).astype(np.uint64)
        nearest = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        return np.where(np.isnan(given), _BFLOAT16_NAN, nearest).astype("<u2")
    with np.errstate(invalid="ignore"):
        cast = given.astype(np.dtype(dtype).newbyteorder("<"), copy=False)
    if cast.dtype.kind != "f" and cast is not given and (changed := cast != given).any():
        raise ValueError(f"input '{name}' is {dtype}, which cannot hold {given[changed].flat[0]}")
    return cast
