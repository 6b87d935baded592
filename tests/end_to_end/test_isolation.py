"""No request harms another."""

import numpy as np
import pytest
import torch
from serving import Served, assert_close, fails_with, in_batches_of, write_model
from torch import Tensor
from toy_models import POISON, SUMS, assert_sums, floats, noise, sums


def runs_out_of_memory(x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """In any batch of over 64 cells that holds 3000, and in every batch that holds 4000."""
    if bool((x == 4000).any()) or (x.numel() > 64 and bool((x == 3000).any())):
        return torch.empty(1 << 60), x
    return sums(x, mask)


def breaks_its_annotation(x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    running, mean = sums(x, mask)
    if bool((x == 3000).any()):
        return running[:, :1], mean
    if bool((x == 4000).any()):
        return running, mean[1:]
    if bool((x == 5000).any()):
        raise ValueError("first line\nready\n".ljust(20_000, "x"))
    return running, mean


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for name in ("one_culprit", "many_culprits", "own_rows"):
        write_model(root / name, sums, SUMS + in_batches_of(8))
    write_model(root / "reused", sums, SUMS.replace("max: 32", "max: 8, pad_to: 8"))
    for name in ("hungry", "greedy"):
        write_model(root / name, runs_out_of_memory, SUMS + "batching: {grouper: fifo}")
    write_model(root / "unruly", breaks_its_annotation, SUMS + in_batches_of(2))
    with Served(root) as server:
        yield server


def runs(server, model):
    return server.count("batches_total", model) + server.count("batch_failures_total", model)


def send_mixed(server, model, culprits):
    rows = [floats(POISON) if i in culprits else noise(i + 1) for i in range(8)]
    for i, call in enumerate([server.send(model, {"x": x}) for x in rows]):
        if i in culprits:
            with fails_with("INTERNAL", "this value is poison"):
                call.result()
        else:
            assert_sums(call.result(), rows[i])


def test_only_the_culprit_fails_and_is_found_by_halving(server):
    send_mixed(server, "one_culprit", {5})
    assert runs(server, "one_culprit") == 1 + 2 * 3


def test_many_culprits_cost_a_bounded_number_of_runs(server):
    send_mixed(server, "many_culprits", {0, 3, 4, 6})
    assert runs(server, "many_culprits") < 2 * 8
    send_mixed(server, "many_culprits", set())


def test_the_rows_of_one_request_fail_together(server):
    x = noise(7, 3)
    x[4, 1] = POISON
    spoiled, good = server.send("own_rows", {"x": x}), server.send("own_rows", {"x": noise(5)})
    with fails_with("INTERNAL"):
        spoiled.result()
    assert_sums(good.result(), noise(5))


def test_nan_does_not_reach_the_next_caller_through_a_reused_buffer(server):
    assert np.isnan(server.infer("reused", {"x": np.full(8, np.nan, np.float32)})["mean"])
    assert_sums(server.infer("reused", {"x": noise(3)}), noise(3))


def test_running_out_of_memory_splits_the_batch_and_lowers_the_budget(server):
    x = noise(8, 10)
    x[:, 0] = 3000
    assert_sums(server.infer("hungry", {"x": x}), x)
    assert server.count("batch_failures_total", "hungry") == 1
    assert_sums(server.infer("hungry", {"x": x}), x)
    assert server.count("batch_failures_total", "hungry") == 1


def test_a_row_that_runs_out_of_memory_alone_does_not_shrink_everyones_batches(server):
    x = noise(8, 10)
    x[2, 0] = 4000
    with fails_with("RESOURCE_EXHAUSTED"):
        server.infer("greedy", {"x": x})
    batches = server.count("batches_total", "greedy")
    assert_close(server.infer("greedy", {"x": noise(8, 10)})["mean"], noise(8, 10).mean(1))
    assert server.count("batches_total", "greedy") == batches + 1


@pytest.mark.parametrize(
    ("trigger", "fragments"),
    [
        (3000, ["output 'sums'", "(l_t) must have size 3, got 1"]),
        (4000, ["output 'mean'", "(b) must have size 1"]),
        (5000, ["first line"]),
    ],
)
def test_a_model_that_misbehaves_on_one_request_fails_that_one(server, trigger, fragments):
    bad = server.send("unruly", {"x": floats(trigger, 1, 2)})
    good = server.send("unruly", {"x": noise(6)})
    with fails_with("INTERNAL", *fragments):
        bad.result()
    assert_sums(good.result(), noise(6))
    assert server.client.is_server_ready()
    assert "\nready" not in server.log()
