"""The shipped haproxy.cfg in front of real replicas, with the settings that Compose gives them."""

import os
import queue
import shutil
import signal
import socket
import time
from contextlib import contextmanager

import grpc
import pytest
import torch
from http_calls import as_bytes, read_reply
from serving import PATIENCE, as_message, fails_with, wait_until, write_model
from stack import (
    HTTP_PROXY,
    PROXY,
    PROXY_HOST,
    Stack,
    answered,
    poll_until,
    proxy_slots,
    running,
    wait_for_proxy,
)
from torch import Tensor
from toy_models import HOLD, Gate, floats, noise
from traffic import (
    ANNOTATION,
    FREEZE_SECONDS,
    MODEL,
    Load,
    assert_answers,
    assert_right,
    frozen,
    one_channel,
    our_client,
    read_response,
    through_client,
    through_http,
    through_stub,
    write_version,
)

from harness.paths import program


class NeverLoads(torch.nn.Module):
    """Blocks on a named pipe that nobody reads."""

    def __init__(self, pipe: str) -> None:
        super().__init__()
        self.pipe = pipe

    def forward(self, x: Tensor) -> Tensor:
        torch.save(x, self.pipe)
        return x


@pytest.fixture
def stack(tmp_path):
    """As in Compose, the proxy starts before any replica has an address."""
    with Stack(tmp_path) as stack:
        stack.start_proxy()
        yield stack


@pytest.fixture
def replicas(stack):
    replicas = [stack.start_replica(1), stack.start_replica(2)]
    wait_for_proxy(*replicas)
    return replicas


@pytest.fixture
def stub(stack):
    with one_channel(PROXY) as stub:
        yield stub


def test_one_channel_spreads_evenly_and_a_later_replica_gets_its_share(stack, replicas, stub):
    assert_answers(through_stub(stub), 60)
    assert answered(*replicas) == [30, 30]

    with Load(through_stub(stub)):
        replicas.append(stack.start_replica(3))
        wait_for_proxy(*replicas)
    before = answered(*replicas)
    assert_answers(through_stub(stub), 60)
    shares = [now - then for now, then in zip(answered(*replicas), before, strict=True)]
    assert shares == [20, 20, 20]


def test_one_http_connection_spreads_evenly(replicas):
    assert_answers(through_http(HTTP_PROXY), 60)
    assert answered(*replicas) == [30, 30]


