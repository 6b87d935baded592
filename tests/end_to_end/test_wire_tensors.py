"""The forms in which a caller may send tensors, and the refusal of all others."""

import numpy as np
import pytest
import torch
from serving import Served, as_message, assert_close, fails_with, write_model
from torch import Tensor
from toy_models import SUMS, assert_sums, floats, noise, sums
from tritonclient.grpc import service_pb2

# Each type's name in model.yaml and on the wire, and its list in typed contents.
TYPES = {
    "bool": ("BOOL", "bool_contents"),
    "uint8": ("UINT8", "uint_contents"),
    "uint16": ("UINT16", "uint_contents"),
    "uint32": ("UINT32", "uint_contents"),
    "uint64": ("UINT64", "uint64_contents"),
    "int8": ("INT8", "int_contents"),
    "int16": ("INT16", "int_contents"),
    "int32": ("INT32", "int_contents"),
    "int64": ("INT64", "int64_contents"),
    "float16": ("FP16", None),
    "bfloat16": ("BF16", None),
    "float32": ("FP32", "fp32_contents"),
    "float64": ("FP64", "fp64_contents"),
}

TOKENS = """
inputs:
  - {name: ids, dtype: int64, shape: [b, l_tok], range: [0, 99]}
  - {name: segments, dtype: int64, shape: [b, l_tok], range: [0, 1], default: 1}
  - {name: gain, dtype: float32, shape: [b], default: 2}
  - {name: positions, dtype: int64, shape: [b, l_tok], derive: positions}
outputs:
  - {name: y, dtype: float32, shape: [b, l_tok]}
lengths:
  l_tok: {min: 2, max: 8}
batching: {max_request_rows: 3}
"""


def echo(x: Tensor) -> Tensor:
    return x.clone()


def tokens(ids: Tensor, segments: Tensor, gain: Tensor, positions: Tensor) -> Tensor:
    return gain[:, None] * ids + 1000 * segments + 10000 * positions


def extremes(dtype: str) -> np.ndarray:
    if dtype == "bool":
        return np.array([True, False, True])
    if dtype == "bfloat16":
        return torch.tensor([-3e38, 1.5, 3e38]).bfloat16().view(torch.int16).numpy()
    limits = np.finfo(dtype) if "float" in dtype else np.iinfo(dtype)
    return np.array([limits.min, 1, limits.max], dtype)


def typed(dtype: str, values, contents: str | None = None) -> service_pb2.ModelInferRequest:
    message = service_pb2.ModelInferRequest(model_name=dtype)
    tensor = message.inputs.add(name="x", datatype=TYPES[dtype][0], shape=[len(values)])
    getattr(tensor.contents, contents or TYPES[dtype][1]).extend(values)
    return message


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    write_model(root / "sums", sums, SUMS)
    write_model(root / "tokens", tokens, TOKENS)
    for dtype in TYPES:
        annotation = f"""
            inputs: [{{name: x, dtype: {dtype}, shape: [b, l_t], range: any}}]
            outputs: [{{name: y, dtype: {dtype}, shape: [b, l_t]}}]
            lengths: {{l_t: {{max: 8}}}}
        """
        write_model(root / dtype, echo, annotation)
    with Served(root) as server:
        yield server


@pytest.mark.parametrize("dtype", TYPES)
def test_raw_tensors_of_every_type_come_back_bit_for_bit(server, dtype):
    message = as_message(dtype, {"x": extremes(dtype)})
    message.inputs[0].datatype = TYPES[dtype][0]
    reply = server.stub.ModelInfer(message)
    assert (reply.outputs[0].datatype, reply.outputs[0].shape) == (TYPES[dtype][0], [3])
    assert reply.raw_output_contents == [extremes(dtype).tobytes()]


@pytest.mark.parametrize("dtype", [dtype for dtype, (_, contents) in TYPES.items() if contents])
def test_typed_tensors_are_answered_raw(server, dtype):
    reply = server.stub.ModelInfer(typed(dtype, extremes(dtype).tolist()))
    assert reply.raw_output_contents == [extremes(dtype).tobytes()]


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (typed("int8", [128]), "128 does not fit INT8"),
        (typed("uint16", [65536]), "65536 does not fit UINT16"),
        (typed("int64", [1], "int_contents"), "not the one for INT64"),
        (typed("float16", [1], "fp32_contents"), "only in raw_input_contents"),
    ],
)
def test_typed_contents_must_fit_their_type(server, message, reason):
    with fails_with("INVALID_ARGUMENT", "'x'", reason):
        server.stub.ModelInfer(message)


def test_a_raw_bool_is_zero_or_one(server):
    message = as_message("bool", {"x": np.array([True])})
    message.raw_input_contents[0] = b"\x02"
    with fails_with("INVALID_ARGUMENT", "from 0 to 1, got 2"):
        server.stub.ModelInfer(message)


@pytest.mark.parametrize("shape", [(5,), (1, 5), (3, 5), (1,), (1, 1), (64, 32)])
def test_the_reply_has_a_batch_axis_if_the_request_has(server, shape):
    assert_sums(server.infer("sums", {"x": noise(*shape)}), noise(*shape))


