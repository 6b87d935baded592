"""Tries a contender's settings, and keeps running the best for each measure."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from comparison.contender import Contender, Endpoint, Setting
from comparison.rounds import race
from comparison.served.traffic import Traffic
from harness.load import LoadError, worst_error

# The settings within this share of the best peak are all offered that share of it.
_BUSY_SHARE = 0.8


@dataclass(frozen=True)
class Trial:
    setting: str
    requests_per_second: float
    lone_ms: float
    # None if there was no need to offer it arrivals.
    busy_p99_ms: float | None
    error: float


@dataclass(frozen=True)
class Choice:
    trial: Trial
    endpoint: Endpoint


@dataclass(frozen=True)
class Selection:
    trials: list[Trial]
    peak: Choice
    goodput: Choice
    lone: Choice


def select(
    contender: Contender, traffic: Traffic, tolerance: float, passes: int, stack: ExitStack
) -> Selection:
    """`stack` stops the chosen settings. Raises LoadError if any setting gives a wrong answer."""
    with ExitStack() as trying:
        scopes = {setting: trying.enter_context(ExitStack()) for setting in contender.settings}
        endpoints = {setting: scopes[setting].enter_context(setting.start()) for setting in scopes}
        trials = _try(contender, endpoints, traffic, tolerance, passes)
        peak = max(trials, key=lambda setting: trials[setting].requests_per_second)
        lone = min(trials, key=lambda setting: trials[setting].lone_ms)
        busy = {s: trial.busy_p99_ms for s, trial in trials.items() if trial.busy_p99_ms}
        chosen = (peak, min(busy, key=busy.__getitem__, default=peak), lone)
        for setting in chosen:
            stack.enter_context(scopes[setting].pop_all())
    return Selection(list(trials.values()), *(Choice(trials[s], endpoints[s]) for s in chosen))


def _try(
    contender: Contender,
    endpoints: Mapping[Setting, Endpoint],
    traffic: Traffic,
    tolerance: float,
    passes: int,
) -> dict[Setting, Trial]:
    # The check also warms up, and gives the rate that sizes the next turn.
    checks = {s: _check(s, endpoint, traffic, tolerance) for s, endpoint in endpoints.items()}
    settings, passes = list(endpoints), passes if len(endpoints) > 1 else 1

    def peak(setting: Setting) -> float:
        return traffic.peak(endpoints[setting], checks[setting][0], contender.fewest, share=0.5)

    # A server with several instances is slow at first, so none is dropped on its first turn.
    first = {setting: peak(setting) for setting in settings}
    rates = race(settings, lambda setting: max(first[setting], peak(setting)), passes)
    lone = _race_latency(settings, lambda s: traffic.lone_ms(endpoints[s]), passes)
    busy_rate = _BUSY_SHARE * max(rates.values())

    def busy_p99_ms(setting: Setting) -> float:
        point = traffic.offer(endpoints[setting], busy_rate, share=0.25)
        return math.inf if point.errors else point.p99_ms

    able = [setting for setting in settings if rates[setting] >= busy_rate]
    busy = _race_latency(able, busy_p99_ms, passes) if contender.serves and len(able) > 1 else {}
    return {s: Trial(s.title, rates[s], lone[s], busy.get(s), checks[s][1]) for s in settings}


def _race_latency(
    settings: Sequence[Setting], latency: Callable[[Setting], float], passes: int
) -> dict[Setting, float]:
    speeds = race(settings, lambda setting: 1 / latency(setting), passes)
    return {setting: 1 / speed if speed else math.inf for setting, speed in speeds.items()}


def _check(
    setting: Setting, endpoint: Endpoint, traffic: Traffic, tolerance: float
) -> tuple[float, float]:
    """A rough rate, and the worst error."""
    expected = traffic.expected(traffic.requests(traffic.sizes.checked))
    outcome = traffic.check(endpoint)
    error = math.inf if outcome.answers is None else worst_error(outcome.answers, expected)
    if error > tolerance:
        raise LoadError(
            f"with {setting.title}, answers are off by {error:.1e}, "
            f"above the limit of {tolerance:.0e}"
        )
    return outcome.requests_per_second, error
