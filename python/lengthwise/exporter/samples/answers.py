"""A task's final answers, as a model's own library gives them and as the server will.

Each holds the library's answer as numbers. It makes the same numbers of the module's outputs, by
the settings that the folder has, and spells them as the server's JSON.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

# Each row's outputs, without the batch axis.
Outputs = Sequence[Sequence[Tensor]]

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": torch.clone,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "softmax": lambda logits: logits.softmax(-1),
}
_LABELS_RECORDED = 5
_DIGITS = 7


@dataclass(frozen=True)
class Answer(ABC):
    expected: Tensor

    @abstractmethod
    def made_of(self, rows: Outputs, within: float) -> Tensor:
        """Numbers like `expected`. `within` is how far each may be off."""

    def spelled(self, values: Tensor, rows: Outputs, within: float) -> Any | None:
        """`values` in the server's JSON. None if an error of `within` could make it another."""
        return _numbers(values)

    def scale(self, rows: Outputs) -> float:
        """What an error is relative to."""
        return _largest(self.expected)


@dataclass(frozen=True)
class Question:
    # What was asked, for a message.
    subject: str
    # Its line of answers.jsonl, but for the answer. None keeps it out, so that a load stays quick.
    line: Mapping[str, Any] | None
    # What the server will give the module for it: each row's inputs, by name.
    items: Sequence[Mapping[str, Tensor]] = ()
    answer: Answer | None = None


@dataclass(frozen=True)
class Embedding(Answer):
    normalizes: bool = True

    def made_of(self, rows: Outputs, within: float) -> Tensor:
        vector = rows[0][0]
        return torch.nn.functional.normalize(vector, dim=0) if self.normalizes else vector


@dataclass(frozen=True)
class Closeness(Answer):
    """Of two rows."""

    similarity: Callable[[Tensor, Tensor], Tensor]

    def made_of(self, rows: Outputs, within: float) -> Tensor:
        return self.similarity(rows[0][0], rows[1][0]).reshape(())

    def scale(self, rows: Outputs) -> float:
        own = [_largest(self.similarity(row[0], row[0])) for row in rows]
        return 2 * max(1.0, _largest(self.expected), *own)


@dataclass(frozen=True)
class TokenEmbeddings(Answer):
    is_query: bool

    def made_of(self, rows: Outputs, within: float) -> Tensor:
        vectors, kept = rows[0]
        return vectors if self.is_query else vectors[kept != 0]


@dataclass(frozen=True)
class SparseEmbedding(Answer):
    max_active: int | None

    def made_of(self, rows: Outputs, within: float) -> Tensor:
        """Which of two entries that nearly tie for the last place is kept, the library decides."""
        vector = rows[0][0]
        last, first_out = self._edge(vector)
        size = vector.abs()
        is_in = (size > first_out + within) | ((self.expected != 0) & (size >= last - within))
        return vector * is_in if first_out else vector

    def spelled(self, values: Tensor, rows: Outputs, within: float) -> Any | None:
        last, first_out = self._edge(rows[0][0])
        if first_out and last - first_out <= within:
            return None
        indices = values.nonzero().flatten().tolist()
        return [
            {"index": i, "value": x}
            for i, x in zip(indices, _numbers(values[indices]), strict=True)
        ]

    def _edge(self, vector: Tensor) -> tuple[float, float]:
        """The least size that is kept, and the greatest that is not."""
        if self.max_active is None or self.max_active >= len(vector):
            return 0.0, 0.0
        last, first_out = vector.abs().topk(self.max_active + 1).values[-2:].tolist()
        return last, first_out


@dataclass(frozen=True)
class _Scores(Answer):
    """A score is as uncertain as the logits that it is made from."""

    def scale(self, rows: Outputs) -> float:
        return max(1.0, *map(_largest, rows[0]))


@dataclass(frozen=True)
class Labels(_Scores):
    labels: Sequence[str]
    activation: str

    def made_of(self, rows: Outputs, within: float) -> Tensor:
        return _ACTIVATIONS[self.activation](rows[0][0].flatten())

    def spelled(self, values: Tensor, rows: Outputs, within: float) -> Any | None:
        best = values.argsort(descending=True)[:_LABELS_RECORDED].tolist()
        # ImageNet has two cranes.
        unique = [i for i in best if self.labels.count(self.labels[i]) == 1]
        return [{"label": self.labels[i], "score": _numbers(values[i])} for i in unique] or None


@dataclass(frozen=True)
class Relevance(_Scores):
    activation: str

    def made_of(self, rows: Outputs, within: float) -> Tensor:
        return _ACTIVATIONS[self.activation](rows[0][0].flatten())

    def spelled(self, values: Tensor, rows: Outputs, within: float) -> Any | None:
        return {"score": _numbers(values[0])}


@dataclass(frozen=True)
class Tags(_Scores):
    """The score of the best label of each token at `places`, with no aggregation."""

    places: Sequence[int]
    labels: Sequence[str]

    def made_of(self, rows: Outputs, within: float) -> Tensor:
        return rows[0][0][list(self.places)].softmax(-1).amax(-1)

    def spelled(self, values: Tensor, rows: Outputs, within: float) -> Any | None:
        logits = rows[0][0]
        tags = [
            {"index": place, "entity": self.labels[int(logits[place].argmax())], "score": score}
            for place, score in zip(self.places, _numbers(values), strict=True)
            if _lead(logits[place]) > 2 * within
        ]
        return tags or None


@dataclass(frozen=True)
class Span(_Scores):
    """The logits of starts and of ends. `offsets` are None outside the context."""

    offsets: Sequence[tuple[int, int] | None]
    longest: int

    def made_of(self, rows: Outputs, within: float) -> Tensor:
        return torch.stack(list(rows[0]))

    def spelled(self, values: Tensor, rows: Outputs, within: float) -> Any | None:
        spans = [
            (values[0, first] + values[1, last], start[0], end[1])
            for first, start in enumerate(self.offsets)
            for last, end in enumerate(self.offsets)
            if start and end and 0 <= last - first < self.longest
        ]
        scores = torch.stack([score for score, _, _ in spans])
        _, start, end = spans[int(scores.argmax())]
        return {"start": start, "end": end} if _lead(scores) > 4 * within else None


def _largest(values: Tensor) -> float:
    return float(values.abs().max()) if values.numel() else 0.0


def _lead(scores: Tensor) -> float:
    """Of the best over the next."""
    best = scores.topk(min(2, len(scores))).values
    return float(best[0] - best[1]) if len(best) == 2 else float("inf")


def _numbers(values: Tensor) -> Any:
    if values.dim() == 0:
        return float(f"{float(values):.{_DIGITS}g}")
    return [_numbers(part) for part in values]
