"""Very many rows: in the queue at once, and in a file."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import lengthwise
from harness.paths import program
from harness.server import Server
from soaking.findings import Finding
from soaking.models import First, write_model

_SHORT_QUEUE = 40_000
_REQUEST_ROWS = 4000
_MOST_RATIO = 12
_ROUNDS = 3
_UNLIMITED = "max_queue: 1000000"


def drain(scratch: Path) -> list[Finding]:
    findings = []
    for name, batching in {"batched": "", "alone": ", grouper: fifo, max_rows: 1"}.items():
        print(f"Draining long queues, {name}", file=sys.stderr)
        folder = write_model(
            scratch / name, First(), output="b", longest=8, batching=_UNLIMITED + batching
        )
        short = long = 0.0
        with Server(folder, "--threads", "1") as server:
            for _ in range(_ROUNDS):
                # As many rows in all, since the kernel counts processor time in coarse ticks.
                short += sum(_cost(server, name, _SHORT_QUEUE) for _ in range(10)) / 10
                long += _cost(server, name, 10 * _SHORT_QUEUE)
        findings.append(
            Finding(
                f"Ten times the queue in about ten times the processor time, {name}",
                f"{long / short:.1f} times, at {1e5 * long / _ROUNDS / _SHORT_QUEUE:.1f} us a row",
                long <= _MOST_RATIO * short,
            )
        )
    return findings


def _cost(server: Server, model: str, rows: int) -> float:
    """The server's processor time for so many rows, all sent at once."""
    distinct = np.arange(4 * _REQUEST_ROWS, dtype="f4").reshape(-1, 4)
    requests = [distinct] * (rows // _REQUEST_ROWS)
    with lengthwise.Client(server.address, model=model) as client:
        before = server.cpu_seconds()
        client.map(requests, concurrency=len(requests))
        return server.cpu_seconds() - before


def run_long_file(scratch: Path, lines: int) -> list[Finding]:
    print(f"Running {lines:,} lines", file=sys.stderr)
    folder = write_model(scratch / "first", First(), output="b")
    with (scratch / "lines").open("w") as file:
        file.writelines(f'{{"x": [{line}{", 0" * (line % 9)}]}}\n' for line in range(lines))
    command = [str(program("lengthwise")), "run", str(folder), "lines", "--output", "results"]
    began = time.monotonic()
    status = subprocess.run([*command, "--threads", "1"], cwd=scratch, check=False).returncode
    seconds = time.monotonic() - began
    with (scratch / "results").open() as results:
        right = sum(json.loads(result) == {"y": line} for line, result in enumerate(results))
    return [
        Finding(
            "lengthwise run answers each line, in order",
            f"{right:,} of {lines:,} in {seconds:.0f} s",
            right == lines and status == 0,
        )
    ]
