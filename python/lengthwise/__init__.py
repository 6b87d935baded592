"""Runs PyTorch models on inputs of varying length: in this process, or on a Lengthwise server.

`map` and the names in `__all__` are the public interface. The submodules may change in any release.
Importing this package imports neither PyTorch nor gRPC. The clients need no PyTorch.
"""

import importlib
from typing import TYPE_CHECKING

from lengthwise.exporter.api import export
from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.report import ExportReport
from lengthwise.results import InferenceError, LoadError, ModelInfo, Reply, TensorInfo

__version__ = "0.1.0"

# `map` is left out, so that importing * does not hide Python's own.
__all__ = [
    "ArrowModel",
    "AsyncClient",
    "Client",
    "ExportError",
    "ExportReport",
    "InferenceError",
    "LoadError",
    "LocalModel",
    "ModelInfo",
    "Reply",
    "TensorInfo",
    "export",
    "load",
]

if TYPE_CHECKING:
    from lengthwise.client import AsyncClient, Client
    from lengthwise.local.arrow import ArrowModel
    from lengthwise.local.loading import load
    from lengthwise.local.model import LocalModel
    from lengthwise.mapping.api import map as map
else:
    _HOMES = {
        "ArrowModel": "local.arrow",
        "AsyncClient": "client",
        "Client": "client",
        "LocalModel": "local.model",
        "load": "local.loading",
        "map": "mapping.api",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'lengthwise' has no attribute '{name}'")
        return getattr(importlib.import_module(f"lengthwise.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "map", "__version__"]
