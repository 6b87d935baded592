"""Talks to the workers in peers/, a line of JSON at a time."""

import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from comparison import machine, peers
from comparison.contender import UnavailableError
from comparison.per_core.batching import Batches
from comparison.per_core.contender import Runner, Turn
from harness.paths import REPOSITORY


@contextmanager
def talking(
    python: Path, script: str, runtime: str, *words: Path | str
) -> Iterator[Callable[[Any], Any]]:
    """The worker is pinned to one core, and waits without using it between turns."""
    folders = ("bench", "python", "tests") if runtime == "lengthwise" else ("bench",)
    path = {"PYTHONPATH": ":".join(str(REPOSITORY / folder) for folder in folders)}
    with tempfile.NamedTemporaryFile() as log:
        with machine.one_core():
            process = subprocess.Popen(
                [python, peers.FILES / script, runtime, *words],
                env=peers.variables() | peers.ONE_THREAD | path,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

        def ask(question: Any) -> Any:
            assert process.stdin is not None
            assert process.stdout is not None
            with suppress(BrokenPipeError):
                print(json.dumps(question), file=process.stdin, flush=True)
            if not (line := process.stdout.readline()):
                status, last = process.wait(), peers.tail(Path(log.name).read_text())
                raise UnavailableError(f"it exited with status {status}:\n{last}")
            return json.loads(line)

        try:
            yield ask
        finally:
            process.kill()
            process.communicate()


@contextmanager
def start(python: Path, runtime: str, model: Path, precision: str) -> Iterator[Runner]:
    with talking(python, "worker.py", runtime, model, precision) as ask:

        def run(batches: Batches) -> Turn:
            reply = ask(batches)
            return Turn(reply["seconds"], np.array(reply["answers"], np.float32))

        yield run
