"""The comparison on one core, driven by runtimes whose figures are known."""

from contextlib import nullcontext
from pathlib import Path
from sys import executable

import numpy as np
import pytest

from comparison.contender import Remarks, UnavailableError
from comparison.models import MODELS
from comparison.per_core import accuracy, arithmetic, report, worker
from comparison.per_core.batching import OneByOne, Packed, Sorted
from comparison.per_core.contender import Contender, Turn, Variant
from comparison.per_core.method import Method, Result, measure
from comparison.per_core.runtimes import precisions_of

REQUESTS = [[length + copy] * length for copy in range(4) for length in (5, 2, 9)]
RATES = {("float32", "narrow"): 50e9, ("float32", "wide"): 100e9, ("int8", "dot"): 400e9}


def reference(requests):
    return np.array([[1, ids[0] / 10, len(ids) / 10] for ids in requests], np.float32)


METHOD = Method(REQUESTS[:6], REQUESTS, REQUESTS, reference, 1e-4, 2, 4, lambda: RATES)


def runner(per_batch=0.0, per_request=0.01, offset=0.0, called=lambda requests: None):
    def run(batches):
        requests = [ids for batch in batches for ids in batch]
        called(requests)
        seconds = per_batch * len(batches) + per_request * len(requests)
        return Turn(seconds, reference(requests) + offset)

    return run


def contender(title, *runners, precision="float32", **options):
    variants = [Variant(f"v{n}", lambda run=run: nullcontext(run)) for n, run in enumerate(runners)]
    return Contender(title, precision, variants, (OneByOne(), Sorted(100)), **options)


def run(*contenders):
    remarks = Remarks()
    return measure(contenders, METHOD, remarks)[0], remarks


def lengths(batches):
    return [list(map(len, batch)) for batch in batches]


def test_sorted_batches_are_even_and_never_mix_lengths():
    assert lengths(Sorted(15)(REQUESTS)) == [[2] * 4, [5, 5], [5, 5], [9], [9], [9], [9]]


def test_packed_batches_keep_the_order_and_the_limit():
    assert lengths(Packed(7)(REQUESTS[:6])) == [[5, 2], [9], [5, 2], [9]]


@pytest.mark.parametrize("batching", [OneByOne(), Sorted(1), Sorted(20), Packed(1), Packed(20)])
def test_every_request_is_batched_once(batching):
    assert sorted(ids for batch in batching(REQUESTS) for ids in batch) == sorted(REQUESTS)


def test_best_variant_and_batching_are_timed():
    [result], _ = run(contender("peer", runner(0.1, 0.02), runner(0.1, 0.01)))
    assert result.setting == "v1, sorted, 100 tokens"
    assert result.rates == pytest.approx([12 / (3 * 0.1 + 12 * 0.01)] * 4)


def test_steady_drift_falls_on_contenders_alike():
    turns = []

    def slowing(batches):
        turns.append(batches)
        return Turn(len(turns), runner()(batches).answers)

    first, second = run(contender("first", slowing), contender("second", slowing))[0]
    assert sum(1 / rate for rate in first.rates) == pytest.approx(sum(1 / r for r in second.rates))


def test_wrong_float32_fails_unless_it_approximates_by_design():
    wrong = runner(offset=0.01)
    results, remarks = run(
        contender("wrong", wrong),
        contender("table", wrong, approximates=True),
        contender("small", wrong, precision="int8"),
    )
    assert [result.title for result in results] == ["table", "small"]
    assert results[0].accuracy.error == pytest.approx(0.01, rel=0.01)
    [failure] = remarks.failures
    assert failure.startswith("wrong in float32")


@pytest.mark.parametrize("ours", [False, True])
def test_runtime_that_dies_in_a_round_is_dropped_and_only_ours_fails_the_run(ours):
    full_turns = []

    def die(requests):
        full_turns.append(len(requests) == len(REQUESTS))
        if sum(full_turns) > 2:
            raise UnavailableError("it died")

    frail = contender("frail", runner(called=die), ours=ours)
    results, remarks = run(frail, contender("sound", runner()))
    assert [(result.title, len(result.rates)) for result in results] == [("sound", 4)]
    assert (len(remarks.failures), len(remarks.notes)) == (ours, not ours)


def test_answers_that_depend_on_the_batch_are_found():
    def shared_scale(batches):
        return Turn(1, np.concatenate([reference(b) + 0.1 * (len(b) - 1) for b in batches]))

    assert accuracy.measure(runner(), Sorted(100), REQUESTS, reference).batch_change == 0
    found = accuracy.measure(shared_scale, Sorted(100), REQUESTS, reference)
    assert found.batch_change == pytest.approx(0.3, rel=0.01)
    assert 0.9 < found.least_cosine < found.mean_cosine < 1


def test_limit_is_the_fastest_instruction_and_else_that_of_float32():
    turns = [RATES, RATES, dict.fromkeys(RATES, 1.0)]
    assert [arithmetic.limit(turns, p) for p in ("float32", "bfloat16", "int8")] == [
        arithmetic.Limit("wide", 100e9, native=True),
        arithmetic.Limit("wide", 100e9, native=False),
        arithmetic.Limit("dot", 400e9, native=True),
    ]


def test_operations_count_the_linear_layers_and_attention():
    linear = 3 * (4 * 384 * 384 + 2 * 384 * 1536)
    attention = 2 * 3 * 3 * 384
    assert MODELS["minilm"].operations([3, 3]) == 2 * 2 * 6 * (linear + attention)


def result(title, precision, rate, error=0):
    found = accuracy.Accuracy(error, 1, 1, 0)
    return Result(title, precision, title == "ours", "only", {}, found, [rate])


def test_best_peer_may_be_one_at_a_more_exact_precision():
    peers = [result("A", "float32", 50), result("B", "bfloat16", 20), result("C", "int8", 100)]
    ours = [result("ours", p, 150) for p in ("float32", "bfloat16", "int8")]
    assert [row[::2] for row in report.ratio_rows(peers + ours)] == [
        ["float32", "A, float32", "3.00"],
        ["bfloat16", "A, float32", "3.00"],
        ["int8", "C, int8", "1.50"],
    ]


def test_float16_is_shown_over_the_peers_float32_and_beside_their_bfloat16():
    peers = [result("A", "float32", 50, 1e-6), result("B", "bfloat16", 80, 6e-3)]
    assert report.ratio_rows([*peers, result("ours", "float16", 120, 4e-4)]) == [
        ["float16", "4.0e-04; 1.0000", "A, float32", "1.0e-06; 1.0000", "2.40"],
        ["float16", "4.0e-04; 1.0000", "B, bfloat16", "6.0e-03; 1.0000", "1.50"],
    ]


def test_float16_brings_the_peers_nearest_precisions_with_it():
    assert precisions_of("lengthwise", ["float16"]) == {"float16"}
    assert precisions_of("openvino", ["float16", "int8"]) == {"float32", "bfloat16", "int8"}
    assert precisions_of("openvino", ["int8"]) == {"int8"}


def test_report_gives_the_share_of_the_limit():
    limits = {"int8": arithmetic.limit([RATES], "int8")}
    parts = report.format_parts(report.Comparison([result("A", "int8", 50)], limits, 2e9))
    assert " 25% |" in parts[1]


def test_worker_that_exits_is_unavailable_with_its_log():
    with (
        worker.start(Path(executable), "no-such-runtime", Path(), "float32") as send,
        pytest.raises(UnavailableError, match=r"(?s)status 1:.*no-such-runtime"),
    ):
        send([[[1]]])
