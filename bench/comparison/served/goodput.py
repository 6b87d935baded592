"""The search for the rate of arrivals at which p99 reaches its limit."""

import math
from dataclasses import dataclass, field

from comparison.served.traffic import Point

# The ratio between neighbouring rates. A good guess is bracketed in two turns.
_STEP = 1.15
_MOST_TURNS = 8
_LEAST_SHARE = 1 / 16


@dataclass
class Search:
    """Offer `next_rate()` and append the result to `points`, until there is no next rate."""

    guess: float
    # No higher rate can last, however well a short turn bears it.
    peak: float
    limit_ms: float
    points: list[Point] = field(default_factory=list)

    def next_rate(self) -> float | None:
        low, high = self._bracket()
        least = _LEAST_SHARE * self.peak
        # Steps grow, in case the guess was far off.
        step = _STEP ** (2 ** max(0, len(self.points) - 2))
        if len(self.points) == _MOST_TURNS:
            return None
        if low and high:
            return math.sqrt(low.rate * high.rate) if high.rate / low.rate > _STEP**2.5 else None
        if low:
            return min(self.peak, low.rate * step) if low.rate < self.peak else None
        if high:
            return max(least, high.rate / step) if high.rate > least else None
        return max(least, min(self.peak, self.guess / math.sqrt(_STEP)))

    def goodput(self) -> float:
        """Interpolates the logarithm of p99 across the bracket. 0 if no rate kept the limit."""
        low, high = self._bracket()
        if low is None:
            return 0
        # With errors, p99 covers only the lucky requests.
        if high is None or high.errors:
            return low.rate
        share = math.log(self.limit_ms / low.p99_ms) / math.log(high.p99_ms / low.p99_ms)
        return low.rate + share * (high.rate - low.rate)

    def _bracket(self) -> tuple[Point | None, Point | None]:
        """The highest rate that kept the limit with no errors, and the lowest that did not."""
        points = sorted(self.points, key=lambda point: point.rate)
        kept = [point for point in points if point.p99_ms <= self.limit_ms and not point.errors]
        broke = [point for point in points if point not in kept]
        return kept[-1] if kept else None, broke[0] if broke else None
