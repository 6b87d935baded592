"""Bursts above capacity, in which every request has a deadline."""

import json
import random
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.load import run_client
from harness.server import Server
from soaking.findings import Finding
from soaking.models import LONGEST, Heavy, write_model

_DEADLINE = "500ms"
_LONG_SHARE = 0.05
_LIGHT_LOAD = 0.3
_LEAST_GOODPUT = 0.9
_LEAST_SHARE = 0.4
_MOST_SLOWDOWN = 2
# A shared machine's speed drifts, so capacity and bursts are measured by turns, and summed.
_ROUNDS = 5

# Inclusive. Heavy costs in proportion to length.
_LONG, _SHORT = (LONGEST * 7 // 8, LONGEST), (4, LONGEST // 4)
_MEAN_LENGTH = _LONG_SHARE * statistics.mean(_LONG) + (1 - _LONG_SHARE) * statistics.mean(_SHORT)

Figures = dict[str, Any]


@dataclass(frozen=True)
class _Callers:
    """Long and short requests come from two clients, which share the model equally."""

    server: Server
    files: Path

    def send(self, kind: str, **flags: str | float) -> Figures:
        return run_client(self.server.address, "heavy", requests=self.files / kind, **flags)

    def lightly(self, capacity: float) -> Figures:
        return self.send("short", rate=_LIGHT_LOAD * capacity, count=100, timeout=_DEADLINE)

    def at_rate(self, rate: float, seconds: float) -> tuple[Figures, Figures]:
        def send(kind: str, share: float, seed: int) -> Figures:
            return self.send(
                kind, rate=rate * share, duration=seconds, timeout=_DEADLINE, seed=seed
            )

        with ThreadPoolExecutor() as pool:
            long, short = pool.map(send, ("long", "short"), (_LONG_SHARE, 1 - _LONG_SHARE), (1, 2))
        return long, short


@dataclass(frozen=True)
class _Round:
    capacity: float
    before: Figures
    long: Figures
    short: Figures
    after: Figures

    def work(self) -> tuple[float, float]:
        """Of the long and the short requests that were answered, in requests of the mean length."""
        return (
            _answered(self.long) * statistics.mean(_LONG) / _MEAN_LENGTH,
            _answered(self.short) * statistics.mean(_SHORT) / _MEAN_LENGTH,
        )

    def goodput(self) -> float:
        return sum(self.work()) / float(max(self.long["seconds"], self.short["seconds"]))


def overload(scratch: Path, seconds: float) -> list[Finding]:
    _write_requests(scratch)
    findings = []
    with Server(write_model(scratch / "heavy", Heavy()), "--threads", "1") as server:
        callers = _Callers(server, scratch)
        for factor in (2, 5):
            rounds = [_run_round(callers, factor, seconds) for _ in range(_ROUNDS)]
            findings += [*_judge_bursts(factor, rounds), _judge_recovery(factor, rounds)]
    return findings


def _run_round(callers: _Callers, factor: int, seconds: float) -> _Round:
    capacity = callers.send("both", concurrency=64, duration=seconds)["requests_per_second"]
    before = callers.lightly(capacity)
    long, short = callers.at_rate(factor * capacity, seconds)
    # The burst's clients return at most one deadline after it ends.
    done = _Round(capacity, before, long, short, after=callers.lightly(capacity))
    print(f"{factor} x {capacity:.0f} requests/s: {done.goodput():.0f} in time", file=sys.stderr)
    return done


def _write_requests(folder: Path) -> None:
    draw = random.Random(0)
    long = [draw.randint(*_LONG) for _ in range(round(1000 * _LONG_SHARE))]
    short = [draw.randint(*_SHORT) for _ in range(1000 - len(long))]
    both = draw.sample(long + short, 1000)
    for kind, lengths in {"long": long, "short": short, "both": both}.items():
        (folder / kind).write_text("".join(json.dumps({"x": [1] * n}) + "\n" for n in lengths))


def _answered(figures: Figures) -> int:
    return int(figures["requests"] - figures["errors"])


def _share_answered(bursts: list[Figures]) -> float:
    return sum(map(_answered, bursts)) / sum(int(burst["requests"]) for burst in bursts)


def _judge_bursts(factor: int, rounds: list[_Round]) -> list[Finding]:
    goodput = statistics.mean(each.goodput() for each in rounds)
    capacity = statistics.mean(each.capacity for each in rounds)
    long_share = _share_answered([each.long for each in rounds])
    short_share = _share_answered([each.short for each in rounds])
    long, short = map(sum, zip(*(each.work() for each in rounds), strict=True))
    return [
        Finding(
            f"{factor}x: each caller gets at least {_LEAST_SHARE:.0%} of the work",
            f"{long / (long + short):.0%} for the long requests",
            min(long, short) >= _LEAST_SHARE * (long + short),
        ),
        Finding(
            f"{factor}x: at least {_LEAST_GOODPUT:.0%} of capacity answered in time",
            f"{goodput:.0f} of {capacity:.0f} requests/s",
            goodput >= _LEAST_GOODPUT * capacity,
        ),
        Finding(
            f"{factor}x: the longest answered at least half as often",
            f"{long_share:.0%} of the longest, {short_share:.0%} of the rest",
            long_share >= short_share / 2,
        ),
    ]


def _judge_recovery(factor: int, rounds: list[_Round]) -> Finding:
    before = statistics.mean(each.before["p90_ms"] for each in rounds)
    after = statistics.mean(each.after["p90_ms"] for each in rounds)
    errors = sum(each.after["errors"] for each in rounds)
    return Finding(
        f"{factor}x: latency back to normal within a second",
        f"p90 {after:.1f} ms after, {before:.1f} before",
        errors == 0 and after <= _MOST_SLOWDOWN * before,
    )
