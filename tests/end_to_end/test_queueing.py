"""Batching, deadlines, cancellation, priority, a full queue, and the metrics that show them."""

import time

import pytest
from serving import Served, fails_with, in_batches_of, wait_until, write_model
from toy_models import HOLD, POISON, SUMS, Gate, assert_sums, floats, noise, sums

BRIEF_MICROSECONDS = 50_000


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    write_model(root / "eights", sums, SUMS + in_batches_of(8))
    write_model(root / "small", sums, SUMS + "batching: {max_elements: 16}")
    return root


@pytest.fixture(scope="module")
def gates(models):
    """One for each test, since a batch that was held teaches the server that its model is slow."""
    batching = {
        "busy": "",
        "expiring": "",
        "deadline": "",
        "cancelled": "",
        "running": "batching: {grouper: fifo}",
        "burst": "batching: {max_queue: 100}",
        "short_queue": "batching: {max_queue: 3}",
        "heavy": "",
        "urgent": "batching: {max_rows: 1}",
        "counted": "batching: {max_queue: 1}",
        "buckets": "batching: {thresholds: {l_t: [4]}}",
        "budget": "batching: {grouper: fifo, max_elements: 40}",
    }
    return {name: Gate(models / name, line) for name, line in batching.items()}


@pytest.fixture(scope="module")
def server(models, gates):
    # With turns, the size of a batch would depend on which models had lately run, and how slowly.
    with Served(models, "--max-queue-bytes", "64KiB", "--sharing", "overlap") as server:
        yield server


def queue_up(server, model, rows, **options):
    """Sends the rows one by one, so that they wait in this order."""
    calls = []
    for x in rows:
        calls.append(server.send(model, {"x": x}, **options))
        server.wait_for_queue(model, len(calls))
    return calls


def test_mixed_lengths_share_one_call_of_the_model(server):
    rows = [noise(length) for length in range(9, 17)]
    for x, outputs in zip(rows, server.infer_all("eights", [{"x": x} for x in rows]), strict=True):
        assert_sums(outputs, x)
    assert server.count("batches_total", "eights") == 1
    assert server.count("batch_rows_sum", "eights") == 8
    assert server.count("elements_total", "eights", kind="real") == 100
    assert server.count("elements_total", "eights", kind="padding") == 28
    for histogram, count in {"request": 8, "queue": 8, "compute": 1}.items():
        assert server.count(f"{histogram}_seconds_count", "eights") == count


def test_what_arrives_while_the_model_is_busy_forms_the_next_batch(server, gates):
    with gates["busy"].closed(server):
        calls = queue_up(server, "busy", [noise(6, seed=seed) for seed in range(5)])
    for seed, call in enumerate(calls):
        assert_sums(call.result(), noise(6, seed=seed))
    assert server.count("batches_total", "busy") == 2


def test_thresholds_keep_their_buckets_apart(server, gates):
    with gates["buckets"].closed(server):
        calls = queue_up(server, "buckets", [noise(length) for length in (2, 30, 4, 5)])
    for call in calls:
        call.result()
    assert server.count("batches_total", "buckets") == 1 + 2
    assert server.count("elements_total", "buckets", kind="padding") == (4 - 2) + (30 - 5)


def test_max_elements_bounds_rows_times_padded_length(server, gates):
    gate = gates["budget"]
    with gate.closed(server):
        queue_up(server, "budget", [floats(*[HOLD] * length) for length in (3, 13, 4, 2)])
    for shape in [(3, 13), (1, 2)]:
        batch = gate.wait()
        gate.release()
        assert batch.shape == shape


def test_a_row_that_can_never_fit_is_refused_for_good(server):
    with fails_with("RESOURCE_EXHAUSTED", "max_elements is 16"):
        server.infer("small", {"x": noise(17)})


def test_the_timeout_parameter_fires_while_the_model_is_busy(server, gates):
    with gates["expiring"].closed(server) as running:
        with fails_with("DEADLINE_EXCEEDED"):
            server.infer("expiring", {"x": noise(3)}, timeout=BRIEF_MICROSECONDS)
        assert server.count("queue_requests", "expiring") == 0
    running.result()
    assert server.count("batches_total", "expiring") == 1


def test_a_grpc_deadline_frees_its_place_while_the_model_is_busy(server, gates):
    with gates["deadline"].closed(server) as running:
        with fails_with("DEADLINE_EXCEEDED"):
            server.infer("deadline", {"x": noise(3)}, client_timeout=1)
        wait_until(lambda: server.count("requests_total", "deadline") == 1)
        assert server.count("queue_requests", "deadline") == 0
    running.result()
    assert server.count("batches_total", "deadline") == 1


