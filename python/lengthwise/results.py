"""What calls return and raise."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self


class InferenceError(Exception):
    """A call failed.

    Attributes:
        code: The name of the gRPC status, such as "INVALID_ARGUMENT".
        message: The server's reason, or why none could be reached.
        index: Which item failed, if the call had several.
    """

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.index: int | None = None

    def at(self, index: int, whole: str) -> Self:
        """Notes which item of `whole` it is about."""
        self.index = index
        self.add_note(f"This is item {index} of {whole}, counting from 0.")
        return self

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class LoadError(Exception):
    """A model cannot be loaded in this process. The message names the cause and the fix."""


class Reply(Mapping[str, Any]):
    """Outputs by name: NumPy arrays, or PyTorch tensors if any input was one.

    If the task's answer was asked for, its one key is "answer". Embeddings are arrays, and labels,
    scores, entities and spans are lists and dicts.

    Attributes:
        version: The version of the model that answered.
        truncated: Whether the server cut an input to the model's longest length.
        shapes: Each row's own shape, for each output in which some rows are padded with zeros.
    """

    def __init__(
        self,
        outputs: Mapping[str, Any],
        *,
        version: str,
        truncated: bool,
        shapes: Mapping[str, Sequence[tuple[int, ...]]] | None = None,
    ) -> None:
        self._outputs = outputs
        self.version = version
        self.truncated = truncated
        self.shapes = shapes or {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._outputs:
            raise KeyError(f"the reply has no output {name!r}, only {', '.join(self._outputs)}")
        return self._outputs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._outputs)

    def __len__(self) -> int:
        return len(self._outputs)

    def __repr__(self) -> str:
        return f"Reply({self._outputs!r}, version={self.version!r}, truncated={self.truncated})"


@dataclass(frozen=True, kw_only=True)
class TensorInfo:
    """An input or an output.

    Attributes:
        dtype: As in model.yaml, such as "float32".
        shape: With the batch axis, if it has one. An axis that varies is -1.
        optional: Whether an input may be left out.
    """

    name: str
    dtype: str
    shape: tuple[int, ...]
    optional: bool


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """A model that is loaded, on a server or in this process.

    Attributes:
        properties: What else is known of it, such as `length.l_tok`, `device` and `mixing`.
    """

    name: str
    versions: tuple[str, ...]
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    properties: Mapping[str, str]
