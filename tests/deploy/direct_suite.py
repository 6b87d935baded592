"""Balancing with no proxy that knows gRPC: by our clients, or by connections that age."""

import json
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest
from serving import PATIENCE, run_program, write_model
from stack import PROXY, PROXY_HOST, Stack, answered, poll_until
from toy_models import noise
from traffic import (
    ANNOTATION,
    FREEZE_SECONDS,
    Load,
    Totals,
    assert_answers,
    assert_right,
    frozen,
    one_channel,
    our_client,
    through_client,
    through_stub,
)

from harness.paths import program

TCP_PROXY = Path(__file__).with_name("tcp_proxy.cfg")
ADDRESSES = "127.0.1.1:8001,127.0.1.2:8001"


@pytest.fixture
def stack(tmp_path, monkeypatch):
    monkeypatch.setenv("no_grpc_proxy", "replica")
    with Stack(tmp_path) as stack:
        yield stack


def route_connections_to(*names: str) -> None:
    """Changes where the TCP proxy sends new connections. Open ones stay."""
    order = [("ready", name) for name in names]
    order += [("drain", name) for name in ("first", "second") if name not in names]
    for state, name in order:
        with socket.create_connection((PROXY_HOST, 9999)) as control:
            control.sendall(f"set server connections/{name} state {state}\n".encode())
            assert not control.recv(1024).strip()


@pytest.mark.parametrize("address", [ADDRESSES, "replica:8001"])
def test_our_clients_spread_calls_over_a_list_or_a_name(stack, tmp_path, address):
    replicas = [stack.start_replica(1), stack.start_replica(2)]
    with our_client(address) as client:
        assert_answers(through_client(client), 40)
    # The first calls may go out before the second connection is up.
    assert answered(*replicas) == pytest.approx([20, 20], abs=2)

    rows = [noise(1 + seed % 32, seed=seed) for seed in range(40)]
    requests, replies = tmp_path / "requests.jsonl", tmp_path / "replies.jsonl"
    requests.write_text("".join(json.dumps({"x": x.tolist()}) + "\n" for x in rows))
    files = ("--requests", requests, "--save-replies", replies)
    finished = run_program(
        "bench", "--address", address, "--concurrency", 1, *files, name="lengthwise-client"
    )
    assert finished.returncode == 0, finished.stderr
    for x, line in zip(rows, replies.read_text().splitlines(), strict=True):
        assert_right(x, np.array(json.loads(line)["outputs"]["y"]), 1)
    assert answered(*replicas) == pytest.approx([40, 40], abs=4)


@pytest.mark.parametrize("address", [ADDRESSES, "replica:8001"])
def test_our_client_rides_out_kill_9(stack, address):
    victim, _ = stack.start_replica(1), stack.start_replica(2)
    with our_client(address) as client, Load(through_client(client)):
        assert answered(victim) != [0]
        victim.process.kill()


@pytest.mark.parametrize("address", [ADDRESSES, "replica:8001"])
def test_the_python_client_rides_out_a_freeze(stack, address):
    victim, _ = stack.start_replica(1), stack.start_replica(2)
    with our_client(address, FREEZE_SECONDS) as client, Load(through_client(client)) as load:
        with frozen(victim):
            load.wait_for_calls(500)
            with our_client(address, FREEZE_SECONDS) as newcomer:
                assert_answers(through_client(newcomer), 4)
        (before,) = answered(victim)
        poll_until(lambda: answered(victim)[0] > before + 2 * Load.CALLERS)


@pytest.mark.parametrize("address", [ADDRESSES, "replica:8001"])
def test_the_cpp_client_rides_out_a_freeze(stack, address):
    # Its calls wait for 2 s, so that the freeze finds some in flight.
    write_model(stack.models / "slow", Totals(1), ANNOTATION.replace("20ms", "2s"))
    victim, _ = stack.start_replica(1), stack.start_replica(2)
    command = [program("lengthwise-client"), "infer", "--model", "slow", "--data", '{"x": [1, 2]}']
    command += ["--retries", "3", "--timeout", f"{FREEZE_SECONDS}s", "--address"]

    def start(addresses: str) -> subprocess.Popen:
        return subprocess.Popen([*command, addresses], stdout=subprocess.PIPE)

    orders = [address, ",".join(reversed(address.split(",")))]
    clients = [start(order) for order in orders * 6]
    poll_until(lambda: victim.metrics().sum("lengthwise_queue_requests") > 0)
    with frozen(victim):
        clients += map(start, orders)
        replies = [client.communicate(timeout=PATIENCE)[0] for client in clients]
    assert [json.loads(reply or "null") for reply in replies] == [{"y": [1, 3]}] * len(clients)


def test_our_client_loses_no_call_in_a_rolling_restart_of_a_list(stack):
    """Nothing tells the client of the drain, so it calls each replica up to its last moment."""
    flags = ("--drain-delay", "0")
    replicas = [stack.start_replica(number, *flags) for number in (1, 2)]
    with our_client(ADDRESSES) as client, Load(through_client(client)):
        for place, old in enumerate(replicas):
            assert old.stop() == 0
            replicas[place] = stack.start_replica(1 + place, *flags)
            poll_until(lambda new=replicas[place]: answered(new) != [0])


def test_our_client_follows_a_name_through_a_rolling_update(stack):
    """As with a headless service, a replica is unlisted as it stops, and every address changes."""
    flags = ("--max-connection-age", "1s", "--drain-delay", "3s")
    replicas = [stack.start_replica(number, *flags) for number in (1, 2)]
    with our_client("replica:8001") as client, Load(through_client(client)):
        for place, old in enumerate(replicas):
            replicas[place] = stack.start_replica(3 + place, *flags)
            stack.unlist(old)
            assert old.stop() == 0
    assert min(answered(*replicas)) > 0


def test_behind_a_tcp_proxy_a_channel_stays_on_one_replica(stack):
    replicas = [stack.start_replica(1), stack.start_replica(2)]
    stack.start_proxy(TCP_PROXY)
    with one_channel(PROXY) as stub, Load(through_stub(stub)) as load:
        load.wait_for_calls(1000)
    assert sorted(answered(*replicas)) == [0, load.by_version()[1]]


def test_an_age_below_the_drain_delay_moves_a_channel_with_no_call_lost(stack):
    flags = ("--max-connection-age", "1s", "--drain-delay", "3s")
    first = stack.start_replica(1, *flags)
    stack.start_proxy(TCP_PROXY)
    route_connections_to("first")
    # A call that meets a GOAWAY was never begun, and gRPC's clients send it again by default.
    with one_channel(PROXY, transparent_retries=True) as stub, Load(through_stub(stub)):
        second = stack.start_replica(2, *flags)
        route_connections_to("first", "second")
        poll_until(lambda: answered(second) != [0])
        (before,) = answered(first)
        poll_until(lambda: answered(first)[0] > before + 2 * Load.CALLERS)

        route_connections_to("second")
        assert first.stop() == 0
