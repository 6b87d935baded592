"""One model on the real server: its answers in mixed batches, and its throughput."""

import math
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

import lengthwise
from harness.server import Server
from zoo.items import Item, items_for
from zoo.models import Model
from zoo.originals import load_original, transcriber

TOLERANCE = 1e-4

# The default policy avoids padding where it can, which would leave little to check.
_MIXED_ROWS = 4
_MIXING = {"grouper": "fifo", "max_rows": _MIXED_ROWS, "max_wait": "2s", "max_elements": 2**22}
_CALLERS = 64


@dataclass(frozen=True)
class Accuracy:
    error: float
    rows_per_batch: float
    # Of all the cells that the model computed. None for a packed model.
    padding_share: float | None
    # Of the original model on zero-padded inputs, if it takes no mask.
    plain_error: float | None
    # For speech: how many transcripts changed when served, and when plainly padded.
    changed_transcripts: tuple[int, int] | None
    # If `error` is against float64: that of the library's own float32.
    library_error: float | None = None

    @property
    def passed(self) -> bool:
        was_mixed = self.rows_per_batch > 1 and self.padding_share != 0
        return self.error <= TOLERANCE and was_mixed and not (self.changed_transcripts or [0])[0]


@dataclass(frozen=True)
class Throughput:
    """Inputs per second of the server's processor time, which other load disturbs little."""

    one_by_one: float
    together: float


def measure_accuracy(model: Model) -> Accuracy:
    items, original = items_for(model), load_original(model)
    expected = [original(item) for item in items]
    settings = yaml.safe_load((model.folder / "model.yaml").read_text())
    with _variant(model, {**settings, "batching": _MIXING}) as folder, Server(folder) as server:
        with lengthwise.Client(server.address) as client:
            served = client.map(items, concurrency=_CALLERS, progress=False)
        metrics = server.metrics()
    cells = metrics.sum("lengthwise_elements_total")
    padding = metrics.sum("lengthwise_elements_total", kind="padding")
    is_masked = any(entry.get("derive") == "lengths" for entry in settings["inputs"])
    plain = list(_plainly_padded(original, items, expected)) if is_masked else []
    changed, library_error, exact = None, None, expected
    if model.task == "speech":
        # Its own float32 rounds by nearly the whole tolerance, so both are held to float64.
        exact = list(map(load_original(model, torch.float64), items))
        library_error = worst_error(expected, exact)
        text = transcriber(model)
        texts = [text(outputs) for outputs in expected]
        served_changes, plain_changes = (
            sum(text(dict(outputs)) != alone for outputs, alone in zip(run, texts, strict=True))
            for run in (served, plain)
        )
        changed = served_changes, plain_changes
    return Accuracy(
        error=worst_error(served, exact),
        rows_per_batch=len(items) / metrics.sum("lengthwise_batches_total"),
        padding_share=None if settings.get("layout") == "packed" else padding / cells,
        plain_error=worst_error(plain, expected) if plain else None,
        changed_transcripts=changed,
        library_error=library_error,
    )


def measure_throughput(model: Model) -> Throughput:
    """With the folder as it was exported, and one pass over the inputs for each figure."""
    items = items_for(model)
    with (
        Server(model.folder, "--threads", "1", "--check", "off") as server,
        lengthwise.Client(server.address) as client,
    ):
        client.infer(items[0])
        rates = []
        for callers in (1, _CALLERS):
            start = server.cpu_seconds()
            client.map(items, concurrency=callers, progress=False)
            rates.append(len(items) / (server.cpu_seconds() - start))
    return Throughput(*rates)


def worst_error(actual: Sequence[Mapping[str, Any]], expected: Sequence[Item]) -> float:
    """The worst element's error over the largest magnitude of that input's own output."""
    errors = [
        np.abs(got[name] - wanted).max() / np.abs(wanted).max()
        if got[name].shape == wanted.shape
        else math.inf
        for got, outputs in zip(actual, expected, strict=True)
        for name, wanted in outputs.items()
    ]
    return float(np.nan_to_num(errors, nan=math.inf, posinf=math.inf).max())


@contextmanager
def _variant(model: Model, settings: Mapping[str, Any]) -> Iterator[Path]:
    """The model's folder with another model.yaml."""
    with tempfile.TemporaryDirectory(dir=model.folder.parent) as home:
        folder = Path(home) / model.name
        folder.mkdir()
        for file in model.folder.iterdir():
            if file.name != "model.yaml":
                (folder / file.name).hardlink_to(file)
        (folder / "model.yaml").write_text(yaml.safe_dump(dict(settings), sort_keys=False))
        yield folder


def _plainly_padded(
    original: Callable[[Item], Item], items: Sequence[Item], expected: Sequence[Item]
) -> Iterator[Item]:
    """What the unmasked model answers in batches like those served, cut back to each row."""
    for index, item in enumerate(items):
        [(name, values)] = item.items()
        mates = items[index - index % _MIXED_ROWS :][:_MIXED_ROWS]
        shapes = [mate[name].shape for mate in mates]
        ends = [(0, max(sizes) - own) for own, *sizes in zip(values.shape, *shapes, strict=True)]
        outputs = original({name: np.pad(values, ends)})
        yield {key: outputs[key][: len(wanted)] for key, wanted in expected[index].items()}
