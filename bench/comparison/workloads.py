"""The three mixes of lengths, as the same requests for every contender."""

import math
import random
from collections.abc import Callable, Sequence
from statistics import NormalDist, mean

SHORTEST, LONGEST = 4, 512

# BERT's markers.
_START, _END = 101, 102
_SHORT_SHARE = 0.95
_PER_STRATUM = 500


def _between(least: int, most: int, share: float) -> int:
    return min(most, least + math.floor(share * (most - least + 1)))


def _text(share: float) -> int:
    return max(SHORTEST, min(LONGEST, round(48 * math.exp(0.9 * NormalDist().inv_cdf(share)))))


def _skewed(share: float) -> int:
    if share < _SHORT_SHARE:
        return _between(SHORTEST, 10, share / _SHORT_SHARE)
    return _between(448, LONGEST, (share - _SHORT_SHARE) / (1 - _SHORT_SHARE))


# For each workload, the length that a given share of its requests do not exceed.
QUANTILES: dict[str, Callable[[float], int]] = {
    "text": _text,
    "skewed": _skewed,
    "uniform": lambda share: _between(SHORTEST, LONGEST, share),
}


def lengths(workload: str, count: int) -> list[int]:
    """Evenly spaced quantiles, shuffled. The same call gives the same lengths.

    Independent draws would make a short run's cost depend on how many long requests it happened
    to get, by more than the contenders differ.
    """
    chosen = [QUANTILES[workload]((index + 0.5) / count) for index in range(count)]
    random.Random(count).shuffle(chosen)
    return chosen


def requests(workload: str, count: int, words: Sequence[int]) -> list[list[int]]:
    """Random `words` between the two markers."""
    chooser = random.Random(count)
    return [[_START, *chooser.choices(words, k=n - 2), _END] for n in lengths(workload, count)]


def strata(workload: str, count: int, copies: int, words: Sequence[int]) -> list[list[int]]:
    """A few requests that stand for many: `copies` at the mean length of each of `count` strata.

    They have the workload's mean length, and those who sort them find equal lengths to batch, as
    they would in an endless queue. They come shuffled, and the same call gives the same requests.
    """
    many = sorted(lengths(workload, count * _PER_STRATUM))
    means = [round(mean(many[n : n + _PER_STRATUM])) for n in range(0, len(many), _PER_STRATUM)]
    chooser, chosen = random.Random(count), means * copies
    chooser.shuffle(chosen)
    return [[_START, *chooser.choices(words, k=n - 2), _END] for n in chosen]
