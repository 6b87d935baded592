"""Each benchmark's path for Lengthwise itself, on a tiny model: for its answers, not its time."""

import subprocess
import sys
from dataclasses import replace
from functools import partial

import pytest

import overhead
from comparison import report, workloads
from comparison.contender import Remarks
from comparison.effort import EFFORTS
from comparison.models import MODELS, Sizes
from comparison.per_core import part as per_core
from comparison.served import method, ours
from comparison.served import part as served
from comparison.served.traffic import Traffic
from comparison.subject import Subject
from harness.load import worst_error
from harness.paths import REPOSITORY
from harness.random_models import save_word_tokenizer
from harness.stored import StoredModule
from lengthwise.exporter.target import TOLERANCES

FEW = Sizes(
    checked=8,
    lengths=2,
    copies=2,
    core_rounds=1,
    peak=20,
    lone=3,
    trace=20,
    served_rounds=1,
    longest_seconds=1,
)
TINY = replace(MODELS["minilm"], layers=1, width=32, heads=2, sizes=FEW)
LIMIT = TOLERANCES["float32"]


@pytest.fixture(scope="module")
def subject(tmp_path_factory):
    home = tmp_path_factory.mktemp("tiny")
    TINY.save_random_source(home / "source")
    save_word_tokenizer(home / "source")
    return Subject(TINY, "cpu", home, home / "exports")


def as_run(subject, remarks):
    return report.Run("", "tiny", "", subject.dtype, True, 4, 1e5, remarks=remarks)


def test_on_one_core(subject):
    remarks = Remarks()
    contenders = per_core.prepare(["lengthwise"], ["float32", "int8"], subject, remarks)
    run = as_run(subject, remarks)
    run.per_core = per_core.compare(contenders, subject, EFFORTS["standard"], remarks)
    assert remarks == Remarks()
    assert len(run.per_core.results) == 4
    for result in run.per_core.results:
        assert result.accuracy.error < TOLERANCES[result.precision]
        assert result.accuracy.batch_change < LIMIT
    assert "Lengthwise, one by one" in report.format_report(run)


def test_as_a_server(subject, tmp_path):
    remarks, names = Remarks(), [*ours.POLICIES, "text"]
    requests = partial(workloads.requests, "text", words=subject.words)
    traffic = Traffic(requests, subject.expected, FEW, 4)
    plan = method.Method(p99_limit_ms=1e5, tolerance=LIMIT, trial_passes=1, pause_seconds=0)
    run = as_run(subject, remarks)
    results = method.measure(served.prepare(names, subject, remarks), traffic, plan, remarks)
    assert remarks == Remarks()
    assert list(results) == names
    assert max(result.error for result in results.values()) < LIMIT
    run.served["text"] = results
    report.write(run, tmp_path)
    assert "text over HTTP" in report.format_report(run)


@pytest.mark.parametrize("layout", ["packed", "padded"])
def test_a_package_with_no_server(subject, layout):
    requests = workloads.requests("text", 5, subject.words)
    run = StoredModule(subject.folder(layout)).prepare([{"input_ids": ids} for ids in requests])
    assert worst_error(run()[0].numpy(), subject.expected(requests)) < LIMIT


def test_the_simulators_table(subject):
    script = REPOSITORY / "bench/measure_table.py"
    command = [sys.executable, script, subject.folder("padded"), "--max-elements", "16"]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert [line.rpartition(",")[0] for line in lines] == ["rows,length", "1,8", "1,16", "2,8"]


def test_a_model_that_does_nothing():
    figures, traced = overhead.measure_all(count=200, rounds=1)
    assert [len(rounds) for rounds in figures.values()] == [1, 1, 1]
    assert traced > 0
