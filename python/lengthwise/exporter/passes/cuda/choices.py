"""The ways in which one part of a graph can run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

# The cells of a full batch and of a lone request, at which alternatives are timed.
FULL_CELLS = 16384
LONE_CELLS = 64


@dataclass(frozen=True)
class Alternative:
    name: str
    # Does its work on one of the choice's workloads.
    run: Callable[..., object]
    # Puts it into the graph.
    apply: Callable[[], None]


@dataclass(frozen=True)
class Choice:
    """Choices with one `subject` take the same time, wherever they are in the graph."""

    subject: str
    # The last is what PyTorch does by itself. Of equally fast ones, the first is wanted.
    alternatives: Sequence[Alternative]
    # Makes arguments for `run`.
    workloads: Callable[[], Sequence[Sequence[Any]]]


Choose = Callable[[Choice], Alternative]


def plain(choice: Choice) -> Alternative:
    return choice.alternatives[-1]
