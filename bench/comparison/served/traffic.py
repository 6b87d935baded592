"""The turns that a served contender is given. A turn of one kind always has the same requests."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from comparison.contender import Endpoint, Load, Outcome, Request
from comparison.models import Sizes
from harness.load import LoadError

# A longer turn goes round the same requests again.
_MAX_DISTINCT = 8192
# Exactly one in twenty of `skewed` is long.
_MULTIPLE = 20


@dataclass(frozen=True)
class Point:
    rate: float
    requests: int
    p50_ms: float
    p99_ms: float
    errors: int = 0


@dataclass(frozen=True)
class Traffic:
    """Raises LoadError if a request fails, except in `offer`, where that means overload."""

    requests: Callable[[int], Sequence[Request]]
    expected: Callable[[Sequence[Request]], NDArray[np.float32]]
    sizes: Sizes
    in_flight: int

    def check(self, endpoint: Endpoint) -> Outcome:
        return self._send(endpoint, Load(self.sizes.checked, self.in_flight, keep_answers=True))

    def peak(self, endpoint: Endpoint, guess: float, fewest: int = 0, share: float = 1) -> float:
        """Requests per second in a closed loop, over `share` of a full turn."""
        count = _count(share * min(self.sizes.peak, guess * self.sizes.longest_seconds / 3))
        return self._send(endpoint, Load(max(fewest, count), self.in_flight)).requests_per_second

    def lone_ms(self, endpoint: Endpoint) -> float:
        # An odd count has the workload's median length in the middle.
        return self._send(endpoint, Load(self.sizes.lone | 1)).p50_ms

    def offer(self, endpoint: Endpoint, rate: float, share: float = 1) -> Point:
        """The same Poisson arrivals at every rate, only closer together or further apart."""
        count = _count(min(share * self.sizes.trace, rate * self.sizes.longest_seconds))
        outcome = self._send(endpoint, Load(count, rate=rate))
        return Point(rate, count, outcome.p50_ms, outcome.p99_ms, outcome.errors)

    def _send(self, endpoint: Endpoint, load: Load) -> Outcome:
        outcome = endpoint(self.requests(min(load.count, _MAX_DISTINCT)), load)
        if outcome.errors and load.rate is None:
            raise LoadError(f"{outcome.errors} of {load.count} requests failed")
        return outcome


def _count(wanted: float) -> int:
    return _MULTIPLE * max(1, round(wanted / _MULTIPLE))
