"""Talks to peers/worker.py."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from comparison import machine, peers
from comparison.contender import UnavailableError
from comparison.per_core.batching import Batches
from comparison.per_core.contender import Runner, Turn
from harness.paths import REPOSITORY


@contextmanager
def start(python: Path, runtime: str, model: Path, precision: str) -> Iterator[Runner]:
    """The worker is pinned to one core, and waits without using it between turns."""
    variables = peers.variables()
    if runtime == "lengthwise":
        variables["PYTHONPATH"] = f"{REPOSITORY / 'python'}:{REPOSITORY / 'tests'}"
    with tempfile.NamedTemporaryFile() as log:
        with machine.one_core():
            process = subprocess.Popen(
                [python, peers.FILES / "worker.py", runtime, model, precision],
                env=variables | peers.ONE_THREAD,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

        def run(batches: Batches) -> Turn:
            assert process.stdin is not None
            assert process.stdout is not None
            with suppress(BrokenPipeError):
                print(json.dumps(batches), file=process.stdin, flush=True)
            if not (line := process.stdout.readline()):
                status, last = process.wait(), peers.tail(Path(log.name).read_text())
                raise UnavailableError(f"it exited with status {status}:\n{last}")
            reply = json.loads(line)
            return Turn(reply["seconds"], np.array(reply["answers"], np.float32))

        try:
            yield run
        finally:
            process.kill()
            process.communicate()
