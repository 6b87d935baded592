"""Bulk callers and short ones on one model, with every answer checked."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

import lengthwise
from harness.server import Server
from soaking.findings import Finding
from soaking.models import LONGEST, Heavy, write_model

_JOB_ROWS = 6000  # More than the queue holds.
_KINDS = 7
_MOST_SHARE_OF_A_JOB = 0.05


def mix_bulk_and_short(scratch: Path, seconds: float) -> list[Finding]:
    print("Mixing bulk and short callers", file=sys.stderr)
    module = Heavy(256)
    folder = write_model(scratch / "bulk", module)
    # No two are equal, since a request runs such rows once.
    rows = np.random.default_rng(0).integers(_KINDS, size=(_JOB_ROWS, LONGEST)).astype("f4")
    with torch.no_grad():
        right = module(torch.arange(float(_KINDS))[:, None]).numpy()[:, 0]
    end = time.monotonic() + 3 * seconds
    wrong, lock = 0, threading.Lock()

    def repeat(server: Server, x: np.ndarray, rows_in_a_call: int) -> list[float]:
        nonlocal wrong
        took = []
        with lengthwise.Client(server.address) as client:
            while (began := time.monotonic()) < end:
                parts = [x[at : at + rows_in_a_call] for at in range(0, len(x), rows_in_a_call)]
                replies = client.map(parts) if len(parts) > 1 else [client.infer(x)]
                took.append(time.monotonic() - began)
                found = np.concatenate([reply["y"] for reply in replies])
                with lock:
                    wrong += not np.allclose(found, right[x.astype(int)], atol=1e-5)
                time.sleep(0.02)
        return took

    with Server(folder) as server, ThreadPoolExecutor() as pool:
        jobs = [pool.submit(repeat, server, rows, size) for size in (_JOB_ROWS, 100)]
        queries = [pool.submit(repeat, server, rows[n : n + 1, :8], 1) for n in range(3)]
        shortest_job = min(min(job.result()) for job in jobs)
        waits = [took for query in queries for took in query.result()]
    return [
        Finding(
            "Bulk and short callers: each is answered, and rightly", f"{wrong} wrong", not wrong
        ),
        Finding(
            f"No query takes {_MOST_SHARE_OF_A_JOB:.0%} as long as a job",
            f"{1e3 * max(waits):.0f} ms at most, of {len(waits)}, beside {shortest_job:.1f} s",
            max(waits) < _MOST_SHARE_OF_A_JOB * shortest_job,
        ),
    ]
