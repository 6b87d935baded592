"""Starting, stopping, and connections."""

import os
import re
import signal
import socket
import subprocess
import time

import grpc
import pytest
import tritonclient.grpc as triton
from grpc_health.v1 import health_pb2, health_pb2_grpc
from serving import (
    PATIENCE,
    Served,
    as_message,
    fails_with,
    in_batches_of,
    run_program,
    wait_until,
    write_model,
)
from toy_models import HOLD, SUMS, Gate, NeverLoads, assert_sums, floats, noise, sums

from harness.paths import program

ANY_PORTS = ("--grpc", "127.0.0.1:0", "--metrics", "127.0.0.1:0")


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "gated")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("models") / "sums", sums, SUMS)


def is_serving(channel, name: str) -> bool:
    reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=name))
    return reply.status == reply.SERVING


def watch_health(channel):
    request = health_pb2.HealthCheckRequest()
    return health_pb2_grpc.HealthStub(channel).Watch(request, timeout=PATIENCE)


def test_sigterm_finishes_accepted_calls_and_exits_0(tmp_path, gate):
    write_model(tmp_path / "held", sums, SUMS + in_batches_of(8))
    with Served(tmp_path, "--sharing", "overlap") as server:
        watch = watch_health(server.channel)
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
        with gate.closed(server) as running:
            calls = [server.send(model, {"x": noise(3)}) for model in ("gated", "held")]
            server.wait_for_queue("gated", 1)
            server.wait_for_queue("held", 1)
            server.process.terminate()
            assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
            assert_sums(calls[1].result(), noise(3))
            with fails_with("UNAVAILABLE", "stopping"):
                server.infer("gated", {"x": noise(3)})
            assert is_serving(server.channel, "liveness")
        running.result()
        assert_sums(calls[0].result(), noise(3))
        assert server.process.wait(PATIENCE) == 0


def test_the_drain_delay_serves_on_while_not_ready(folder):
    with Served(folder, "--drain-delay", "1h") as server:
        server.process.terminate()
        server.wait_for_log("stopping$")
        assert not server.client.is_server_ready()
        assert not is_serving(server.channel, "readiness")
        assert_sums(server.infer("sums", {"x": noise(3)}), noise(3))
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(PATIENCE) == 128 + signal.SIGINT


def test_a_stuck_model_cannot_hold_up_a_shutdown(tmp_path, gate):
    with Served(tmp_path, "--shutdown-timeout", "1s") as server:
        running = server.send("gated", {"x": floats(HOLD)})
        gate.wait()
        assert server.stop() == 1
        with fails_with("UNAVAILABLE"):
            running.result()
    assert "giving up" in server.log()


def test_a_stuck_batch_fails_health_answers_the_queue_and_exits_1(tmp_path, gate):
    with Served(tmp_path, "--stuck-after", "1s") as server:
        watch = watch_health(server.channel)
        next(watch)
        server.send("gated", {"x": floats(HOLD)})
        gate.wait()
        with fails_with("UNAVAILABLE"):
            server.infer("gated", {"x": noise(3)})
        assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
        assert server.process.wait(PATIENCE) == 1
    assert "a batch has run for over 1 s" in server.log()


def test_while_a_model_loads_the_server_is_live_but_not_ready(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    write_model(tmp_path / "slow" / "1", sums, SUMS)
    write_model(tmp_path / "slow" / "2", NeverLoads(str(tmp_path / "pipe")), SUMS)
    command = [program("lengthwise"), "serve", tmp_path / "slow", *ANY_PORTS]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            listening = (re.search(r"gRPC on (\S+)", line) for line in process.stderr)
            address = next(filter(None, listening))[1]
            with (
                triton.InferenceServerClient(address) as client,
                grpc.insecure_channel(address) as channel,
            ):
                wait_until(lambda: client.is_model_ready("slow"))
                assert (client.is_server_live(), client.is_server_ready()) == (True, False)
                assert (is_serving(channel, "liveness"), is_serving(channel, "")) == (True, False)
                states = [model.state for model in client.get_model_repository_index().models]
                assert states == ["READY", "LOADING"]
                assert client.get_model_metadata("slow").versions == ["1"]
                with fails_with("UNAVAILABLE", "is loading"):
                    client.infer("slow", [], model_version="2")
            process.terminate()
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()


def test_a_model_that_fails_to_load_ends_the_process_with_the_reason(tmp_path):
    write_model(tmp_path / "good", sums, SUMS)
    (write_model(tmp_path / "hollow", sums, SUMS) / "model.pt").write_text("nothing")
    finished = run_program("serve", tmp_path, *ANY_PORTS)
    assert finished.returncode == 1
    assert re.search(r"'hollow'.*model\.pt is neither", finished.stderr.splitlines()[-1])


@pytest.mark.parametrize("listener", ["--grpc", "--metrics", "--health"])
def test_a_port_that_is_taken_stops_the_start(folder, listener):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as first:
        address = f"127.0.0.1:{first.getsockname()[1]}"
        finished = run_program("serve", folder, *ANY_PORTS, listener, address)
    assert finished.returncode == 1
    assert address in finished.stderr.splitlines()[-1]


def test_an_aged_connection_is_replaced_without_failing_its_calls(tmp_path, gate):
    with Served(tmp_path, "--max-connection-age", "300ms") as server:
        states = []
        with gate.closed(server):
            server.channel.subscribe(states.append)
            call = server.stub.ModelInfer.future(as_message("gated", {"x": noise(3)}))
            server.wait_for_queue("gated", 1)
            wait_until(
                lambda: states[-1:] == [grpc.ChannelConnectivity.IDLE] and len(states) > 1,
            )
            server.channel.unsubscribe(states.append)
        assert call.result(PATIENCE).outputs[0].shape == [3]
        assert_sums(server.infer("gated", {"x": noise(3)}), noise(3))


def test_frequent_keepalives_do_not_cost_a_client_its_connection(folder):
    options = [("grpc.keepalive_time_ms", 50), ("grpc.http2.max_pings_without_data", 0)]
    with Served(folder) as server, grpc.insecure_channel(server.address, options) as channel:
        watch = watch_health(channel)
        next(watch)
        time.sleep(1)  # Long enough for many more pings than gRPC's default of two strikes.
        assert not watch.done()


def test_workers_divide_the_threads(folder):
    with Served(folder, "--threads", "5", "--workers", "2") as server:
        assert "cpu with 2 x 2 threads" in server.log()
        rows = [noise(length) for length in range(1, 33)]
        for x, outputs in zip(
            rows, server.infer_all("sums", [{"x": x} for x in rows]), strict=True
        ):
            assert_sums(outputs, x)
