"""Measures one contender on one workload. Every contender goes through the same steps."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from comparison.contender import Contender, Endpoint, Load, Outcome, Request, Setting
from harness.load import LoadError, worst_error

# A longer run goes round the same requests again.
_MAX_DISTINCT = 8192
_FEWEST = 20
_FEWEST_ALONE = 15


@dataclass(frozen=True)
class Effort:
    """Runs are sized to take about these times."""

    trial_seconds: float
    peak_seconds: float
    rate_seconds: float
    # The search for goodput halves its range this many times.
    rate_steps: int


EFFORTS = {
    "quick": Effort(1, 2, 2, 3),
    "standard": Effort(2, 5, 4, 4),
    "thorough": Effort(10, 30, 60, 6),
}


@dataclass(frozen=True)
class Method:
    effort: Effort
    in_flight: int
    p99_limit_ms: float
    # How many requests have their answers checked, and by how much each may be off.
    checked: int
    tolerance: float


@dataclass(frozen=True)
class Traffic:
    requests: Callable[[int], Sequence[Request]]
    expected: Callable[[Sequence[Request]], NDArray[np.float32]]

    def send(self, endpoint: Endpoint, load: Load) -> Outcome:
        """Only an open loop may have failures, which there mean overload."""
        outcome = endpoint(self.requests(min(load.count, _MAX_DISTINCT)), load)
        if outcome.errors and load.rate is None:
            raise LoadError(f"{outcome.errors} of {load.count} requests failed")
        return outcome


@dataclass(frozen=True)
class Trial:
    setting: str
    requests_per_second: float
    lone_ms: float
    error: float


@dataclass(frozen=True)
class Point:
    rate: float
    p50_ms: float
    p99_ms: float
    errors: int


@dataclass(frozen=True)
class Result:
    title: str
    # The setting with the highest throughput, which `peak` and `goodput` then used.
    setting: str
    peak: float
    # 0 if no rate that was tried kept the limit. None for a contender that does not serve.
    goodput: float | None
    trials: Sequence[Trial]
    points: Sequence[Point]

    @property
    def lone_ms(self) -> float:
        """The median at whichever setting suits a lone request."""
        return min(trial.lone_ms for trial in self.trials)

    @property
    def error(self) -> float:
        return max(trial.error for trial in self.trials)


def measure(contender: Contender, traffic: Traffic, method: Method) -> Result:
    """Raises LoadError if any setting gives a wrong answer or fails under a closed loop."""
    trials = [_try(setting, traffic, method, contender.fewest) for setting in contender.settings]
    best, setting = max(
        zip(trials, contender.settings, strict=True), key=lambda pair: pair[0].requests_per_second
    )
    effort = method.effort
    with setting.start() as endpoint:
        traffic.send(endpoint, Load(method.checked, method.in_flight))
        # Measured afresh, since the best of several short trials is also the luckiest.
        count = max(contender.fewest, _count(best.requests_per_second, effort.peak_seconds))
        peak = traffic.send(endpoint, Load(count, method.in_flight)).requests_per_second
        if not contender.serves:
            return Result(contender.title, setting.title, peak, None, trials, [])

        def offer(rate: float) -> Outcome:
            return traffic.send(endpoint, Load(_count(rate, effort.rate_seconds), rate=rate))

        goodput, points = find_goodput(offer, peak, method)
    return Result(contender.title, setting.title, peak, goodput, trials, points)


def find_goodput(
    offer: Callable[[float], Outcome], peak: float, method: Method
) -> tuple[float, list[Point]]:
    """The highest rate that was seen to keep the limit with no errors, and every rate tried."""
    low, high = 0.0, peak
    points: list[Point] = []
    for _ in range(method.effort.rate_steps):
        rate = (low + high) / 2
        # At so low a rate even the fewest requests would take far longer than was asked for.
        if points and _FEWEST / rate > 3 * method.effort.rate_seconds:
            break
        outcome = offer(rate)
        points.append(Point(rate, outcome.p50_ms, outcome.p99_ms, outcome.errors))
        if outcome.p99_ms <= method.p99_limit_ms and not outcome.errors:
            low = rate
        else:
            high = rate
    return low, sorted(points, key=lambda point: point.rate)


def _try(setting: Setting, traffic: Traffic, method: Method, fewest: int) -> Trial:
    expected = traffic.expected(traffic.requests(method.checked))
    seconds = method.effort.trial_seconds
    with setting.start() as endpoint:
        # This run also warms up, and gives the rate that sizes the next.
        first = traffic.send(endpoint, Load(method.checked, method.in_flight, keep_answers=True))
        error = math.inf if first.answers is None else worst_error(first.answers, expected)
        if error > method.tolerance:
            raise LoadError(
                f"with {setting.title}, answers are off by {error:.1e}, "
                f"above the limit of {method.tolerance:.0e}"
            )
        count = max(fewest, _count(first.requests_per_second, seconds))
        rate = traffic.send(endpoint, Load(count, method.in_flight)).requests_per_second
        alone = min(method.checked, max(_FEWEST_ALONE, round(rate * seconds / 4)))
        # An odd count has the workload's median length in the middle.
        lone_ms = traffic.send(endpoint, Load(alone | 1)).p50_ms
    return Trial(setting.title, rate, lone_ms, error)


def _count(rate: float, seconds: float) -> int:
    """A multiple of 20, so that exactly one in twenty of `skewed` is long."""
    return max(_FEWEST, 20 * round(rate * seconds / 20))
