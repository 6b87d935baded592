"""Sends load with `lengthwise-client bench`, and reads and writes its files."""

import json
import math
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from harness.paths import program
from harness.server import Server

WORKLOADS = ("text", "skewed", "uniform")

_RUN_SECONDS = 1800


class LoadError(RuntimeError):
    """The client failed, or a request did."""


@dataclass(frozen=True)
class Report:
    requests: int
    requests_per_second: float
    p50_ms: float
    p99_ms: float
    # Of all the cells that the model computed during the run, from 0 to 1.
    padding_share: float


def run_client(address: str, model: str, **flags: str | int | float | Path) -> dict[str, Any]:
    """The client's JSON report. If requests failed, `errors` counts them and `stderr` says why.

    Each keyword is a flag of the client: `save_replies=path` is `--save-replies path`.
    """
    command = [str(program("lengthwise-client")), "bench", "--json"]
    for name, value in {"address": address, "model": model, **flags}.items():
        command += [f"--{name.replace('_', '-')}", str(value)]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=_RUN_SECONDS)
    figures = json.loads(finished.stdout or "{}")
    if finished.returncode != 0 and not figures.get("errors"):
        raise LoadError(finished.stderr.strip())
    return {**figures, "stderr": finished.stderr.strip()}


def run_load(server: Server, model: str, **flags: str | int | float | Path) -> Report:
    """Takes the flags of `run_client`. Raises LoadError unless every request was answered."""
    before = _count_cells(server, model)
    try:
        figures = run_client(server.address, model, **flags)
        if figures["errors"]:
            raise LoadError(figures["stderr"])
    except LoadError as error:
        raise LoadError(f"{error}\nThe server's log:\n{server.log()}") from None
    real, padding = _count_cells(server, model) - before
    if not real:
        raise LoadError("the server's metrics show that no cell was computed")
    return Report(
        requests=figures["requests"],
        requests_per_second=figures["requests_per_second"],
        p50_ms=figures["p50_ms"],
        p99_ms=figures["p99_ms"],
        padding_share=float(padding / (real + padding)),
    )


def write_requests(path: Path, sequences: Iterable[Sequence[int]]) -> None:
    path.write_text("".join(json.dumps({"input_ids": list(ids)}) + "\n" for ids in sequences))


def read_requests(path: Path) -> list[list[int]]:
    return [json.loads(line)["input_ids"] for line in path.read_text().splitlines()]


def read_embeddings(path: Path, count: int) -> NDArray[np.float32]:
    """Saved replies as [count, width], in the order of the requests. None may be missing."""
    replies = [json.loads(line) for line in path.read_text().splitlines()]
    replies.sort(key=lambda reply: reply["index"])
    if [reply["index"] for reply in replies] != list(range(count)):
        raise LoadError(f"{path} does not hold one reply to each of {count} requests")
    return np.array([reply["outputs"]["embedding"] for reply in replies], dtype=np.float32)


def worst_error(actual: ArrayLike, expected: ArrayLike) -> float:
    """The worst element's error over the largest magnitude in its expected row.

    A NaN or another shape counts as an infinite error.
    """
    got, wanted = np.asarray(actual), np.asarray(expected)
    if got.shape != wanted.shape:
        return math.inf
    error = float((np.abs(got - wanted).max(axis=-1) / np.abs(wanted).max(axis=-1)).max())
    return math.inf if math.isnan(error) else error


def _count_cells(server: Server, model: str) -> NDArray[np.float64]:
    metrics = server.metrics()
    kinds = ("real", "padding")
    return np.array([metrics.sum("lengthwise_elements_total", model=model, kind=k) for k in kinds])
