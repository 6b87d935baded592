"""One architecture: exported, run in mixed batches, and compared with the eager module."""

import contextlib
import copy
import io
import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from numpy.typing import NDArray

import lengthwise
from census.rows import KINDS, Item, answer_alone, draw_items
from census.subject import Subject
from harness.server import Server
from lengthwise.exporter import cli

Answers = Sequence[Sequence[NDArray[Any]]]

TOLERANCE = 1e-4
# Where float32 itself is further than that from float64, as it is on some loud or silent rows, two
# float32 answers may be this many times as far from each other.
_ROUNDINGS = 4
_FREE = ("packed", "padded")
_LONGEST_PUBLISHED = 96


@dataclass(frozen=True)
class Outcome:
    # packed, padded, equal lengths, alone or refused.
    batches: str
    error: float = 0.0
    is_wrong: bool = False
    remark: str = ""

    @property
    def is_free(self) -> bool:
        return self.batches in _FREE


def try_subject(subject: Subject) -> Outcome:
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stderr(io.StringIO()):
        try:
            settings, notes, items, answers = _served(subject, Path(scratch))
        except lengthwise.ExportError as error:
            return Outcome("refused", remark=str(error))
    mixing = settings.get("batching", {}).get("mixing")
    batches = (mixing or settings.get("layout", "padded")).replace("_", " ")
    errors = [_error(subject, *pair) for pair in zip(items, answers, strict=True)]
    wrong = [
        f"{KINDS[number % len(KINDS)]} row {number} is off by {error:.1e}"
        for number, (error, allowed) in enumerate(errors)
        if error > allowed
    ]
    worst = max(error for error, _ in errors)
    return Outcome(batches, worst, bool(wrong), "; ".join([*wrong, *notes]))


def _served(subject: Subject, scratch: Path) -> tuple[Any, Sequence[str], list[Item], Answers]:
    folder = scratch / "model"
    notes: Sequence[str] = ()
    if subject.is_published:
        arguments = [_saved(subject, scratch), str(folder), "--max-length", str(_LONGEST_PUBLISHED)]
        with contextlib.redirect_stdout(io.StringIO()):
            cli.main([*arguments, "--debug"])
    else:
        keys: Any = {
            name: getattr(subject, name) for name in ("inputs", "example", "lengths", "outputs")
        }
        notes = lengthwise.export(subject.module, folder, **keys).notes
    settings = yaml.safe_load((folder / "model.yaml").read_text())
    # The default policy avoids padding where it can, which would leave little to check.
    mixed = {"grouper": "fifo", "max_rows": len(KINDS), "max_wait": "300ms", "max_elements": 2**20}
    batching = {"batching": settings.get("batching", {}) | mixed}
    (folder / "model.yaml").write_text(yaml.safe_dump(settings | batching))
    items = draw_items(settings)
    with Server(folder, "--threads", "1") as server, lengthwise.Client(server.address) as client:
        replies = client.map(items, concurrency=len(items), progress=False)
        mixing = client.info().properties["mixing"]
    # The server's own check may have limited it further.
    settings["batching"] = {} if mixing == "padded" else {"mixing": mixing}
    names = [output["name"] for output in settings["outputs"]]
    return settings, notes, items, [[reply[name] for name in names] for reply in replies]


def _saved(subject: Subject, scratch: Path) -> str:
    model: Any = subject.module
    model.save_pretrained(scratch / "source")
    return str(scratch / "source")


def _error(subject: Subject, item: Item, answer: Sequence[NDArray[Any]]) -> tuple[float, float]:
    """How far the answer is from the eager module's, and how far it may be."""
    expected = answer_alone(subject, item, torch.float32)
    error = _distance(answer, expected)
    if error <= TOLERANCE or math.isinf(error):
        return error, TOLERANCE
    wide = copy.deepcopy(subject)
    wide.module.double()
    return error, _ROUNDINGS * _distance(expected, answer_alone(wide, item, torch.float64))


def _distance(actual: Sequence[NDArray[Any]], expected: Sequence[NDArray[Any]]) -> float:
    """The worst element's error over its output's largest magnitude. NaN must match NaN."""
    worst = 0.0
    for got, wanted in zip(actual, expected, strict=True):
        if got.shape != wanted.shape or (np.isnan(got) != np.isnan(wanted)).any():
            return math.inf
        differs = (got != wanted) & ~np.isnan(wanted)
        if differs.any():
            with np.errstate(divide="ignore"):
                worst = max(worst, np.abs(got - wanted)[differs].max() / np.nanmax(np.abs(wanted)))
    return float(worst)
