"""The benchmark's method and report, driven by contenders whose figures are known."""

import dataclasses
import math
from contextlib import nullcontext
from xml.etree import ElementTree

import numpy as np
import pytest

from comparison import plot, report
from comparison.contender import Contender, Outcome, Setting
from comparison.method import Effort, Method, Point, Result, Traffic, Trial, find_goodput, measure
from harness.load import LoadError

METHOD = Method(Effort(1, 2, 2, 6), in_flight=8, p99_limit_ms=100, checked=4, tolerance=1e-4)


def answers(requests):
    return np.array(requests, dtype=np.float32)


TRAFFIC = Traffic(lambda count: [[index + 1] for index in range(count)], answers)


def setting(title, capacity, lone_ms=5, scale=1.0, errors=0):
    """Its p99 is 1000 / (capacity - rate) ms, so it keeps 100 ms up to capacity - 10."""

    def endpoint(requests, load):
        if load.rate is not None:
            return Outcome(load.rate, 1, 1000 / (capacity - load.rate))
        kept = answers(requests) * scale if load.keep_answers else None
        return Outcome(capacity, lone_ms * load.in_flight, 999, errors, kept)

    return Setting(title, lambda: nullcontext(endpoint))


def result(title, peak, lone_ms=1.0, points=()):
    return Result(title, "only", peak, 0, [Trial("only", peak, lone_ms, 0)], points)


def test_each_measure_comes_from_the_setting_that_suits_it():
    settings = [setting("nimble", 32, lone_ms=2), setting("strong", 64, lone_ms=9)]
    measured = measure(Contender("server", settings), TRAFFIC, METHOD)
    assert (measured.setting, measured.peak, measured.goodput) == ("strong", 64, 54)
    assert measured.lone_ms == 2


def test_library_has_no_goodput():
    measured = measure(Contender("call", [setting("a", 50)], serves=False), TRAFFIC, METHOD)
    assert (measured.peak, measured.goodput, measured.points) == (50, None, [])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"scale": 1.001}, "with slow, answers are off by 1.0e-03"),
        ({"scale": math.nan}, "off by inf"),
        ({"errors": 1}, "1 of 4 requests failed"),
    ],
)
def test_fault_in_any_setting_leaves_no_result(fault, message):
    contender = Contender("server", [setting("fast", 64), setting("slow", 20, **fault)])
    with pytest.raises(LoadError, match=message):
        measure(contender, TRAFFIC, METHOD)


def test_rate_with_errors_is_not_goodput():
    goodput, points = find_goodput(lambda rate: Outcome(rate, 1, 1, int(rate > 20)), 64, METHOD)
    assert goodput == 20
    assert [point.rate for point in points] == [16, 20, 21, 22, 24, 32]


def test_limit_that_is_never_kept_is_reported_as_a_bound():
    goodput, points = find_goodput(lambda rate: Outcome(rate, 1, 101), 640, METHOD)
    slow = dataclasses.replace(result("slow", 640), goodput=goodput, points=points)
    run = report.Run("./run bench", "model", "machine", True, METHOD, {"text": {"fifo": slow}})
    assert "< 10 |" in report.format_report(run)


def test_search_stops_before_rates_that_would_take_too_long():
    _, points = find_goodput(lambda rate: Outcome(rate, 1, 101), 16, METHOD)
    assert [point.rate for point in points] == [4, 8]


def test_cpu_target_takes_the_better_triton_and_skips_absent_contenders():
    peaks = {"packed": 140, "triton": 70, "triton-buckets": 100, "fifo": 40}
    results = {name: result(name, peak) for name, peak in peaks.items()}
    assert report.target_rows(results, on_cpu=True) == [
        ["Peak over fifo", "3.50", "3.00", "yes"],
        ["Peak over triton-buckets", "1.40", "1.50", "no"],
    ]


def test_gpu_targets_include_the_absolute_figures():
    results = {"packed": result("packed", 36_000, lone_ms=1.4), "fifo": result("fifo", 8_000)}
    assert [row[-1] for row in report.target_rows(results, on_cpu=False)] == ["no", "yes", "no"]


def test_plot_rises_with_latency_and_leaves_out_rates_with_errors():
    points = [Point(10, 1, 20, 0), Point(30, 1, 700, 0), Point(40, math.inf, math.inf, 9)]
    image = plot.draw("text", [result("A & B", 50, points=points), result("library", 9)], 100)
    root = ElementTree.fromstring(image)
    first, second = ((float(c.get("cx")), float(c.get("cy"))) for c in root.findall("{*}circle"))
    assert 0 < first[0] < second[0] < 860
    assert 400 > first[1] > second[1] > 0
    labels = [text.text for text in root.findall("{*}text")]
    assert "A & B" in labels
    assert "library" not in labels
