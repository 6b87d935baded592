"""`lengthwise run --output`: an interrupted job goes on, and a finished output is never harmed."""

import json
import resource
import shutil
import subprocess

import numpy as np
import pytest
from serving import PATIENCE, run_program, wait_until, write_model
from toy_models import SUMS, sums

from harness.paths import program

LINES = [json.dumps({"x": [n + 0.5, n + 1.5]}) + "\n" for n in range(3000)]
MEANS = [n + 1.0 for n in range(len(LINES))]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("models") / "sums", sums, SUMS)


def run(folder, lines, output, *flags, **options):
    return run_program(
        "run", folder, "-", "--only", "mean", "-o", output, *flags, input="".join(lines), **options
    )


def means(output) -> list:
    if output.suffix == ".npy":
        return np.load(output).tolist()
    return [json.loads(line).get("mean") for line in output.read_text().splitlines()]


@pytest.mark.parametrize("name", ["out.jsonl", "out.npy"])
def test_after_a_full_disk_only_whole_rows_count(folder, name, tmp_path):
    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (7001, 7001))

    output = tmp_path / name
    assert run(folder, LINES[:9], output).returncode == 0
    failed = run(folder, LINES, output, "--resume", preexec_fn=fill_the_disk, restore_signals=False)
    assert failed.returncode == 1
    assert "cannot write to" in failed.stderr
    assert means(output) == MEANS[:9]
    resumed = run(folder, LINES, output, "--resume")
    assert "resuming after" in resumed.stderr
    assert (resumed.returncode, means(output)) == (0, MEANS)
    assert not output.with_name(f"{name}.partial").exists()


def test_resuming_refuses_whatever_has_changed(folder, tmp_path):
    output, other = tmp_path / "out.jsonl", shutil.copytree(folder, tmp_path / "other")
    (other / "model.yaml").write_text(SUMS.replace("max: 32", "max: 31"))
    assert run(folder, LINES[:5], output).returncode == 0
    for model, lines, flags, words in [
        (other, LINES[:9], (), "the model has changed"),
        (folder, LINES[:9], ("--keep", "id"), "the flags have changed"),
        (folder, LINES[1:9], (), "not for the first lines"),
        (folder, LINES[:4], (), "not for the first lines"),
    ]:
        refused = run(model, lines, output, "--resume", *flags)
        assert (refused.returncode, means(output)) == (1, MEANS[:5])
        assert words in refused.stderr
    output.write_text(output.read_text().replace("3", "4"))
    assert "is not as it was written" in run(folder, LINES, output, "--resume").stderr
    (tmp_path / ".out.jsonl.resume").unlink()
    assert "nothing says how it was made" in run(folder, LINES, output, "--resume").stderr


def test_failed_lines_still_count_and_replace_no_finished_output(folder, tmp_path):
    output, lines = tmp_path / "out.jsonl", [LINES[0], "null\n", LINES[2]]
    for flags in (), ("--resume",):
        failed = run(folder, lines, output, *flags)
        assert (failed.returncode, means(output)) == (1, [1, None, 3])
        assert "1 of 3 lines failed" in failed.stderr
    output.chmod(0o600)
    assert run(folder, LINES[:3], output).returncode == 0
    assert f"error records in {output}.partial" in run(folder, lines, output).stderr
    assert (means(output), output.stat().st_mode & 0o777) == (MEANS[:3], 0o600)


def test_a_second_job_is_locked_out_and_a_killed_one_goes_on(folder, tmp_path):
    output, partial = tmp_path / "out.jsonl", tmp_path / "out.jsonl.partial"
    command = [program("lengthwise"), "run", folder, "-", "--only", "mean", "-o", output]
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as first:
        print(*LINES[:5], sep="", end="", file=first.stdin, flush=True)
        wait_until(lambda: partial.exists() and partial.read_text().count("\n") == 5)
        assert "another run is writing" in run(folder, LINES, output, "--resume").stderr
        first.kill()
        first.wait(PATIENCE)
    assert not output.exists()
    assert "resuming after 5 results" in run(folder, LINES, output, "--resume").stderr
    assert means(output) == MEANS


def test_an_unknown_extension_is_refused(folder, tmp_path):
    assert "cannot write a .xlsx file" in run(folder, LINES, tmp_path / "out.xlsx").stderr
    assert list(tmp_path.iterdir()) == []
