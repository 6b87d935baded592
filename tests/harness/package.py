"""A model folder's package, run in this process with no server."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from lengthwise.exporter.annotation import Annotation
from lengthwise.exporter.packaging import compiler, saved_program
from lengthwise.exporter.packaging.folder import MODULE_FILE, PROGRAM_FILE
from lengthwise.exporter.samples.rows import collate, row_of
from lengthwise.exporter.target import Target


class Package:
    """The folder must have its program, whose record says how batches are laid out."""

    def __init__(self, folder: Path) -> None:
        record = saved_program.load(folder / PROGRAM_FILE)[1]
        self._annotation = Annotation.from_dict(record["annotation"])
        self._target = Target(**record["target"])
        self._run = compiler.load_package(folder / MODULE_FILE, self._target)

    def prepare(self, items: Sequence[Mapping[str, Any]]) -> Callable[[], Sequence[torch.Tensor]]:
        """Collates what callers would send. Only the result runs the batch, so it can be timed."""
        tensors = ({name: torch.as_tensor(x) for name, x in item.items()} for item in items)
        rows = [row_of(self._annotation, item) for item in tensors]
        batch = collate(self._annotation, rows)
        return partial(self._run, tuple(x.to(self._target.device) for x in batch))