def test_a_deadline_that_is_out_of_reach_is_refused_without_running(server):
    with fails_with("DEADLINE_EXCEEDED"):
        server.infer("small", {"x": noise(3)}, timeout=1)
    assert server.count("batches_total", "small") == 0


def test_cancelled_calls_leave_the_queue_and_never_run(server, gates):
    with gates["cancelled"].closed(server) as running:
        for call in queue_up(server, "cancelled", [noise(3)] * 4):
            call.cancel()
        server.wait_for_queue("cancelled", 0)
    running.result()
    assert_sums(server.infer("cancelled", {"x": noise(5)}), noise(5))
    assert server.count("batch_rows_sum", "cancelled") == 2
    assert server.count("requests_total", "cancelled", code="CANCELLED") == 4


def test_cancelling_a_running_call_leaves_its_batch_mates_alone(server, gates):
    gate = gates["running"]
    with gate.closed(server):
        leaving, staying = queue_up(server, "running", [floats(HOLD, 1), floats(2, 3)])
    assert len(gate.wait()) == 2
    leaving.cancel()
    gate.release()
    assert_sums(staying.result(), floats(2, 3))
    wait_until(lambda: server.count("requests_total", "running") == 3)


def test_a_full_queue_refuses_at_once_and_recovers(server, gates):
    with gates["short_queue"].closed(server):
        (waiting,) = queue_up(server, "short_queue", [noise(2, 4)])
        with fails_with("UNAVAILABLE", "queue is full"):
            server.infer("short_queue", {"x": noise(2, 4)})
        assert server.count("queue_rows", "short_queue") == 2
    assert_sums(waiting.result(), noise(2, 4))
    assert_sums(server.infer("short_queue", {"x": noise(5, 4)}), noise(5, 4))


def test_the_queue_is_bounded_in_bytes_too(server, gates):
    with gates["heavy"].closed(server):
        (waiting,) = queue_up(server, "heavy", [noise(1)], request_id="x" * 40_000)
        with fails_with("UNAVAILABLE", "queue is full"):
            server.infer("heavy", {"x": noise(1)}, request_id="x" * 40_000)
    waiting.result()


def test_a_burst_of_expiring_calls_leaves_nothing_behind(server, gates):
    with gates["burst"].closed(server):
        burst = [
            server.send("burst", {"x": noise(3)}, timeout=BRIEF_MICROSECONDS) for _ in range(1000)
        ]
        wait_until(lambda: all(call.done() for call in burst))
    assert_sums(server.infer("burst", {"x": noise(3)}), noise(3))
    assert server.count("batch_rows_sum", "burst") == 2
    assert server.count("requests_total", "burst") == 1002
    assert server.count("queue_rows", "burst") == 0


def test_an_urgent_request_overtakes_an_older_one(server, gates):
    gate = gates["urgent"]
    with gate.closed(server):
        began = time.monotonic()
        for priority in (7, 1):
            server.send("urgent", {"x": floats(HOLD, priority)}, priority=priority)
            server.wait_for_queue("urgent", 1 if priority == 7 else 2)
        # Priority scales a wait, so the urgent one needs a wait of its own to scale.
        time.sleep((time.monotonic() - began) / 8)
    order = []
    for _ in range(2):
        order.append(gate.wait()[0, 1])
        gate.release()
    assert order == [1, 7]


def test_each_request_is_counted_once_under_its_status(server, gates):
    for code, x in {"INVALID_ARGUMENT": noise(33), "INTERNAL": floats(POISON)}.items():
        with fails_with(code):
            server.infer("counted", {"x": x})
    with gates["counted"].closed(server) as running:
        (waiting,) = queue_up(server, "counted", [noise(3)])
        with fails_with("UNAVAILABLE"):
            server.infer("counted", {"x": noise(3)})
        waiting.cancel()
        wait_until(lambda: server.count("requests_total", "counted", code="CANCELLED"))
    running.result()
    series = server.metrics().find("lengthwise_requests_total", model="counted", version="1")
    assert {sample.labels["code"]: sample.value for sample in series if sample.value} == {
        "OK": 1,
        "INVALID_ARGUMENT": 1,
        "INTERNAL": 1,
        "UNAVAILABLE": 1,
        "CANCELLED": 1,
    }


def test_a_callers_text_reaches_neither_labels_nor_the_log(server):
    series = len(server.metrics().samples)
    for i in range(100):
        with fails_with("NOT_FOUND"):
            server.infer(f"../forged{i}\nready", {"x": noise(1)}, model_version="forged")
    assert len(server.metrics().samples) == series
    assert server.count("requests_total", "", code="NOT_FOUND") == 100
    assert "forged" not in server.metrics().text + server.log()
