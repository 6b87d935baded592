"""How far a contender's answers are from those of eager PyTorch in float32."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from comparison.contender import Request
from comparison.per_core.batching import Batching, OneByOne
from comparison.per_core.contender import Runner
from harness.load import worst_error

Reference = Callable[[Sequence[Request]], NDArray[np.float32]]

# The batch that is compared with its rows alone.
_ROWS, _LENGTH = 4, 16


@dataclass(frozen=True)
class Accuracy:
    error: float
    mean_cosine: float
    least_cosine: float
    # How far answers in a batch are from the contender's own answers alone, as an error.
    batch_change: float


def measure(
    run: Runner, batching: Batching, sentences: Sequence[Request], reference: Reference
) -> Accuracy:
    batches = batching(sentences)
    answers, expected = run(batches).answers, reference([ids for b in batches for ids in b])
    cosines = (_unit(answers) * _unit(expected)).sum(axis=1)

    # Sentences seldom have equal lengths, which a peer's batch needs.
    longest = sorted({tuple(ids) for ids in sentences}, key=lambda ids: (len(ids), ids))[-_ROWS:]
    cut = [ids[: min(_LENGTH, len(longest[0]))] for ids in longest]
    together, alone = run([cut]).answers, run(OneByOne()(cut)).answers
    return Accuracy(
        error=max(worst_error(answers, expected), worst_error(together, reference(cut))),
        mean_cosine=float(cosines.mean()),
        least_cosine=float(cosines.min()),
        batch_change=worst_error(together, alone),
    )


def _unit(rows: NDArray[np.float32]) -> NDArray[np.float64]:
    wide = rows.astype(np.float64)
    return np.asarray(wide / np.linalg.norm(wide, axis=1, keepdims=True))