def test_a_tokenizers_padding_is_stripped_and_put_back(server):
    x = floats([1, 2, 3, 77], [77, 77, 4, 5], [77, 6, 77, 77], [7, 8, 9, 10])
    mask = np.array([[1, 1, 1, 0], [0, 0, 1, 1], [0, 1, 0, 0], [1, 1, 1, 1]])
    real = server.count("elements_total", "sums", kind="real")
    outputs = server.infer("sums", {"x": x, "mask": mask})
    assert outputs["sums"].tolist() == [[1, 3, 6, 0], [0, 0, 4, 9], [0, 6, 0, 0], [7, 15, 24, 34]]
    assert outputs["mean"].tolist() == [2, 4.5, 6, 8.5]
    assert server.count("elements_total", "sums", kind="real") == real + 10


def test_a_tokenizer_may_pad_past_the_longest_length(server):
    outputs = server.infer("sums", {"x": noise(40), "mask": (np.arange(40) < 30).astype(np.int64)})
    assert_close(outputs["sums"], np.pad(noise(40)[:30].cumsum(), (0, 10)))


@pytest.mark.parametrize(
    ("mask", "reason"),
    [([1, 0, 1], "one run of ones"), ([1, 2, 0], "only 0 and 1"), ([0, 0, 0], "at least 1, got 0")],
)
def test_a_mask_must_be_one_run_of_ones(server, mask, reason):
    with fails_with("INVALID_ARGUMENT", "row 1", reason):
        server.infer("sums", {"x": noise(2, 3), "mask": np.array([[1, 1, 1], mask])})


def test_defaults_fill_the_inputs_that_are_left_out(server):
    ids = np.array([3, 4])
    assert server.infer("tokens", {"ids": ids})["y"].tolist() == [1006, 11008]
    everything = {"ids": ids, "segments": np.array([0, 1]), "gain": floats(5)}
    assert server.infer("tokens", everything)["y"].tolist() == [15, 11020]


@pytest.mark.parametrize("gain", [floats(1, 3), floats([1], [3])])
def test_one_value_for_each_row_may_be_a_column(server, gain):
    outputs = server.infer("tokens", {"ids": np.array([[1, 2], [3, 4]]), "gain": gain})
    assert outputs["y"].tolist() == [[1001, 11002], [1009, 11012]]


def ones(*shape: int) -> np.ndarray:
    return np.ones(shape, np.int64)


@pytest.mark.parametrize(
    ("tensors", "fragments"),
    [
        ({}, ["'ids'", "is missing", "INT64", "(b, l_tok)"]),
        ({"idz": ones(2)}, ["'idz'", "did you mean 'ids'"]),
        ({"ids": ones(2).astype(np.int32)}, ["'ids'", "INT64", "got INT32"]),
        ({"ids": np.array([b"text"], object)}, ["'ids'", "BYTES"]),
        ({"ids": ones(1, 2, 2)}, ["'ids'", "(b, l_tok)", "[1, 2, 2]"]),
        ({"ids": np.array([1, 100])}, ["'ids'", "from 0 to 99", "got 100"]),
        ({"ids": np.array([-1, 1])}, ["'ids'", "from 0 to 99", "got -1"]),
        ({"ids": ones(9)}, ["'ids'", "at most 8", "got 9"]),
        ({"ids": ones(1)}, ["'ids'", "at least 2", "got 1"]),
        ({"ids": ones(0)}, ["'ids'", "at least 2", "got 0"]),
        ({"ids": ones(1, 0)}, ["'ids'", "at least 2", "got 0"]),
        ({"ids": ones(2, 0)}, ["'ids'", "at least 2", "got 0"]),
        ({"ids": ones(0, 5)}, ["at least one row", "got 0"]),
        ({"ids": ones(3), "segments": ones(4)}, ["'segments'", "l_tok", "3", "4"]),
        ({"ids": ones(2, 3), "segments": ones(1, 3)}, ["'segments'", "1 row", "2"]),
        ({"ids": ones(1, 3), "segments": ones(3)}, ["'segments'", "[3]"]),
        ({"ids": ones(3), "positions": ones(3)}, ["'positions'", "leave it out"]),
    ],
)
def test_a_bad_request_is_told_the_tensor_what_is_allowed_and_what_came(server, tensors, fragments):
    batches = server.count("batches_total", "tokens")
    with fails_with("INVALID_ARGUMENT", *fragments):
        server.infer("tokens", tensors)
    assert server.count("batches_total", "tokens") == batches


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda m: m.raw_input_contents.__setitem__(0, b"\0" * 11), "takes 12 bytes, got 11"),
        (lambda m: m.raw_input_contents.pop(), "takes 12 bytes, got 0"),
        (lambda m: m.raw_input_contents.append(b""), "one entry for each"),
        (lambda m: m.inputs[0].contents.fp32_contents.append(1), "use one form"),
        (lambda m: m.inputs[0].shape.__setitem__(0, -3), "no negative size"),
        (lambda m: setattr(m.inputs[0], "datatype", "FP33"), "FP33"),
        (lambda m: m.MergeFrom(as_message("sums", {"x": noise(3)})), "sent twice"),
        (lambda m: setattr(m.parameters["priority"], "string_param", "high"), "priority"),
        (lambda m: setattr(m.parameters["timeout"], "string_param", "1s"), "timeout"),
    ],
)
def test_a_malformed_message_is_refused(server, spoil, reason):
    message = as_message("sums", {"x": noise(3)})
    spoil(message)
    with fails_with("INVALID_ARGUMENT", reason):
        server.stub.ModelInfer(message)


def test_an_unknown_parameter_is_refused_by_name(server):
    assert_sums(server.infer("sums", {"x": noise(3)}, sequence_id=7), noise(3))
    with fails_with("INVALID_ARGUMENT", "the parameter 'trace' is not offered"):
        server.infer("sums", {"x": noise(3)}, parameters={"trace": "abc"})
