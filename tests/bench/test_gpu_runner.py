"""How bench/gpu.sh runs the parts of a stage."""

import subprocess
import sys

import pytest

from gpu.runner import Part, Runner
from harness.paths import REPOSITORY


def shell(title, script):
    return Part(title, ["sh", "-c", script])


def test_a_failure_cancels_nothing_and_results_are_written_as_they_come(tmp_path):
    steps = [
        [shell("first", "echo 42; echo detail >&2; echo the cause >&2; exit 3")],
        [Part("missing", [tmp_path / "absent"]), shell("reader", f"grep -c 42 {tmp_path}/*.md")],
    ]
    assert Runner(tmp_path, "stage", 600).run(steps) == ["first", "missing"]
    results = (tmp_path / "results.md").read_text()
    assert "first: FAILED (the cause)" in results
    assert "reader: passed" in results
    assert "detail" not in results
    assert "detail" in (tmp_path / "stage.log").read_text()


def test_a_part_that_hangs_is_stopped_with_what_it_started(tmp_path):
    # The child holds the output open, so the run could not end if it were left.
    hanging = shell("hanging", "sleep 600 & wait")
    assert Runner(tmp_path, "stage", 1).run([[hanging]]) == ["hanging"]
    assert "stopped before it had finished" in (tmp_path / "results.md").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["no-kit"], "bench/gpu_kit.sh"), (["--stage", "x"], "packed"), (["--minutes", "0"], "above")],
)
def test_a_bad_argument_is_refused_before_any_work(arguments, message):
    command = ["env", f"PYTHON={sys.executable}", REPOSITORY / "bench/gpu.sh", *arguments]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 2
    assert message in finished.stderr
