"""How far a quantized model's answers are from the float32 ones, in terms that matter to users."""

import math
import re
from collections.abc import Sequence

import torch
from torch import Tensor

from lengthwise.exporter.annotation import Annotation, Output
from lengthwise.exporter.report import Loss, Measure

# For each sample, its outputs.
Answers = Sequence[Sequence[Tensor]]

_DEFAULT_LIMITS: dict[Measure, float] = {"cosine": 0.002, "top label": 0.02, "order": 0.02}
_SCORES = re.compile(r"logit|score|prob", re.IGNORECASE)


def worst_loss(
    annotation: Annotation, actual: Answers, expected: Answers, limit: float | None
) -> Loss:
    """That of the output which is nearest to its limit, or furthest past it."""
    losses = []
    for index, output in enumerate(annotation.outputs):
        pairs = [(a[index], e[index]) for a, e in zip(actual, expected, strict=True)]
        measure = _measure_for(output, [e for _, e in pairs])
        value = float(_LOSSES[measure](pairs).mean().nan_to_num(1.0))
        allowed = _DEFAULT_LIMITS[measure] if limit is None else limit
        losses.append(Loss(output.name, measure, value, allowed, len(pairs)))
    return max(losses, key=lambda loss: loss.value / loss.limit)


def distortion(actual: Answers, expected: Answers) -> float:
    """The squared error over the squared size, summed over the outputs.

    Unlike the agreement of labels, it shows one layer's small part in the loss.
    """
    total = 0.0
    for got, wanted in zip(zip(*actual, strict=True), zip(*expected, strict=True), strict=True):
        a, e = (torch.cat([item.double().flatten() for item in x]) for x in (got, wanted))
        if a.shape != e.shape:
            return math.inf
        total += float(((a - e).square().nansum() / e.square().nansum()).nan_to_num(0.0))
    return total


def _measure_for(output: Output, items: Sequence[Tensor]) -> Measure:
    if not items[0].is_floating_point():
        return "top label"
    if all(item.numel() == 1 for item in items):
        return "order"
    return "top label" if _SCORES.search(output.name) else "cosine"


def _cosine(pairs: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    def loss(actual: Tensor, expected: Tensor) -> float:
        if actual.shape != expected.shape or torch.equal(actual, expected):
            return float(actual.shape != expected.shape)
        a, e = actual.double().flatten(), expected.double().flatten()
        return max(1 - float(a @ e / (a.norm() * e.norm())), 0.0)

    return torch.tensor([loss(*pair) for pair in pairs])


def _top_label(pairs: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """An output with a label for each token or frame counts each. An integer is a label already."""

    def labels(item: Tensor) -> Tensor:
        is_scores = item.is_floating_point() and item.numel() > 0
        if not is_scores:
            return item.flatten()
        return torch.where(item.isnan().any(-1), -1, item.argmax(-1)).flatten()

    differs = [
        labels(a) != labels(e) if a.shape == e.shape else torch.ones(labels(e).shape).bool()
        for a, e in pairs
    ]
    return torch.cat(differs).double()


def _order(pairs: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """For each two samples, whether their scores have changed places."""
    actual, expected = (torch.stack([x.reshape(()) for x in xs]) for xs in zip(*pairs, strict=True))
    first, second = torch.triu_indices(len(pairs), len(pairs), offset=1)
    kept = (actual[first] - actual[second]) * (expected[first] - expected[second]) >= 0
    return (~kept).double()


_LOSSES = {"cosine": _cosine, "top label": _top_label, "order": _order}
