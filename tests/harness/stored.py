"""A model folder's module, run in this process with no server."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from lengthwise.exporter.annotation import Annotation
from lengthwise.exporter.graph.runtime import open_graph
from lengthwise.exporter.packaging import compiler, graph_file, saved_program
from lengthwise.exporter.packaging.folder import GRAPH_FILE, PACKAGE_FILE, PROGRAM_FILE
from lengthwise.exporter.samples import rows
from lengthwise.exporter.target import Target

Item = Mapping[str, Any]


class StoredModule:
    """Its package if it has one, and otherwise its graph, on the CPU."""

    def __init__(self, folder: Path) -> None:
        if (folder / PACKAGE_FILE).exists():
            record = saved_program.load(folder / PROGRAM_FILE)[1]
            self.annotation = Annotation.from_dict(record["annotation"])
            self._target = Target(**record["target"])
            self._run = compiler.load_package(folder / PACKAGE_FILE, self._target)
        else:
            self.annotation, self._target = graph_file.exported_annotation(folder), Target()
            self._run = open_graph(folder / GRAPH_FILE)

    def allowed(self, batches: Sequence[Sequence[Item]]) -> Sequence[Sequence[Item]]:
        """The same items one by one, unless any may share a batch."""
        is_limited = self.annotation.batching.mixing not in (None, "padded")
        return [[item] for batch in batches for item in batch] if is_limited else batches

    def prepare(self, items: Sequence[Item]) -> Callable[[], Sequence[torch.Tensor]]:
        """Collates what callers would send. Only the result runs the batch, so it can be timed."""
        tensors = ({name: torch.as_tensor(x) for name, x in item.items()} for item in items)
        batch = rows.collate(self.annotation, [rows.row_of(self.annotation, x) for x in tensors])
        return partial(self._run, tuple(x.to(self._target.device) for x in batch))
