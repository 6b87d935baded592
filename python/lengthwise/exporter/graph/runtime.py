"""The server's graph runtime, in this process."""

import ctypes
import functools
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lengthwise.exporter.errors import ExportError, explained
from lengthwise.exporter.graph.serializing import Serialized

Run = Callable[[Sequence[Tensor]], Sequence[Tensor]]

_LIBRARY = Path(__file__).parents[2] / "_engine" / "lib" / "liblengthwise_export.so"
_FIX = (
    "On Linux x86-64, install Lengthwise's wheel with its `export` extra. In a checkout, run "
    "`./run build`. For a build against another PyTorch, name that build's "
    f"{_LIBRARY.name} in LENGTHWISE_EXPORT_LIBRARY."
)


@functools.cache
def _operators() -> Any:
    path = Path(os.environ.get("LENGTHWISE_EXPORT_LIBRARY") or _LIBRARY)
    if not path.is_file():
        raise ExportError(
            f"an export is checked on the server's runtime, but {path} is missing. ", _FIX
        )
    with explained(f"{path} does not load beside PyTorch {torch.__version__}", _FIX):
        # torch.ops.load_library would hide the reason for a failure.
        ctypes.CDLL(str(path.absolute()))
    return torch.ops.lengthwise_runtime


def require_runtime() -> None:
    _operators()


@functools.cache
def allows(name: str) -> bool:
    """Whether a graph may call an ATen operator, such as "aten::add.Tensor"."""
    return bool(_operators().allows(name))


def open_graph(
    path: Path, device: str = "cpu", *, uses_kernels: bool = True, uses_int16: bool | None = None
) -> Run:
    """Loads it as a server does. Without the kernels, a CPU runs what a GPU would.

    `uses_int16` overrules both the graph and the processor.
    """
    major, minor = (0, 0) if device == "cpu" else torch.cuda.get_device_capability(device)
    graph = _operators().open(
        str(path), torch.device(device), 10 * major + minor, uses_kernels, uses_int16
    )
    return lambda batch: graph.run(list(batch))


def load_graph(serialized: Serialized) -> Run:
    """On the CPU, with no file."""
    text = json.dumps({**serialized.members, "weights": dict.fromkeys(serialized.weights, 0)})
    graph = _operators().make(text, serialized.weights)
    return lambda batch: graph.run(list(batch))
