"""What a bulk job and another caller's short queries do to each other."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from harness.server import Server

# Between queries, so that they take little of the server.
_MEAN_PAUSE = 0.04
_WARM_UP = 0.5


@dataclass(frozen=True)
class Interference:
    """Times are in seconds, and `batch` is the mean of the job's own batches."""

    p99_alone: float
    p99_beside: float
    batch: float
    # Of the job's rate alone, with the time that the queries take alone given back to it.
    bulk_rate: float

    @property
    def batches_added(self) -> float:
        return (self.p99_beside - self.p99_alone) / self.batch


def interfere(
    server: Server, job: Callable[[], object], query: Callable[[], object], seconds: float
) -> Interference:
    """Runs `job` again and again. It is alone and has company by turns, so that drift cancels."""
    alone = _time_queries(query, seconds / 2)
    stop, beside = threading.Event(), []

    def keep_busy() -> None:
        while not stop.is_set():
            job()

    def counts() -> np.ndarray:
        metrics = server.metrics()
        names = ("compute_seconds_sum", "compute_seconds_count")
        work = metrics.sum("lengthwise_elements_total", kind="real")
        return np.array([time.monotonic(), work, *(metrics.sum(f"lengthwise_{x}") for x in names)])

    quiet, shared, turns = np.zeros(4), np.zeros(4), 4
    before = counts()
    query()
    query_work = (counts() - before)[1]
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(keep_busy)
        try:
            time.sleep(_WARM_UP)
            for _ in range(turns):
                began = counts()
                time.sleep(seconds / turns)
                quiet += (middle := counts()) - began
                beside += _time_queries(query, seconds / turns)
                shared += counts() - middle
        finally:
            stop.set()
        running.result()
    left = shared[0] - len(beside) * float(np.mean(alone))
    return Interference(
        p99_alone=float(np.percentile(alone, 99)),
        p99_beside=float(np.percentile(beside, 99)),
        batch=float(quiet[2] / quiet[3]),
        bulk_rate=float((shared[1] - len(beside) * query_work) / left / (quiet[1] / quiet[0])),
    )


def _time_queries(query: Callable[[], object], seconds: float) -> list[float]:
    pauses, took = np.random.default_rng(0), []
    end = time.monotonic() + seconds
    while (began := time.monotonic()) < end:
        query()
        took.append(time.monotonic() - began)
        time.sleep(pauses.exponential(_MEAN_PAUSE))
    return took
