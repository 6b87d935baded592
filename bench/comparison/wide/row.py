"""One architecture, from its name to each contender's figures."""

import math
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from architectures import Architecture
from comparison.contender import UnavailableError
from comparison.per_core import worker
from comparison.per_core.batching import Batching
from comparison.wide import forms, items, method
from comparison.wide.items import Item
from lengthwise.exporter.samples.check import relative_error
from lengthwise.exporter.target import TOLERANCES

# Looser than ours, since to pass over a peer's fastest setting would flatter us.
_PEER_TOLERANCE = 1e-3


@dataclass(frozen=True)
class _Runner:
    ask: Callable[[Any], Any]
    model: Path
    batching: Batching
    expected: Sequence[torch.Tensor]

    def seconds(self, chosen: Sequence[Item], answers: str | None = None) -> float:
        batches = items.indices(self.batching, chosen)
        reply = self.ask({"model": str(self.model), "batches": batches, "answers": answers})
        if "error" in reply:
            raise UnavailableError(reply["error"])
        return float(reply["seconds"])

    def error(self, chosen: Sequence[Item]) -> float:
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            self.seconds(chosen, file.name)
            answers = list(np.load(file.name).values())
        expected = [self.expected[x.index] for batch in self.batching(chosen) for x in batch]
        return worst_error(answers, expected)


def worst_error(answers: Sequence[NDArray[Any]], expected: Sequence[torch.Tensor]) -> float:
    """Over the largest element of them all, since a lone score may be near zero."""
    if [x.shape for x in answers] != [x.shape for x in expected]:
        return math.inf
    joined = torch.cat([torch.from_numpy(x).flatten() for x in answers])
    return relative_error(joined, torch.cat([x.flatten() for x in expected]))


def measure(
    architecture: Architecture, entries: Sequence[forms.Entry], effort: method.Effort
) -> dict[str, method.Result]:
    turn = items.turn(architecture)
    values = items.values(architecture, turn)
    with torch.no_grad():
        expected = [architecture.module(torch.from_numpy(x)[None])[0] for x in values]
    shapes = "dynamic" if architecture.lengths else "static"
    with ExitStack() as stack:
        file = stack.enter_context(tempfile.NamedTemporaryFile(suffix=".npz"))
        np.savez(file.name, *values)
        contenders = {}
        for entry in entries:
            words = ("tensor_worker.py", entry.runtime, file.name, shapes)
            ask = stack.enter_context(worker.talking(entry.python, *words))
            contenders[entry.title] = _contender(entry, ask, expected)
        return method.measure(contenders, turn, effort)


def _contender(
    entry: forms.Entry, ask: Callable[[Any], Any], expected: Sequence[torch.Tensor]
) -> method.Contender:
    settings = []
    for form, model in entry.models.items():
        for batching in entry.batchings:
            runner = _Runner(ask, model, batching, expected)
            title = ", ".join(filter(None, (form, batching.title)))
            settings.append(method.Setting(title, runner.seconds, runner.error))
    is_ours = entry.title == forms.OURS
    return method.Contender(settings, TOLERANCES["float32"] if is_ours else _PEER_TOLERANCE)
