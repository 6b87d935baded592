"""Runs steps within one limit of time, and writes down what they print as it comes."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO


@dataclass(frozen=True)
class Part:
    """A command. What it prints on stdout is a result, and stderr is for the log."""

    title: str
    command: Sequence[str | Path]
    variables: Mapping[str, str] = field(default_factory=dict)
    # If not, stdout too is for the log.
    has_results: bool = True


@dataclass(frozen=True)
class Step:
    """Parts that run side by side, and how long they should take."""

    stage: str
    parts: Sequence[Part]
    seconds: float


class Runner:
    """Adds to `results.md` and to each stage's log in `output`. Its time starts when it is made."""

    def __init__(self, output: Path, seconds: float) -> None:
        self._output, self._stage = output, ""
        self._seconds, self._start = seconds, time.monotonic()
        self._writing = threading.Lock()

    def run(self, steps: Sequence[Step]) -> list[str]:
        """Runs every part, whatever becomes of the others. Returns the titles that fail.

        A step may use all the time that is left, but for what the later ones should take.
        """
        failed = []
        for done, step in enumerate(steps, 1):
            if step.stage != self._stage:
                self._stage = step.stage
                self.record(f"## {step.stage}\n")
            failed += self._run_step(step, self._seconds - sum(s.seconds for s in steps[done:]))
        return failed

    def record(self, text: str) -> None:
        with self._writing, (self._output / "results.md").open("a", encoding="utf-8") as file:
            print(text, file=file)

    def _run_step(self, step: Step, deadline: float) -> list[str]:
        failed: list[str] = []
        started: list[tuple[subprocess.Popen[str], threading.Thread]] = []
        try:
            for part in step.parts:
                process = _start(part)
                watcher = threading.Thread(target=self._watch, args=(part, process, failed))
                watcher.start()
                started.append((process, watcher))
            for _, watcher in started:
                watcher.join(deadline - self._elapsed())
        finally:
            for process, watcher in started:
                _stop(process)
                watcher.join()
        return failed

    def _watch(self, part: Part, process: subprocess.Popen[str], failed: list[str]) -> None:
        began, last_words, results = self._elapsed(), list[str](), list[str]()
        self._say(f"==> {part.title}")
        readers = [
            threading.Thread(target=self._read, args=pair)
            for pair in (
                (process.stdout, results if part.has_results else last_words),
                (process.stderr, last_words),
            )
        ]
        for reader in readers:
            reader.start()
        status = process.wait()
        _stop(process)
        for reader in readers:
            reader.join()
        cause = next(filter(None, reversed(last_words)), f"status {status}")
        verdict = "passed" if status == 0 else f"FAILED ({cause})"
        verdict = (
            "FAILED (stopped before it had finished)" if status == -signal.SIGKILL else verdict
        )
        line = f"{part.title}: {verdict} in {self._elapsed() - began:.0f} s"
        self._say(f"==> {line}")
        self.record("\n".join([f"**{line}**\n", *results, *([""] if results else [])]))
        if status != 0:
            failed.append(part.title)

    def _read(self, stream: IO[str], lines: list[str]) -> None:
        with stream:
            for line in stream:
                lines.append(line.rstrip())
                self._say(lines[-1])

    def _say(self, text: str) -> None:
        line = f"[{self._elapsed():3.0f} s] {text}"
        with (
            self._writing,
            (self._output / f"{self._stage}.log").open("a", encoding="utf-8") as file,
        ):
            print(line, file=file)
            print(line)

    def _elapsed(self) -> float:
        return time.monotonic() - self._start


def _start(part: Part) -> subprocess.Popen[str]:
    # Through env, so that a missing program fails its own part only.
    variables = [f"{name}={value}" for name, value in part.variables.items()]
    return subprocess.Popen(
        ["env", *variables, *part.command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        process_group=0,
    )


def _stop(process: subprocess.Popen[str]) -> None:
    """With the servers and compilers that it has started."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
