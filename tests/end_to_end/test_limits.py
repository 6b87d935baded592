"""Large messages are served, and those past a limit are refused within a cap on memory."""

import resource

import grpc
import numpy as np
import pytest
from serving import PATIENCE, Served, as_message, fails_with, wait_until, write_model
from torch import Tensor
from toy_models import SUMS, Gate, assert_sums, noise, sums

MIB = 2**20


def first_cells(x: Tensor, mask: Tensor) -> Tensor:
    return x[:, 0, 0]


def spread(x: Tensor) -> Tensor:
    return x[:, :, None].expand(-1, -1, 768)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    write_model(root / "sums", sums, SUMS)
    large_requests = """
        inputs:
          - {name: x, dtype: float32, shape: [b, l_t, 1024]}
          - {name: mask, dtype: bool, shape: [b, l_t], derive: mask}
        outputs: [{name: y, dtype: float32, shape: [b]}]
        lengths: {l_t: {max: 160}}
        batching: {max_request_rows: 8, max_rows: 8}
    """
    write_model(root / "large_requests", first_cells, large_requests)
    large_replies = """
        inputs: [{name: x, dtype: float32, shape: [b, l_t]}]
        outputs: [{name: y, dtype: float32, shape: [b, l_t, 768]}]
        lengths: {l_t: {max: 2048}}
        batching: {max_request_rows: 1, max_rows: 1}
    """
    write_model(root / "large_replies", spread, large_replies)
    return root


@pytest.fixture(scope="module")
def gate(models):
    return Gate(models / "gated")


@pytest.fixture(scope="module")
def server(models, gate):
    with Served(models) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (1536 * MIB, 1536 * MIB))
        yield server
        assert_sums(server.infer("sums", {"x": noise(3)}), noise(3))


def test_the_largest_legal_request_fits_even_when_padded(server):
    x = noise(8, 320, 1024)
    mask = np.tile(np.arange(320) < 160, (8, 1))
    assert (server.infer("large_requests", {"x": x, "mask": mask})["y"] == x[:, 0, 0]).all()


def test_a_reply_may_be_over_grpcs_default_limit(server):
    assert (server.infer("large_replies", {"x": noise(2048)})["y"] == noise(2048)[:, None]).all()


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_message_past_the_limit_is_refused(server, compression):
    with fails_with("RESOURCE_EXHAUSTED"):
        server.infer(
            "sums", {"x": np.zeros(8 * MIB, np.float32)}, compression_algorithm=compression
        )


def test_the_message_limit_can_be_set(models):
    with Served(models / "sums", "--max-message-bytes", "1KiB") as server:
        assert_sums(server.infer("sums", {"x": noise(32)}), noise(32))
        with fails_with("RESOURCE_EXHAUSTED"):
            server.infer("sums", {"x": noise(8, 32)})


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ([1] * 17, "the limit is 16"),
        ([1] * 1_000_000, "the limit is 16"),
        ([2**32, 2**32], "at most 2147483648 elements"),
        ([2**62, 4], "at most 2147483648 elements"),
        ([0, 2**62], "at most 2147483648 elements"),
        ([1, 2**31], "takes 8589934592 bytes, got 0"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_shape_past_the_limits_is_refused_without_allocating(server, shape, words):
    message = as_message("sums", {"x": noise(0)})
    message.inputs[0].shape[:] = shape
    with fails_with("INVALID_ARGUMENT", words):
        server.stub.ModelInfer(message, timeout=PATIENCE)


def test_countless_empty_rows_are_refused_without_allocating(server):
    message = as_message("sums", {"x": noise(0)})
    message.inputs[0].shape[:] = [2**31, 0]
    with fails_with("RESOURCE_EXHAUSTED", "at most 65536 items"):
        server.stub.ModelInfer(message, timeout=PATIENCE)


def test_a_flood_of_tensors_is_refused(server):
    message = as_message("sums", {f"x{i}": noise(0) for i in range(3)})
    flood = message.SerializeToString() * 100_000  # Joining messages joins their lists.
    with fails_with("RESOURCE_EXHAUSTED", "at most 65536 items"):
        server.channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")(flood)


def test_a_huge_name_gets_a_short_message(server):
    with pytest.raises(grpc.RpcError) as caught:
        server.stub.ModelInfer(as_message("sums", {"é" * MIB: noise(1)}))
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert len(caught.value.details()) < 500


def test_padding_is_bounded(server):
    with fails_with("INVALID_ARGUMENT", "padded to at most 64, got 65"):
        server.infer("sums", {"x": noise(65), "mask": (np.arange(65) < 3).astype(np.int64)})


def test_a_stream_that_owes_many_bytes_stops_reading(server, gate):
    message = as_message("gated", {"x": noise(3)})
    message.parameters["content_type"].string_param = "x" * 8 * MIB
    with gate.closed(server):
        stream = server.stub.ModelStreamInfer(iter([message] * 12), timeout=PATIENCE)
        wait_until(lambda: server.count("queue_requests", "gated") >= 8)
        # A whole call on the same connection gives the stream time to overfill, if it would.
        with fails_with("RESOURCE_EXHAUSTED"):
            server.stub.ModelInfer(as_message("sums", {"x": np.zeros(8 * MIB, np.float32)}))
        assert server.count("queue_requests", "gated") == 8
    assert [reply.error_message for reply in stream] == [""] * 12
