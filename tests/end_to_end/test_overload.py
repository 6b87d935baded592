"""Whom a busy server refuses, and how it recovers. tests/core/scheduling has each rule's edges."""

import contextlib
import time

import pytest
import torch
from serving import Served, fails_with, wait_until, write_model
from torch import Tensor
from toy_models import HOLD, SUMS, Gate, assert_sums, floats, noise, sums
from tritonclient.utils import InferenceServerException


def hold_batches(server, gate, count: int, seconds: float) -> None:
    """Teaches the server that its model is so slow."""
    for _ in range(count):
        with gate.closed(server) as call:
            time.sleep(seconds)
        call.result()


def test_an_idle_server_runs_what_it_is_sent_after_a_slow_spell(tmp_path):
    gate = Gate(tmp_path / "gated")
    with Served(tmp_path) as server:
        hold_batches(server, gate, 250, seconds=0.03)
        for _ in range(20):
            with contextlib.suppress(InferenceServerException):
                server.infer("gated", {"x": noise(1)}, timeout=20_000)
        # A busy machine may be slower than the deadline to wake a worker.
        assert server.count("requests_total", "gated", code="OK") > 250 + 10


def test_a_burst_that_fits_its_deadline_is_not_overload(tmp_path):
    gate = Gate(tmp_path / "gated", "batching: {max_rows: 1}")
    with Served(tmp_path) as server:
        hold_batches(server, gate, 250, seconds=0.015)
        each = server.count("compute_seconds_sum", "gated") / 250
        with gate.closed(server):
            timeout = round(1.5 * 200 * each * 1e6)
            calls = [server.send("gated", {"x": noise(1)}, timeout=timeout) for _ in range(200)]
            wait_until(
                lambda: (
                    sum(c.done() for c in calls) + server.count("queue_requests", "gated") == 200
                )
            )
        for call in calls:
            assert_sums(call.result(), noise(1))


def test_a_backlog_of_low_priority_does_not_count_against_an_urgent_deadline(tmp_path):
    gate = Gate(tmp_path / "gated", "batching: {max_rows: 1}")
    with Served(tmp_path) as server:
        hold_batches(server, gate, 10, seconds=0.1)
        with gate.closed(server):
            for _ in range(10):
                server.send("gated", {"x": noise(64, 1)}, priority=7)
            server.wait_for_queue("gated", 10)
            with fails_with("DEADLINE_EXCEEDED", "out of reach"):
                server.infer("gated", {"x": noise(64, 1)}, priority=7, timeout=10_000_000)
            urgent = server.send("gated", {"x": noise(1)}, priority=1, timeout=10_000_000)
            wait_until(lambda: urgent.done() or server.count("queue_requests", "gated") == 11)
        assert_sums(urgent.result(), noise(1))


def test_a_full_queue_sheds_its_lowest_priority(tmp_path):
    gate = Gate(tmp_path / "gated", "batching: {max_queue: 2}")
    with Served(tmp_path) as server:
        with gate.closed(server):
            low, middling = (server.send("gated", {"x": noise(3)}, priority=p) for p in (7, 5))
            server.wait_for_queue("gated", 2)
            urgent = server.send("gated", {"x": noise(3)}, priority=1)
            wait_until(lambda: low.done() or urgent.done())
        for call in (urgent, middling):
            assert_sums(call.result(), noise(3))
        with fails_with("UNAVAILABLE", "a more urgent request took"):
            low.result()


def runs_out_of_memory_on_two_marked_rows(x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    if int((x == 1000.0).sum()) > 1:
        x = x + torch.empty([1 << 60]).sum()
    return sums(x, mask)


def test_running_out_of_memory_lowers_the_batch_limit_to_a_floor_and_for_a_while(tmp_path):
    batching = "batching: {grouper: fifo, max_elements: 6400}"
    write_model(tmp_path / "tight", runs_out_of_memory_on_two_marked_rows, SUMS + batching)
    with Served(tmp_path) as server:
        assert server.count("batch_limit_elements", "tight") == 6400
        rows = floats([HOLD, 1], [HOLD, 2])
        assert_sums(server.infer("tight", {"x": rows}), rows)
        wait_until(lambda: server.count("batch_limit_elements", "tight") < 6400)
        assert server.count("batch_limit_elements", "tight") == pytest.approx(6400 / 64)
        wait_until(lambda: server.count("batch_limit_elements", "tight") > 6400 / 64)
