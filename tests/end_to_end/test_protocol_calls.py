"""Every call of the protocol, through unchanged tritonclient."""

import asyncio
import queue
import shutil

import grpc
import pytest
import tritonclient.grpc as triton
import tritonclient.grpc.aio as triton_aio
from google.protobuf import wrappers_pb2
from grpc_health.v1 import health_pb2, health_pb2_grpc
from serving import (
    PATIENCE,
    Served,
    as_inputs,
    as_message,
    as_tensors,
    fails_with,
    in_batches_of,
    wait_until,
    write_model,
)
from torch import Tensor
from toy_models import POISON, SUMS, Gate, assert_sums, floats, noise, sums
from tritonclient.grpc import model_config_pb2, service_pb2

SCALAR = """
inputs: [{name: x, dtype: float32, shape: [b]}]
outputs: [{name: y, dtype: float32, shape: [b]}]
"""


def double(x: Tensor) -> Tensor:
    return 2 * x


def tenfold(x: Tensor) -> Tensor:
    return 10 * x


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    write_model(root / "sums", sums, SUMS + "batching: {max_request_rows: 5}")
    write_model(root / "fours", sums, SUMS + in_batches_of(4))
    write_model(root / "scale" / "2", double, SCALAR)
    write_model(root / "scale" / "10", tenfold, SCALAR)
    shutil.copytree(root / "fours", root / "counted")
    return root


@pytest.fixture(scope="module")
def gate(models):
    return Gate(models / "gated")


@pytest.fixture(scope="module")
def server(models, gate):
    with Served(models, "--sharing", "overlap") as server:
        yield server


@pytest.fixture
def replies(server):
    """Opens the client's stream. Gives a function that takes its next (result, error)."""
    arrived = queue.Queue()
    server.client.start_stream(lambda result, error: arrived.put((result, error)))
    yield lambda: arrived.get(timeout=PATIENCE)
    server.client.stop_stream()


def test_is_live_and_ready(server):
    assert server.client.is_server_live()
    assert server.client.is_server_ready()
    assert server.client.is_model_ready("sums")
    assert not server.client.is_model_ready("absent")
    assert not server.client.is_model_ready("sums", "2")


@pytest.mark.parametrize("name", ["", "liveness", "readiness", "inference.GRPCInferenceService"])
def test_answers_standard_health_checks(server, name):
    reply = health_pb2_grpc.HealthStub(server.channel).Check(
        health_pb2.HealthCheckRequest(service=name)
    )
    assert reply.status == reply.SERVING


def test_server_metadata_lists_extensions(server):
    metadata = server.client.get_server_metadata()
    assert metadata.name == "lengthwise"
    assert {"model_configuration", "statistics"} <= set(metadata.extensions)


def test_model_metadata_has_a_batch_axis(server):
    metadata = server.client.get_model_metadata("sums")
    tensors = [(t.name, t.datatype, t.shape) for t in [*metadata.inputs, *metadata.outputs]]
    assert (metadata.name, metadata.versions) == ("sums", ["1"])
    assert tensors == [
        ("x", "FP32", [-1, -1]),
        ("mask", "INT64", [-1, -1]),
        ("sums", "FP32", [-1, -1]),
        ("mean", "FP32", [-1]),
    ]


def test_model_config_has_none_and_marks_the_mask_optional(server):
    config = server.client.get_model_config("sums").config
    assert config.max_batch_size == 5
    assert config.HasField("dynamic_batching")
    assert [(i.name, i.data_type, i.dims, i.optional) for i in config.input] == [
        ("x", model_config_pb2.TYPE_FP32, [-1], False),
        ("mask", model_config_pb2.TYPE_INT64, [-1], True),
    ]
    expected = {"length.l_t": "1..32", "input.x.shape": "(b, l_t)", "mixing": "padded"}
    assert expected.items() <= server.properties("sums").items()


def test_reply_names_the_request_and_the_model(server):
    reply = server.client.infer("sums", as_inputs({"x": noise(3)}), request_id="7").get_response()
    assert (reply.id, reply.model_name, reply.model_version) == ("7", "sums", "1")


def test_the_highest_version_is_the_default(server):
    assert server.client.get_model_metadata("scale").versions == ["2", "10"]
    assert server.infer("scale", {"x": floats(1)})["y"] == [10]
    assert server.infer("scale", {"x": floats(1)}, model_version="2")["y"] == [2]
    assert server.count("requests_total", "scale", version="2", code="OK") == 1


def test_unknown_models_and_versions_are_not_found(server):
    with fails_with("NOT_FOUND", "did you mean 'sums'"):
        server.infer("summs", {"x": noise(3)})
    with fails_with("NOT_FOUND", "it has 2, 10"):
        server.infer("scale", {"x": floats(1)}, model_version="3")
    client = server.client
    for call in (client.get_model_metadata, client.get_model_config):
        with fails_with("NOT_FOUND"):
            call("absent")
    with fails_with("NOT_FOUND"):
        client.get_inference_statistics("absent")


def test_sends_only_the_chosen_outputs_in_the_order_asked(server):
    def names(*asked):
        outputs = [triton.InferRequestedOutput(name) for name in asked]
        return list(server.infer("sums", {"x": noise(3)}, outputs=outputs))

    assert names("mean") == ["mean"]
    assert names("mean", "sums") == ["mean", "sums"]
    with fails_with("INVALID_ARGUMENT", "did you mean 'mean'"):
        names("maen")
    with fails_with("INVALID_ARGUMENT", "twice"):
        names("mean", "mean")


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_takes_compressed_requests(server, algorithm):
    x = floats(*[1] * 32)
    assert_sums(server.infer("sums", {"x": x}, compression_algorithm=algorithm), x)


