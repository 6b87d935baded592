"""The engine, built from python/native. Import it through `lengthwise.local.native`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

# A name, a datatype of the protocol, an array or JSON, and each row's own shape in JSON or "".
Output: TypeAlias = tuple[str, str, Any, str]
# The outputs and whether an input was cut, or None, a status's name and a message.
Outcome: TypeAlias = tuple[list[Output], bool] | tuple[None, str, str]

def why_no_gpu() -> str:
    """Empty if there is one."""

def limit_spinning() -> None:
    """The OpenMP threads that help the calling thread then sleep soon after their work."""

class Model:
    """Raises ValueError if it cannot be loaded. Any use in a forked child raises RuntimeError."""

    # What loading logged: whether each line is a warning, and its text.
    log: list[tuple[bool, str]]

    def __init__(
        self, folder: os.PathLike[str], settings: Mapping[str, str], batching: str, /
    ) -> None: ...
    def describe(self) -> str:
        """In JSON."""

class Job:
    """Calls with the same options, whose outcomes come in order. No wait is longer than 50 ms."""

    def __init__(
        self, model: Model, outputs: Sequence[str], parameters: str, may_have_batch_axis: bool, /
    ) -> None: ...
    def has_room(self, wait: bool, /) -> bool:
        """Each of the next three requires that."""

    def add_tensors(self, tensors: dict[str, NDArray[Any]], /) -> None:
        """They are contiguous, have the inputs' types, and are read until their outcome comes."""

    def add_texts(
        self, texts: tuple[Any, ...], pairs: tuple[Any, ...], is_batch: bool, /
    ) -> None: ...
    def add_error(self, message: str, /) -> None: ...
    def close(self) -> None:
        """No more will be added."""

    def take(self, wait: bool, /) -> list[Outcome]: ...
    def is_done(self) -> bool: ...
    def items_run(self) -> int: ...
    def cancel(self) -> None: ...
