"""How bench/gpu.sh runs the parts of a stage."""

import re
import subprocess
import sys

import pytest

from gpu.runner import Part, Runner, Step
from gpu.stages import expected_seconds, stages, steps
from harness.paths import REPOSITORY


def shell(title, script):
    return Part(title, ["sh", "-c", script])


def step(*parts, seconds=0):
    return Step("stage", parts, seconds)


def test_a_failure_cancels_nothing_and_results_are_written_as_they_come(tmp_path):
    first = step(shell("first", "echo 42; echo detail >&2; echo the cause >&2; exit 3"))
    reader = shell("reader", f"grep -c 42 {tmp_path}/*.md")
    second = step(Part("missing", [tmp_path / "absent"]), reader)
    assert Runner(tmp_path, 600).run([first, second]) == ["first", "missing"]
    results = (tmp_path / "results.md").read_text()
    assert "first: FAILED (the cause)" in results
    assert "reader: passed" in results
    assert "detail" not in results
    assert "detail" in (tmp_path / "stage.log").read_text()


def test_a_part_that_hangs_is_stopped_with_what_it_started(tmp_path):
    # The child holds the output open, so the run could not end if it were left.
    hanging = shell("hanging", "sleep 600 & wait")
    later = step(shell("later", "true"), seconds=599)
    assert Runner(tmp_path, 600).run([step(hanging), later]) == ["hanging"]
    results = (tmp_path / "results.md").read_text()
    assert "stopped before it had finished" in results
    assert "later: passed" in results


def test_every_export_starts_once_after_its_library_and_beside_the_build(tmp_path):
    library, first, *others = steps(stages(tmp_path), shell("Build", "true"))
    assert [part.command[-1] for part in library.parts] == ["lengthwise_export"]
    assert len({part.title for part in first.parts}) == len(first.parts) == 7
    assert all("LENGTHWISE_EXPORT_LIBRARY" in part.variables for part in first.parts[1:])
    assert not any(part.title.startswith("Export") for step in others for part in step.parts)


def test_the_manuals_visit_runs_every_stage_in_order_and_each_command_fits(tmp_path):
    manual, known = (REPOSITORY / "docs/gpu.md").read_text(), stages(tmp_path)
    commands = re.findall(r"--minutes ([\d.]+) --stage ([\w ]+)", manual)
    assert [name for _, names in commands for name in names.split()] == list(known)
    assert sum(float(minutes) for minutes, _ in commands) < 30
    for minutes, names in commands:
        assert expected_seconds([known[name] for name in names.split()]) <= 60 * float(minutes)
    for name, stage in known.items():
        minutes = sum(seconds for _, seconds in stage.trials) / 60
        assert f"| `{name}` | {minutes:g} |" in manual


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["no-kit"], "bench/gpu_kit.sh"),
        (["--stage", "x"], "packed"),
        (["--minutes", "9"], "or more"),
    ],
)
def test_a_bad_argument_is_refused_before_any_work(arguments, message):
    command = ["env", f"PYTHON={sys.executable}", REPOSITORY / "bench/gpu.sh", *arguments]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 2
    assert message in finished.stderr