def test_statistics_count_requests_rows_and_batches(server):
    server.infer_all("counted", [{"x": noise(3, 5)}, {"x": noise(2)}])
    with fails_with("INVALID_ARGUMENT"):
        server.infer("counted", {"x": noise(33)})
    (statistics,) = server.client.get_inference_statistics("counted").model_stats
    times = statistics.inference_stats
    assert (statistics.inference_count, statistics.execution_count) == (4, 1)
    assert (times.success.count, times.fail.count, times.queue.count) == (2, 1, 2)
    assert times.compute_infer.ns > 0
    assert len(server.client.get_inference_statistics().model_stats) == 6


def test_repository_index_lists_every_version(server):
    index = server.client.get_model_repository_index().models
    assert [(m.version, m.state) for m in index if m.name == "scale"] == [
        ("2", "READY"),
        ("10", "READY"),
    ]


def test_reflection_lists_the_services_and_describes_health(server):
    reflect = server.channel.stream_stream(
        "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
        response_deserializer=wrappers_pb2.BytesValue.FromString,
    )
    list_services = b"\x3a\x00"  # Field 7, an empty string.
    (reply,) = reflect(iter([list_services]), timeout=PATIENCE)
    assert b"inference.GRPCInferenceService" in reply.SerializeToString()
    symbol = b"grpc.health.v1.Health"
    describe = b"\x22" + bytes([len(symbol)]) + symbol  # Field 4.
    (reply,) = reflect(iter([describe]), timeout=PATIENCE)
    assert b"SERVICE_UNKNOWN" in reply.SerializeToString()


def test_what_is_not_offered_is_unimplemented(server):
    client = server.client
    for call in (
        lambda: client.load_model("sums"),
        lambda: client.unload_model("sums"),
        client.get_system_shared_memory_status,
        client.get_cuda_shared_memory_status,
        client.get_trace_settings,
        client.get_log_settings,
    ):
        with fails_with("UNIMPLEMENTED"):
            call()
    shared = triton.InferInput("x", [3], "FP32").set_shared_memory("region", 12)
    with fails_with("UNIMPLEMENTED", "shared_memory_region"):
        client.infer("sums", [shared])


def test_asyncio_calls_and_streams(server):
    rows = [noise(length) for length in (2, 9, 4, 30)]

    async def requests():
        for x in rows:
            yield {"model_name": "fours", "inputs": as_inputs({"x": x})}

    async def call():
        async with triton_aio.InferenceServerClient(server.address) as client:
            calls = [client.infer("fours", as_inputs({"x": x})) for x in rows]
            single = await asyncio.gather(*calls)
            return single + [result async for result, _ in client.stream_infer(requests())]

    results = asyncio.run(asyncio.wait_for(call(), PATIENCE))
    for x, result in zip(2 * rows, results, strict=True):
        assert_sums(as_tensors(result), x)


def test_a_stream_shares_batches_with_other_callers(server, replies):
    other = server.send("fours", {"x": noise(20)})
    for length in (3, 1, 8):
        server.client.async_stream_infer("fours", as_inputs({"x": noise(length)}))
    for length in (3, 1, 8):
        assert_sums(as_tensors(replies()[0]), noise(length))
    assert_sums(other.result(), noise(20))


def test_a_stream_answers_in_order_though_a_later_request_finishes_first(server, gate, replies):
    answered = server.count("requests_total", "sums", code="OK")
    with gate.closed(server):
        for model in ("gated", "sums"):
            server.client.async_stream_infer(model, as_inputs({"x": noise(3)}), request_id=model)
        wait_until(lambda: server.count("requests_total", "sums", code="OK") > answered)
    assert [replies()[0].get_response().id for _ in range(2)] == ["gated", "sums"]


def test_a_failed_request_leaves_its_stream_open(server, replies):
    for x in (noise(33), floats(POISON), noise(3)):
        server.client.async_stream_infer("sums", as_inputs({"x": x}))
    assert "at most 32" in str(replies()[1])
    assert "poison" in str(replies()[1])
    assert_sums(as_tensors(replies()[0]), noise(3))


def test_a_header_makes_a_failed_request_end_its_stream(server):
    messages = [as_message("sums", {"x": noise(length)}) for length in (3, 33, 3)]
    stream = server.stub.ModelStreamInfer(iter(messages), metadata=[("triton_grpc_error", "true")])
    assert not next(stream).error_message
    with fails_with("INVALID_ARGUMENT", "at most 32"):
        next(stream)


def test_a_stream_answers_more_requests_than_it_holds_at_once(server):
    messages = [as_message("scale", {"x": floats(i)}) for i in range(2500)]
    replies = server.stub.ModelStreamInfer(iter(messages), timeout=PATIENCE)
    answers = [reply.infer_response.raw_output_contents[0] for reply in replies]
    assert answers == [floats(10 * i).tobytes() for i in range(2500)]


def test_cancelling_a_stream_frees_its_places_in_the_queue(server, gate):
    with gate.closed(server):
        stream = server.stub.ModelStreamInfer(iter([as_message("gated", {"x": noise(3)})] * 3))
        server.wait_for_queue("gated", 3)
        stream.cancel()
        server.wait_for_queue("gated", 0)


def test_bytes_that_are_no_message_cost_only_their_call(server):
    infer = server.channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
    with pytest.raises(grpc.RpcError):
        infer(b"\xff" * 9, timeout=PATIENCE)
    assert server.stub.ServerLive(service_pb2.ServerLiveRequest()).live
