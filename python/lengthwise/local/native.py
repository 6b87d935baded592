"""Finds the compiled parts of the package, and the PyTorch that they need."""

import functools
import importlib
import importlib.metadata
import importlib.util
from typing import TYPE_CHECKING, Any

from lengthwise.results import LoadError

if TYPE_CHECKING:
    from lengthwise import _native

# LibTorch's package loader and TorchScript are outside its stable interface.
TORCH_SERIES = "2.14"

NOT_BUILT = (
    "this copy of lengthwise has only the clients and the exporter. On Linux x86-64, install the "
    "wheel that `./run package` writes. In a checkout, run `./run build`."
)
_FIX = f"Run: pip install 'torch=={TORCH_SERIES}.*'"


def require_torch() -> None:
    """It does not import PyTorch, which takes a second."""
    try:
        version = importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        raise LoadError(f"running a model needs PyTorch, which is not installed. {_FIX}") from None
    if not version.startswith(f"{TORCH_SERIES}."):
        raise LoadError(
            f"this lengthwise is built for PyTorch {TORCH_SERIES}, and {version} is installed. "
            f"{_FIX}"
        )


@functools.cache
def engine() -> Any:
    """The module that _native.pyi describes."""
    if importlib.util.find_spec("lengthwise._native") is None:
        raise LoadError(NOT_BUILT)
    require_torch()
    # This loads LibTorch, for which the engine has no search path of its own.
    importlib.import_module("torch")
    try:
        return importlib.import_module("lengthwise._native")
    except ImportError as error:
        raise LoadError(f"the engine does not load beside this PyTorch: {error}. {_FIX}") from None


def new_job(*arguments: Any) -> "_native.Job":
    job: _native.Job = engine().Job(*arguments)
    return job
