"""Each stated limit refuses quickly, and is logged and counted. Idle callers shut nobody out."""

import contextlib
import email.utils
import os
import queue
import socket
import threading
import time

import grpc
import numpy as np
import pytest
import torch
from http_calls import as_bytes, call, connect, exchange, read_reply
from serving import PATIENCE, Served, as_message, fails_with, run_program, wait_until, write_model
from toy_models import SUMS, sums
from tritonclient.grpc import service_pb2, service_pb2_grpc

MIB = 1 << 20
ONE = {"x": np.ones((1, 3), "f4")}
SERVICE = "/inference.GRPCInferenceService"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("doors") / "m", sums, SUMS)


@pytest.fixture
def server(folder):
    with Served(folder, "--memory-budget", "96MiB", "--max-message-bytes", "8MiB") as served:
        yield served


def reached(server, limit):
    server.wait_for_log(f"at the limit on {limit}")
    return server.metrics().sum("lengthwise_limit_reached_total", limit=limit)


def with_contents(**contents):
    message = service_pb2.ModelInferRequest(model_name="m")
    message.inputs.add(name="x", datatype="FP32", shape=[1], contents=contents)
    return message.SerializeToString()


@pytest.mark.parametrize(
    ("method", "message", "zipped", "limit"),
    [
        ("ServerReady", lambda: bytes(200 * MIB), True, "message_bytes"),
        ("ModelInfer", lambda: bytes(200 * MIB), True, "message_bytes"),
        ("ModelInfer", lambda: bytes(9 * MIB), False, "message_bytes"),
        ("ModelInfer", lambda: with_contents(int64_contents=[0] * 7 * MIB), False, "message_bytes"),
        ("ModelInfer", lambda: b"\xa0\x06\x00" * 2 * MIB, False, "message_bytes"),
        ("ModelInfer", lambda: with_contents(bytes_contents=[b""] * 3 * MIB), False, "items"),
        (
            "ModelInfer",
            lambda: as_message("m", {"x": np.ones((65537, 1), "f4")}).SerializeToString(),
            False,
            "items",
        ),
    ],
)
def test_grpc_refuses_what_would_outgrow_the_budget(server, method, message, zipped, limit):
    before = server.memory_bytes()
    server.forget_peak_memory()
    with fails_with("RESOURCE_EXHAUSTED"):
        compression = grpc.Compression.Gzip if zipped else None
        server.channel.unary_unary(f"{SERVICE}/{method}")(message(), compression=compression)
    assert server.memory_bytes("VmHWM") - before < 32 * MIB
    assert reached(server, limit) == 1


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_grpc_takes_compressed_messages(server, compression):
    message = as_message("m", {"x": np.ones((1000, 3), "f4")})
    reply = server.stub.ModelInfer(message, compression=compression)
    assert reply == server.stub.ModelInfer(message)
    with fails_with("NOT_FOUND"):
        asked = service_pb2.ModelMetadataRequest(name="n" * 1000)
        server.stub.ModelMetadata(asked, compression=compression)


def test_idle_grpc_connections_give_way(server):
    host, port = server.address.split(":")
    with contextlib.ExitStack() as stack:
        for _ in range(300):
            stack.enter_context(socket.create_connection((host, int(port))))
        assert server.infer("m", ONE)
        assert reached(server, "connections") >= 300 - 256


def test_idle_streams_give_way(server):
    def open_one():
        inbox = queue.SimpleQueue()
        inbox.put(as_message("m", ONE))
        stream = server.stub.ModelStreamInfer(iter(inbox.get, None))
        assert not next(stream).error_message
        return inbox, stream

    streams = [open_one() for _ in range(513)]
    try:
        with fails_with("UNAVAILABLE", "an idle one was closed"):
            next(streams[0][1])
        assert reached(server, "streams") == 1
    finally:
        for inbox, _ in streams:
            inbox.put(None)


