"""`lengthwise run`: a JSON Lines file through the engine."""

import contextlib
import json
import os
import pty
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from serving import PATIENCE, run_program, write_model
from torch import Tensor
from toy_models import POISON, SUMS, assert_sums, noise, sums

from harness.paths import program


def widen(x: Tensor) -> Tensor:
    return (x[:, None] > 0).expand(-1, 100_000).long()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    annotation = SUMS.replace("max: 32", "max: 32, overflow: keep_head")
    return write_model(tmp_path_factory.mktemp("models") / "sums", sums, annotation)


def as_lines(records) -> str:
    return "".join(json.dumps(record) + "\n" for record in records)


def results(text: str) -> list[dict]:
    return [json.loads(line) for line in text.splitlines()]


def test_results_keep_the_order_of_the_input(folder, tmp_path):
    rows = [noise(1 + i * 7 % 32, seed=i) + 3 for i in range(2500)]
    lines = as_lines({"id": i, "x": x.tolist()} for i, x in enumerate(rows))
    finished = run_program("run", folder, "-", "--keep", "id", "-o", tmp_path / "out", input=lines)
    assert (finished.returncode, finished.stdout) == (0, "")
    records = results((tmp_path / "out").read_text())
    assert [record.pop("id") for record in records] == list(range(2500))
    for x, record in list(zip(rows, records, strict=True))[::11]:
        assert_sums({name: np.array(value) for name, value in record.items()}, x)


def test_each_bad_line_gets_an_error_record_and_the_others_run(folder, tmp_path):
    bad = {
        '{"x": [1, 2': "not valid JSON",
        '{"x": [1, "two"]}': "the text 'two'",
        '{"text": NaN}': "bare NaN",
        '{"x": []}': "at least 1",
        '{"x": [[1, 2]]}': "with no batch axis",
        '{"x": [1], "label": 3}': "no input 'label'",
        "[1, 2]": "expected an object",
        f'{{"x": [{POISON}]}}': "poison",
        '{"x": [1\0]}': "zero byte",
        "[" * 4_000_000 + "]" * 4_000_000: "nests over 100 deep",
        " " * (2**26 + 1): "longer than 67108864 bytes",
    }
    file = tmp_path / "data.jsonl"
    with file.open("w") as out:
        out.writelines(f'{{"x": [1, 2]}}\n\n{line}\n' for line in bad)
    finished = run_program("run", folder, file, memory_mib=1024)
    records = results(finished.stdout)
    assert records[::2] == [{"sums": [1, 3], "mean": 1.5}] * len(bad)
    for i, (words, record) in enumerate(zip(bad.values(), records[1::2], strict=True)):
        assert record["line"] == 3 * i + 3
        assert words in record["error"]
    assert finished.returncode == 1
    assert "11 of 22 lines failed" in finished.stderr


def test_a_file_as_editors_save_it_gives_the_same_results(folder, tmp_path):
    file = tmp_path / "data.jsonl"
    file.write_bytes('\ufeff{"x": [1.0, 2e0]}\r\n\r\n  {"x": ["NaN"]}\t'.encode())
    assert results(run_program("run", folder, file).stdout) == [
        {"sums": [1, 3], "mean": 1.5},
        {"sums": ["NaN"], "mean": "NaN"},
    ]


def test_a_long_file_runs_to_its_end(folder):
    finished = run_program("run", folder, "-", input='{"x": [1, 3]}\n' * 400_000)
    assert (finished.returncode, finished.stdout.count('"mean":2.0')) == (0, 400_000)


def test_a_kept_field_keeps_every_digit(folder):
    kept = {"id": 12345678901234567890123, "more": [10**30, {"é": "\n"}]}
    line = as_lines([kept | {"x": [1]}])
    finished = run_program("run", folder, "-", "--keep", "id", "--keep", "more", input=line)
    assert results(finished.stdout) == [kept | {"sums": [1], "mean": 1}]


def test_a_line_that_was_cut_is_marked(folder):
    (record,) = results(run_program("run", folder, "-", input=as_lines([{"x": [1] * 33}])).stdout)
    assert (len(record["sums"]), record["truncated"]) == (32, True)


@pytest.mark.parametrize(
    ("encoding", "flags", "words"),
    [
        ("utf-16", [], "save it as UTF-8"),
        ("utf-8", ["-o", "data.jsonl"], "is the input file"),
        ("utf-8", ["-o", "/dev/full"], "cannot write"),
        ("utf-8", ["--keep", "mean"], "would clash"),
    ],
)
def test_a_run_that_cannot_work_stops_and_leaves_its_input(
    folder, tmp_path, encoding, flags, words
):
    data = '{"x": [1]}\n'.encode(encoding)
    (tmp_path / "data.jsonl").write_bytes(data)
    finished = run_program("run", folder, "data.jsonl", *flags, cwd=tmp_path)
    assert (finished.returncode, finished.stdout) == (1, "")
    assert words in finished.stderr
    assert (tmp_path / "data.jsonl").read_bytes() == data


def test_a_terminal_gets_a_progress_bar(folder, tmp_path):
    (tmp_path / "data.jsonl").write_text(as_lines([{"x": [1]}] * 3))
    screen, terminal = pty.openpty()
    command = [program("lengthwise"), "run", folder, tmp_path / "data.jsonl"]
    subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, timeout=PATIENCE, check=True)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # How a terminal reports its end.
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    assert b"\r\x1b[K[" + b"#" * 30 + b"] 100%  3 lines" in shown


def test_each_result_is_written_before_the_input_ends(folder):
    command = ["timeout", str(PATIENCE), program("lengthwise"), "run", folder, "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        for value in (1, 2):
            print(json.dumps({"x": [value]}), file=run.stdin, flush=True)
            assert json.loads(run.stdout.readline())["mean"] == value


def test_results_that_outrun_their_reader_stay_within_bounded_memory(tmp_path):
    annotation = """
        inputs: [{name: x, dtype: float32, shape: [b]}]
        outputs: [{name: y, dtype: int64, shape: [b, 100000]}]
        batching: {max_rows: 8}
    """
    folder = write_model(tmp_path / "wide", widen, annotation)
    (tmp_path / "data.jsonl").write_text(as_lines([{"x": 1}] * 2000))  # 1.6 GB of results.
    command = [program("lengthwise"), "run", folder, tmp_path / "data.jsonl", "--threads", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as run:
        starts = {run.stdout.readline()[:9] for _ in range(100)}
        status = Path(f"/proc/{run.pid}/status").read_text()
        run.kill()
    assert starts == {b'{"y":[1,1'}
    assert int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) < 700_000
