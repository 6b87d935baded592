"""What the comparison on one core needs from a runtime."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from comparison.per_core.batching import Batches, Batching

# From the most exact to the least.
PRECISIONS = ("float32", "float16", "bfloat16", "int8")


@dataclass(frozen=True)
class Turn:
    seconds: float
    # [requests, width], in the order of the batches.
    answers: NDArray[np.float32]


# Raises UnavailableError if the runtime fails.
Runner = Callable[[Batches], Turn]


@dataclass(frozen=True, eq=False)
class Variant:
    """One form of the model in one process. Contenders that share a variant share the process."""

    title: str
    start: Callable[[], AbstractContextManager[Runner]]


@dataclass(frozen=True)
class Contender:
    """Its settings are every variant with every batching."""

    title: str
    precision: str
    variants: Sequence[Variant]
    batchings: Sequence[Batching]
    ours: bool = False
    # Whether it approximates by design even in float32, so that its error is no failure.
    approximates: bool = False