def slow_relay(address):
    """Passes replies on at 4 MB a second."""
    door = socket.create_server(("127.0.0.1", 0))

    def pump(source, sink, rate):
        with contextlib.suppress(OSError):
            while data := source.recv(16384):
                sink.sendall(data)
                time.sleep(len(data) / rate)

    def join():
        with door, door.accept()[0] as near, socket.create_connection(address.split(":")) as far:
            threading.Thread(target=pump, args=(near, far, 1e12), daemon=True).start()
            pump(far, near, 4e6)
            time.sleep(1)

    threading.Thread(target=join, daemon=True).start()
    return f"127.0.0.1:{door.getsockname()[1]}"


def widened(x):
    return x[:, :, None].expand(-1, -1, 500_000)


def test_sigterm_waits_until_a_slow_reader_has_its_reply(tmp_path):
    annotation = """
        inputs: [{name: x, dtype: float32, shape: [b, l_t]}]
        outputs: [{name: y, dtype: float32, shape: [b, l_t, 500000]}]
        lengths: {l_t: {max: 3}}
        batching: {max_rows: 1}
    """
    with Served(write_model(tmp_path / "m", widened, annotation)) as server:
        unlimited = [("grpc.max_receive_message_length", -1)]
        with grpc.insecure_channel(slow_relay(server.address), unlimited) as channel:
            stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
            reply = stub.ModelInfer.future(as_message("m", ONE))
            wait_until(lambda: server.count("requests_total", "m", code="OK"))
            assert server.stop() == 0
            assert len(reply.result(PATIENCE).raw_output_contents[0]) == 6_000_000


def test_threads_do_not_multiply_with_models(tmp_path):
    def threads_with(count):
        for number in range(count):
            write_model(tmp_path / str(count) / f"m{number}", sums, SUMS)
        with Served(tmp_path / str(count), env={"LENGTHWISE_THREADS": "16"}) as server:
            for number in range(count):
                server.infer(f"m{number}", ONE)
            return server.threads()

    # A model that has just been busy still has its watchdog, and gRPC's own threads come and go.
    assert threads_with(5) < threads_with(1) + 16


def hungry(x):
    return (x[:, :, None] * torch.ones(50_000)).cos().sum(2)


def test_default_batches_fit_the_memory_there_is(tmp_path):
    """A row takes 100 MB, so the usual 64 of them would not fit."""
    annotation = """
        inputs: [{name: x, dtype: float32, shape: [b, l_t]}]
        outputs: [{name: y, dtype: float32, shape: [b, l_t]}]
        lengths: {l_t: {max: 256}}
        batching: {grouper: fifo}
    """
    folder = write_model(tmp_path / "m", hungry, annotation)
    (tmp_path / "lines").write_text(f'{{"x": {[1] * 256}}}\n' * 24)
    done = run_program("run", folder, tmp_path / "lines", "--check", "off", memory_mib=1024)
    assert (done.returncode, done.stdout.count('"y"')) == (0, 24)
    with Served(folder, "--check", "off") as server:
        limit = server.count("batch_limit_elements", "m")
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    assert 256 <= limit <= memory / 2 / 400_000


def test_run_refuses_a_line_of_too_many_values_within_its_memory(folder, tmp_path):
    (tmp_path / "lines").write_text('{"x": [0' + ",0" * 30_000_000 + ']}\n{"x": [1]}\n')
    done = run_program("run", folder, tmp_path / "lines", memory_mib=700)
    first, second = done.stdout.splitlines()
    assert ("at most 10000000 values" in first, "error" in second) == (True, False)


INFER = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [2]}]}


def test_http_takes_what_its_specification_allows(server):
    reply = exchange(server, b"\r\n" + as_bytes("http://test/v2/models/m/infer", INFER))
    assert reply.status == 200
    assert (
        abs(email.utils.parsedate_to_datetime(reply.headers["Date"]).timestamp() - time.time()) < 60
    )
    for _ in range(20):
        with connect(server) as connection:
            connection.sendall(as_bytes("/v2/models/m/infer", INFER))
            connection.shutdown(socket.SHUT_WR)
            assert read_reply(connection).body == reply.body


def test_malformed_json_gets_its_position(server):
    assert (
        "line 2, column 5" in call(server, "/v2/models/m/infer", b'{"a":\n [1,,]}').json()["error"]
    )
