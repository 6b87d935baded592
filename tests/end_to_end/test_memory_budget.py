"""No caller can make the server hold more than its memory budget."""

import resource
import threading

import grpc
import pytest
from serving import PATIENCE, Served, as_message, run_program, wait_until
from toy_models import noise
from tritonclient.grpc import service_pb2_grpc

from soaking.memory import MIB, frozen_caller, send_burst, write_large_replies, write_large_requests

BUDGET = 256 * MIB


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    write_large_requests(root / "large_requests")
    write_large_replies(root / "large_replies")
    return root


@pytest.fixture
def server(models):
    """Checks afterwards that it kept to its budget, gave all of it back, and stopped cleanly."""
    with Served(models, env={"LENGTHWISE_MEMORY_BUDGET": str(BUDGET)}) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (1024 * MIB, 1024 * MIB))
        idle = server.memory_bytes()
        yield server
        assert server.memory_bytes("VmHWM") - idle <= BUDGET
        wait_until(lambda: server.metrics().sum("lengthwise_memory_bytes") == 0)
    assert server.process.returncode == 0


def assert_serves_others(server):
    assert (server.infer("large_replies", {"x": noise(512)})["y"] == noise(512)[:, None]).all()


def test_a_burst_of_large_requests_is_answered_a_few_at_a_time(server):
    assert send_burst(server, "large_requests", 100) == {"OK": 100}


def test_a_caller_that_freezes_holds_up_no_other(server, tmp_path):
    with frozen_caller(server, "large_replies", 300, tmp_path):
        assert_serves_others(server)
        assert server.metrics().sum("lengthwise_requests_awaiting_memory") > 0


def test_a_stream_that_is_read_late_loses_no_reply(server):
    options = [("grpc.http2.bdp_probe", 0), ("grpc.use_local_subchannel_pool", 1)]
    sent = threading.Event()

    def requests():
        yield from [as_message("large_replies", {"x": noise(512)})] * 300
        sent.set()

    with grpc.insecure_channel(server.address, options) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        stream = stub.ModelStreamInfer(requests(), timeout=PATIENCE)
        sent.wait(2)  # Or the server has stopped reading.
        assert_serves_others(server)
        sizes = [len(reply.infer_response.raw_output_contents[0]) for reply in stream]
    assert sizes == [2 * MIB] * 300


def test_a_budget_that_cannot_hold_the_largest_message_is_refused(models):
    flags = ("--memory-budget", "128MiB", "--max-message-bytes", "64MiB")
    finished = run_program("serve", models, *flags)
    assert finished.returncode == 1
    assert f"raise it to {384 * MIB}" in finished.stderr