def test_a_replica_that_is_loading_gets_no_call(stack, replicas, stub, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    folder = write_model(tmp_path / MODEL, NeverLoads(str(tmp_path / "pipe")), ANNOTATION)
    address, http_address = "127.0.1.3:8001", "127.0.1.3:8000"
    command = (program("lengthwise"), "serve", folder, "--grpc", address, "--metrics", "off")
    with (
        running(*command, "--http", http_address, port=http_address),
        Load(through_stub(stub)),
        Load(through_http(HTTP_PROXY)),
    ):
        stack.list_replica(3)
        poll_until(lambda: "not ready" in proxy_slots().get(address, {}).get("last_chk", ""))
        poll_until(lambda: proxy_slots().get(http_address, {}).get("check_code") == "400")
    assert [proxy_slots()[x]["stot"] for x in (address, http_address)] == ["0", "0"]


@pytest.mark.parametrize("numbers", [(1, 2), (3, 4)], ids=["same addresses", "new addresses"])
def test_a_rolling_restart_loses_no_call_without_retries(stack, replicas, stub, numbers):
    with Load(through_stub(stub)) as load, Load(through_http(HTTP_PROXY)):
        for place, number in enumerate(numbers):
            assert replicas[place].stop() == 0
            stack.unlist(replicas[place])
            replicas[place] = stack.start_replica(number)
            wait_for_proxy(*replicas)
            load.wait_for_calls(100)
    assert min(answered(*replicas)) >= 50


def test_a_model_swap_loses_no_call_without_retries(stack, replicas, stub):
    with Load(through_stub(stub)) as load:
        write_version(stack.models, 2)
        shutil.rmtree(stack.models / MODEL / "1")
        for replica in replicas:
            replica.process.send_signal(signal.SIGHUP)
        for replica in replicas:
            replica.wait_for_log("reloaded", PATIENCE)
    assert load.by_version().keys() == {1, 2}
    assert [through_stub(stub)(noise(3))[1] for _ in replicas] == [2, 2]


def test_after_kill_9_a_retrying_client_loses_no_call(replicas, stub):
    victim, survivor = replicas
    with (
        our_client(PROXY) as client,
        Load(through_client(client)),
        Load(through_stub(stub), may_fail=True) as without_retries,
    ):
        # Frozen, it soon holds a call of every caller, so the kill cannot fall between calls.
        victim.process.send_signal(signal.SIGSTOP)
        poll_until(lambda: int(proxy_slots()[victim.address]["scur"]) == 2 * Load.CALLERS)
        victim.process.kill()
        wait_for_proxy(survivor)
    assert len(without_retries.failures) >= Load.CALLERS
    assert {failure.code() for failure in without_retries.failures} == {grpc.StatusCode.UNAVAILABLE}


def test_a_frozen_replica_costs_a_retrying_client_no_call_and_keeps_no_other_waiting(
    replicas, stub
):
    victim, survivor = replicas
    with (
        our_client(PROXY, FREEZE_SECONDS) as client,
        Load(through_client(client)) as retrying,
        Load(through_stub(stub), may_fail=True) as plain,
        Load(through_http(HTTP_PROXY), may_fail=True) as over_http,
    ):
        with frozen(victim):
            wait_for_proxy(survivor)
            for load in (retrying, plain, over_http):
                load.wait_for_calls(200)
        wait_for_proxy(*replicas)
    assert {failure.code().name for failure in plain.failures} <= {"UNAVAILABLE", "CANCELLED"}


@contextmanager
def calls_in_flight(stack, stub):
    """One over gRPC that the model holds, and one over HTTP that waits behind it."""
    gate = Gate(stack.models / "gated")
    replica = stack.start_replica(1)
    wait_for_proxy(replica)
    held = stub.ModelInfer.future(as_message("gated", {"x": floats(HOLD)}))
    gate.wait()
    body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}]}
    with socket.create_connection((PROXY_HOST, 8000)) as connection:
        connection.sendall(as_bytes("/v2/models/gated/infer", body))
        wait_until(lambda: replica.metrics().sum("lengthwise_queue_requests", model="gated") == 1)
        yield gate, replica, held, connection


def test_a_replica_that_drains_keeps_the_calls_that_it_has(stack, stub):
    with calls_in_flight(stack, stub) as (gate, replica, held, connection):
        replica.process.terminate()
        wait_for_proxy()
        # Past the drain delay, and so past many more checks.
        time.sleep(7)
        gate.release()
        assert read_reply(connection).status == 200
    assert held.result(PATIENCE).raw_output_contents[0] == floats(HOLD).tobytes()


def test_streams_take_turns_and_answer_as_they_are_written(replicas, stub):
    for _ in replicas:
        requests = queue.SimpleQueue()
        replies = stub.ModelStreamInfer(iter(requests.get, None), timeout=PATIENCE)
        for x in map(noise, range(1, 11)):
            requests.put(as_message(MODEL, {"x": x}))
            assert_right(x, *read_response(next(replies).infer_response))
        requests.put(None)
        assert list(replies) == []
    assert answered(*replicas) == [10, 10]


def test_statuses_large_messages_and_cancellations_pass_through(stack, stub):
    with fails_with("UNAVAILABLE"):
        through_stub(stub)(noise(3))

    gate = Gate(stack.models / "gated")
    replica = stack.start_replica(1)
    wait_for_proxy(replica)
    with fails_with("INVALID_ARGUMENT", "at most 32"):
        through_stub(stub)(noise(500_000))

    def waiting() -> float:
        return replica.metrics().sum("lengthwise_queue_requests", model="gated")

    held = stub.ModelInfer.future(as_message("gated", {"x": floats(HOLD)}))
    gate.wait()
    # More than HAProxy lets one connection have in flight by default.
    calls = [stub.ModelInfer.future(as_message("gated", {"x": noise(3)})) for _ in range(150)]
    wait_until(lambda: waiting() == len(calls))
    for call in calls:
        call.cancel()
    wait_until(lambda: waiting() == 0)
    gate.release()
    assert held.result(PATIENCE).raw_output_contents[0] == floats(HOLD).tobytes()


def test_an_http_caller_that_leaves_frees_its_place(stack, stub):
    with calls_in_flight(stack, stub) as (gate, replica, held, connection):
        connection.close()
    wait_until(lambda: replica.metrics().sum("lengthwise_queue_requests", model="gated") == 0)
    gate.release()
    held.result(PATIENCE)
