"""What the exporter's steps and the client's `map` write to a log and to a terminal."""

import os
import pty
import sys
import time

import pytest

from lengthwise.client.job import Job
from lengthwise.exporter import progress


def count(items, shown: bool | None) -> None:
    with Job(items, concurrency=1, progress=shown, return_errors=False) as job:
        for item in items:
            job.add(job.count_item(), item)


def test_a_log_gets_a_line_for_each_step_and_note(capsys):
    with progress.step("Loading {model}"):
        progress.note("it is large")
    with pytest.raises(KeyError), progress.step("Tracing"):
        raise KeyError
    assert (
        capsys.readouterr().err == "Loading {model} ... 0 s\nNote: it is large\nTracing ... 0 s\n"
    )


def test_a_long_step_shows_a_log_that_it_is_alive(capsys, monkeypatch):
    monkeypatch.setattr(progress, "LOG_SECONDS", 0.01)
    log, deadline = "", time.monotonic() + 30
    with progress.step("Compiling"):
        while log.count("Compiling") < 3:
            assert time.monotonic() < deadline
            time.sleep(0.01)
            log += capsys.readouterr().err
    assert "\r" not in log


@pytest.mark.parametrize(
    ("items", "last"),
    [(range(5000), "5,000/5,000 items"), (iter(range(5000)), "5,000 items"), ([], "0 items")],
)
def test_map_gives_a_log_its_first_and_last_count(capsys, items, last):
    count(items, shown=True)
    log = capsys.readouterr().err
    assert "\r" not in log
    _, final = log.splitlines()
    assert final.startswith(last)


def test_map_is_silent_in_a_log_by_default(capsys):
    count(range(3), shown=None)
    assert capsys.readouterr().err == ""


def test_a_terminal_of_unknown_size_has_its_lines_redrawn(monkeypatch):
    screen, terminal = pty.openpty()
    with os.fdopen(screen) as reader, os.fdopen(terminal, "w") as writer:
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stderr", writer)
            with progress.step("Tracing"):
                progress.note("it is large")
            count(range(3), shown=None)
        print("END", file=writer, flush=True)
        reader.reconfigure(newline="\r\n")
        visible = [line.split("\r")[-2].rstrip() for line in iter(reader.readline, "END\r\n")]
    note, step, counted = visible
    assert note == "Note: it is large"
    assert step.startswith("Tracing ... ")
    assert counted.startswith("3/3 items")
