"""Measures servers on one workload. All stay up, and take turns while the others are idle."""

import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from statistics import median

from comparison.contender import Contender, Remarks, UnavailableError
from comparison.progress import say
from comparison.rounds import in_turn
from comparison.served.goodput import Search
from comparison.served.selection import Selection, Trial, select
from comparison.served.traffic import Point, Traffic
from harness.load import LoadError
from harness.server import ServerError
from lengthwise.exporter.target import TOLERANCES

# Every contender is offered these shares of this one's peak, or else of the highest.
_YARDSTICK = "one-by-one"
_EQUAL_SHARES = (0.5, 0.7, 0.9)
# Low rates take long, so those turns have this share of the arrivals.
_EQUAL_TRACE_SHARE = 0.25
_FIRST_GUESS = 0.9


@dataclass(frozen=True)
class Method:
    p99_limit_ms: float
    tolerance: float
    trial_passes: int
    # Between turns, since a server's threads spin for a while after their last work.
    pause_seconds: float = 0.25


@dataclass
class Result:
    title: str
    # The setting that each of peak, goodput and lone latency used.
    settings: dict[str, str]
    trials: list[Trial]
    # A figure for each turn.
    peaks: list[float] = field(default_factory=list)
    lone_ms: list[float] = field(default_factory=list)
    # A figure for each round, which is 0 if no rate kept the limit. A library has none.
    goodputs: list[float] = field(default_factory=list)
    # The turns of the search for goodput, and those at the rates that all contenders share.
    searched: list[Point] = field(default_factory=list)
    equal: list[Point] = field(default_factory=list)

    @property
    def peak(self) -> float:
        return median(self.peaks)

    @property
    def error(self) -> float:
        return max(trial.error for trial in self.trials)


def measure(
    contenders: Mapping[str, Contender], traffic: Traffic, method: Method, remarks: Remarks
) -> dict[str, Result]:
    """A contender that fails has no result, and `remarks` says why."""
    with ExitStack() as stack:
        rounds = _Rounds(traffic, method, remarks)
        for name, contender in contenders.items():
            rounds.enter(name, contender, stack)
        for index in range(traffic.sizes.served_rounds):
            say(f"Served: round {index + 1} of {traffic.sizes.served_rounds}")
            rounds.run_round()
    results = {name: entrant.result for name, entrant in rounds.entrants.items()}
    for result in results.values():
        # A search knew only the turns at the peak that came before it.
        result.goodputs = [min(goodput, result.peak) for goodput in result.goodputs]
    return results


@dataclass
class _Entrant:
    contender: Contender
    chosen: Selection
    result: Result
    search: Search | None = None


class _Rounds:
    def __init__(self, traffic: Traffic, method: Method, remarks: Remarks) -> None:
        self.entrants: dict[str, _Entrant] = {}
        self._traffic = traffic
        self._method = method
        self._remarks = remarks
        self._equal_rates: list[float] = []
        self._passes = 0

    def enter(self, name: str, contender: Contender, stack: ExitStack) -> None:
        say(f"Trying the settings of {contender.title}")
        method = self._method
        tolerance = TOLERANCES["float16"] if contender.approximates else method.tolerance
        with self._remarking(name):
            chosen = select(contender, self._traffic, tolerance, method.trial_passes, stack)
            say("; ".join(f"{t.requests_per_second:,.1f} with {t.setting}" for t in chosen.trials))
            choices = {"peak": chosen.peak, "goodput": chosen.goodput, "lone": chosen.lone}
            settings = {purpose: choice.trial.setting for purpose, choice in choices.items()}
            result = Result(contender.title, settings, chosen.trials)
            self.entrants[name] = _Entrant(contender, chosen, result)

    def run_round(self) -> None:
        self._each(self._closed_loops)
        self._each(self._begin_search)
        while any(e.search and e.search.next_rate() for e in self.entrants.values()):
            self._each(self._search)
        self._each(self._closed_loops)
        if len(self.entrants) > 1:
            self._equal_rates = self._equal_rates or self._choose_equal_rates()
            for rate in self._equal_rates:
                self._each(partial(self._offer_equal, rate))

    def _each(self, turn: Callable[[_Entrant], None]) -> None:
        self._passes += 1
        for name in in_turn(list(self.entrants), self._passes):
            with self._remarking(name):
                turn(self.entrants[name])
            time.sleep(self._method.pause_seconds)

    def _closed_loops(self, entrant: _Entrant) -> None:
        peak, lone = entrant.chosen.peak, entrant.chosen.lone
        guess, fewest = peak.trial.requests_per_second, entrant.contender.fewest
        entrant.result.peaks.append(self._traffic.peak(peak.endpoint, guess, fewest))
        entrant.result.lone_ms.append(self._traffic.lone_ms(lone.endpoint))

    def _begin_search(self, entrant: _Entrant) -> None:
        if entrant.contender.serves:
            result = entrant.result
            guess = median(result.goodputs) if result.goodputs else _FIRST_GUESS * result.peak
            entrant.search = Search(guess, result.peak, self._method.p99_limit_ms)

    def _search(self, entrant: _Entrant) -> None:
        if (search := entrant.search) and (rate := search.next_rate()):
            search.points.append(self._traffic.offer(entrant.chosen.goodput.endpoint, rate))
            if search.next_rate() is None:
                entrant.result.goodputs.append(search.goodput())
                entrant.result.searched += search.points

    def _choose_equal_rates(self) -> list[float]:
        peaks = {name: entrant.result.peak for name, entrant in self.entrants.items()}
        return [share * peaks.get(_YARDSTICK, max(peaks.values())) for share in _EQUAL_SHARES]

    def _offer_equal(self, rate: float, entrant: _Entrant) -> None:
        if entrant.contender.serves and rate < entrant.result.peak:
            point = self._traffic.offer(entrant.chosen.goodput.endpoint, rate, _EQUAL_TRACE_SHARE)
            entrant.result.equal.append(point)

    @contextmanager
    def _remarking(self, name: str) -> Iterator[None]:
        try:
            yield
        except UnavailableError as error:
            self._remarks.notes.append(f"{name} was not measured: {error}")
            self.entrants.pop(name, None)
        except (LoadError, ServerError, subprocess.TimeoutExpired) as error:
            say(f"{name} failed: {error}")
            self._remarks.failures.append(f"{name}: {error}")
            self.entrants.pop(name, None)
