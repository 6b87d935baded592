"""What the method needs from anything that it measures."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

# The token ids of one request.
Request = Sequence[int]


class UnavailableError(RuntimeError):
    """A peer cannot run on this machine. The message says why, and goes into the report."""


@dataclass
class Remarks:
    """Sentences for the report. A failure also fails the command."""

    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Load:
    """Send `count` requests, going round the set if it is smaller."""

    count: int
    in_flight: int = 1
    # Poisson arrivals per second. If set, `in_flight` is ignored and latency counts from when each
    # request was due.
    rate: float | None = None
    keep_answers: bool = False


@dataclass(frozen=True)
class Outcome:
    """The figures cover the requests that succeeded. With none, latencies are infinite."""

    requests_per_second: float
    p50_ms: float
    p99_ms: float
    errors: int = 0
    # [requests, width], if they were asked for and no request failed.
    answers: NDArray[np.float32] | None = field(default=None, compare=False)


class Endpoint(Protocol):
    def __call__(self, requests: Sequence[Request], load: Load, /) -> Outcome: ...


@dataclass(frozen=True, eq=False)
class Setting:
    """One way to run a contender. Leaving the context stops all that `start` started."""

    title: str
    start: Callable[[], AbstractContextManager[Endpoint]]


@dataclass(frozen=True)
class Contender:
    title: str
    settings: Sequence[Setting]
    # False for a library call, which has no arrivals and so no goodput.
    serves: bool = True
    # Whether it takes text, and so pays for tokenizing.
    tokenizes: bool = False
    # Whether it takes short cuts in float32 by design, and so gets the tolerance of float16.
    approximates: bool = False
    # The fewest requests in a run that measures its throughput fairly.
    fewest: int = 0
