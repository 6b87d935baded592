"""The comparison of servers and its report, driven by contenders whose figures are known."""

import dataclasses
import json
import math
from contextlib import contextmanager
from statistics import median
from xml.etree import ElementTree

import numpy as np
import pytest

from comparison import report
from comparison.contender import Contender, Outcome, Remarks, Setting
from comparison.models import MODELS
from comparison.served import plot
from comparison.served import report as served_report
from comparison.served.method import Method, Result, measure
from comparison.served.selection import Trial
from comparison.served.traffic import Point, Traffic

METHOD = Method(p99_limit_ms=100, tolerance=1e-4, trial_passes=2, pause_seconds=0)
SIZES = dataclasses.replace(MODELS["minilm"].sizes, checked=4, served_rounds=2)


def answers(requests):
    return np.array(requests, dtype=np.float32)


TRAFFIC = Traffic(lambda count: [[index + 1] for index in range(count)], answers, SIZES, 8)


@dataclasses.dataclass
class Fake:
    """Its p99 is 100 ms at `goodput`, and doubles with every ten more requests a second."""

    title: str
    capacity: float
    goodput: float = 40
    lone_ms: float = 5
    scale: float = 1.0
    errors: int = 0
    fails_from_call: float = math.inf
    log: list = dataclasses.field(default_factory=list)
    running: bool = False

    def __call__(self, requests, load):
        assert self.running
        self.log.append((self.title, load))
        if load.rate is not None:
            return Outcome(load.rate, 1, 100 * 2 ** ((load.rate - self.goodput) / 10))
        kept = answers(requests) * self.scale if load.keep_answers else None
        errors = self.errors + (len(self.log) >= self.fails_from_call)
        return Outcome(self.capacity, self.lone_ms * load.in_flight, 999, errors, kept)

    @contextmanager
    def start(self):
        self.running = True
        try:
            yield self
        finally:
            self.running = False
            self.log.append((self.title, "stopped"))


def contender(*fakes, **options):
    return Contender(fakes[0].title, [Setting(fake.title, fake.start) for fake in fakes], **options)


def run(**contenders):
    remarks = Remarks()
    return measure(contenders, TRAFFIC, METHOD, remarks), remarks


def result(title, peak, goodput=0, lone_ms=1.0, **points):
    trials = [Trial("only", peak, lone_ms, None, 0)]
    return Result(title, {"peak": "only"}, trials, [peak], [lone_ms], [goodput], **points)


def test_each_measure_comes_from_the_setting_that_suits_it():
    nimble, strong, steady = (
        Fake("nimble", 32, lone_ms=2),
        Fake("strong", 64),
        Fake("steady", 60, 50),
    )
    results, _ = run(server=contender(nimble, strong, steady))
    measured = results["server"]
    assert measured.settings == {"peak": "strong", "goodput": "steady", "lone": "nimble"}
    assert (measured.peak, median(measured.lone_ms)) == (64, 2)
    assert measured.goodputs == pytest.approx([50, 50])


def test_setting_that_is_best_at_nothing_stops_before_the_rounds():
    log = []
    run(server=contender(Fake("good", 64, log=log), Fake("poor", 20, lone_ms=9, log=log)))
    assert len(log) - log.index(("poor", "stopped")) > 10
    assert log[-1] == ("good", "stopped")


def test_contenders_take_turns_on_the_same_loads():
    log = []
    run(a=contender(Fake("a", 64, log=log)), b=contender(Fake("b", 64, log=log)))
    turns = [(name, load) for name, load in log if load != "stopped" and load.count == SIZES.peak]
    assert len(turns) == 8
    assert all(turns[n][0] != turns[n + 1][0] for n in range(0, 8, 2))
    assert [load for name, load in log if name == "a"] == [x for name, x in log if name == "b"]


def test_equal_rates_follow_one_by_one_and_spare_a_slow_contender():
    fakes = {
        "packed": Fake("packed", 200),
        "one-by-one": Fake("one", 100),
        "fifo": Fake("fifo", 60),
    }
    results, _ = run(**{name: contender(fake) for name, fake in fakes.items()})
    assert served_report.equal_rate_rows(list(results.values())) == [
        ["p99 ms at equal load", "50.0/s", "70.0/s", "90.0/s"],
        ["packed", "200", "800", "3,200"],
        ["one", "200", "800", "3,200"],
        ["fifo", "200", "-", "-"],
    ]


def test_library_has_no_goodput():
    results, _ = run(call=contender(Fake("a", 50), serves=False), server=contender(Fake("b", 50)))
    call = results["call"]
    assert (call.peak, call.goodputs, call.searched, call.equal) == (50, [], [], [])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"scale": 1.001}, "with slow, answers are off by 1.0e-03"),
        ({"scale": math.nan}, "off by inf"),
        ({"errors": 1}, "1 of 4 requests failed"),
    ],
)
def test_fault_in_any_setting_leaves_no_result(fault, message):
    fast, slow = Fake("fast", 64), Fake("slow", 20, **fault)
    results, remarks = run(server=contender(fast, slow))
    assert (results, fast.running, slow.running) == ({}, False, False)
    assert message in remarks.failures[0]


def test_contender_that_fails_in_a_round_leaves_the_others_measured():
    frail = Fake("frail", 64, fails_from_call=8)
    results, remarks = run(frail=contender(frail), sound=contender(Fake("sound", 64)))
    assert (list(results), len(results["sound"].goodputs)) == (["sound"], 2)
    assert len(remarks.failures) == 1


def test_ratios_are_of_the_default_over_each_other_contender():
    results = {"packed": result("ours", 140, 90, 4), "triton": result("Triton", 70, 60, 8)}
    results["fifo"] = result("FIFO", 40, 0, 4)
    assert served_report.ratio_rows(results) == [
        ["Triton", "2.00", "1.50", "0.50"],
        ["FIFO", "3.50", "-", "1.00"],
    ]


def test_report_gives_a_limit_that_was_never_kept_as_a_bound(tmp_path):
    slow = result("slow", 160, searched=[Point(10, 20, 1, 101), Point(40, 20, 1, 500)])
    whole = report.Run("./run bench", "model", "machine", "float32", True, 8, 100)
    whole.served["text"] = {"packed": slow}
    report.write(whole, tmp_path)
    text = (tmp_path / "results.md").read_text()
    assert "< 10.0 |" in text
    assert "Target" not in text
    saved = json.loads((tmp_path / "results.json").read_text())
    assert saved["served"]["text"]["packed"]["peaks"] == [160]


def test_gpu_targets_include_the_absolute_figures():
    results = {"packed": result("packed", 36_000, lone_ms=1.4), "fifo": result("fifo", 8_000)}
    assert [row[-1] for row in served_report.gpu_target_rows(results)] == ["yes", "no", "no"]


def test_plot_rises_with_latency_and_leaves_out_rates_with_errors():
    points = [Point(10, 20, 1, 20), Point(30, 20, 1, 700), Point(40, 20, 1, 50, errors=9)]
    image = plot.draw("text", {"A & B": served_report.medians(points), "library": []}, 100)
    root = ElementTree.fromstring(image)
    _, _, width, height = map(float, root.get("viewBox").split())
    # Of the markers, only those of the data are clipped to the axes.
    markers = root.findall(".//{*}g[@clip-path]/{*}use")
    first, second = ((float(marker.get("x")), float(marker.get("y"))) for marker in markers)
    assert 0 < first[0] < second[0] < width
    assert height > first[1] > second[1] > 0
    labels = [text.text for text in root.findall(".//{*}text")]
    assert "A & B" in labels
    assert "library" not in labels
