"""A published model, and what the user has chosen for it."""

from dataclasses import dataclass
from typing import Any

from lengthwise.exporter.sources.huggingface.files import ModelFiles


@dataclass(frozen=True)
class Source:
    files: ModelFiles
    task: str
    # The `max` and `multiple_of` of every length.
    longest: int | None = None
    multiple_of: int | None = None
    overflow: str | None = None
    pooling: str | None = None
    # For a model that comes with code of its own, one of these two must be set.
    trust_remote_code: bool = False
    ignore_remote_code: bool = False
    # Whom to follow where tokenizer.json and transformers disagree: "file" or "library".
    tokenizer: str | None = None
    resizes: bool = True

    def length(self, default: int, shortest: int | None = None) -> dict[str, Any]:
        """The keys of a length whose `max` is by default `default`."""
        step = self.multiple_of or 1
        keys = {
            "min": shortest and shortest + -shortest % step,
            "max": (self.longest or default) // step * step,
            "multiple_of": self.multiple_of,
        }
        return {key: value for key, value in keys.items() if value is not None}

    def example_size(self, typical: int, length: dict[str, Any]) -> int:
        size: int = min(typical + -typical % (self.multiple_of or 1), length["max"])
        return size
