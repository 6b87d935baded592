"""Python tools for the Lengthwise inference server: a client, and an exporter of PyTorch models.

The names in `__all__` are the public interface. The submodules may change in any release.
Importing this package imports neither PyTorch, which only `export` needs, nor gRPC.
"""

import importlib
from typing import TYPE_CHECKING

from lengthwise.exporter.api import export
from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.report import ExportReport

__version__ = "0.1.0"

__all__ = [
    "AsyncClient",
    "Client",
    "ExportError",
    "ExportReport",
    "InferenceError",
    "ModelInfo",
    "Reply",
    "TensorInfo",
    "export",
]

if TYPE_CHECKING:
    from lengthwise.client import AsyncClient, Client, InferenceError, ModelInfo, Reply, TensorInfo
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'lengthwise' has no attribute '{name}'")
        return getattr(importlib.import_module("lengthwise.client"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
