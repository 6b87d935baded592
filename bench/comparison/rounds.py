"""Measuring in rounds of short turns, so that a host's drift falls on all contenders alike."""

from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import TypeVar

T = TypeVar("T")


def in_turn(contenders: Sequence[T], round_index: int) -> Sequence[T]:
    """Every other round runs backwards, which cancels a steady drift."""
    return contenders[::-1] if round_index % 2 else contenders


def take_turns(calls: Mapping[T, Callable[[], float]], rounds: int) -> dict[T, list[float]]:
    """What each call returned in each round."""
    figures: dict[T, list[float]] = {key: [] for key in calls}
    for index in range(rounds):
        for key in in_turn(list(calls), index):
            figures[key].append(calls[key]())
    return figures


def ratios(above: Sequence[float], below: Sequence[float]) -> list[float]:
    """Within each round, where a host's drift is least."""
    return [first / second for first, second in zip(above, below, strict=True)]


def spread(values: Sequence[float]) -> float:
    """Half the range, over the median."""
    middle = median(values)
    return (max(values) - min(values)) / 2 / middle if middle else 0.0


def format_median(values: Sequence[float]) -> str:
    """Such as `81.3 ± 2%`."""
    figure = f"{median(values):,.1f}"
    return f"{figure} ± {spread(values):.0%}" if len(values) > 1 else figure


def race(settings: Sequence[T], rate: Callable[[T], float], passes: int) -> dict[T, float]:
    """Each setting's best rate. After the first pass, only the faster half goes on, or two.

    Noise only slows a turn down, and so does being the first, so the best turn is the fairest.
    """
    best = dict.fromkeys(settings, 0.0)
    running = list(settings)
    for index in range(passes):
        for setting in in_turn(running, index):
            best[setting] = max(best[setting], rate(setting))
        running = sorted(running, key=best.__getitem__)[-max(2, len(running) // 2) :]
    return best
