"""Items to messages, and messages to replies."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lengthwise import items
from lengthwise.client.split import joined
from lengthwise.results import ModelInfo, Reply, TensorInfo


def read_info(response: Any) -> ModelInfo:
    def tensors(role: str, entries: Any) -> tuple[TensorInfo, ...]:
        return tuple(
            TensorInfo(
                name=entry.name,
                dtype=items.DTYPES.get(entry.datatype, entry.datatype),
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
    if (texts := items.texts_of(item)) is not None:
        for name, text in texts.items():
            _write_text(request, name, text)
        return False
    reader = items.ArrayReader(model)
    arrays, has_tensors = reader.read(item)
    for name, array in arrays.items():
        datatype = items.WIRE_TYPES[reader.dtypes[name]]
        request.inputs.add(name=name, datatype=datatype, shape=array.shape)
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
        outputs[entry.name] = items.as_tensor(array, entry.datatype) if as_tensors else array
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
    return 2 if datatype == "BF16" else np.dtype(items.DTYPES[datatype]).itemsize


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
    dtype = items.DTYPES[entry.datatype]
    if dtype == "bfloat16":
        array = items.from_bfloat16(np.frombuffer(raw, "<u2"))
    else:
        array = np.frombuffer(raw, np.dtype(dtype).newbyteorder("<")).astype(dtype)
    return array.reshape(tuple(entry.shape))


def _write_text(request: Any, name: str, value: Any) -> None:
    texts, is_batch = items.listed(value)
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
