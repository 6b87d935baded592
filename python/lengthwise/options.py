"""The options of a call, to a server or to a model in this process."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict


class CallOptions(TypedDict, total=False):
    """The keywords of `infer`, which `map` and `imap` take too."""

    model: str | None
    version: int | str | None
    outputs: Sequence[str] | None
    timeout: float | None
    priority: int | None
    prompt_name: str | None
    truncate: bool
    dimensions: int | None
    answer: bool
    parameters: Mapping[str, Any] | None


@dataclass(frozen=True)
class Options:
    """Of one inference call."""

    model: str | None = None
    version: int | str | None = None
    outputs: Sequence[str] | None = None
    timeout: float | None = None
    priority: int | None = None
    prompt_name: str | None = None
    truncate: bool = True
    dimensions: int | None = None
    answer: bool = False
    parameters: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        require_seconds("timeout", self.timeout)
        if self.priority is not None and self.priority < 1:
            raise ValueError(f"priority starts at 1, the most urgent, got {self.priority}")
        if self.dimensions is not None and self.dimensions < 1:
            raise ValueError(f"dimensions starts at 1, got {self.dimensions}")

    def output_names(self) -> Sequence[str]:
        return [self.outputs] if isinstance(self.outputs, str) else self.outputs or ()

    def all_parameters(self) -> dict[str, Any]:
        """`parameters`, with the options that stand for one."""
        named = {
            "answer": True if self.answer else None,
            "priority": self.priority,
            "prompt_name": self.prompt_name,
            "truncate": None if self.truncate else False,
            "dimensions": self.dimensions,
        }
        return {**(self.parameters or {}), **{k: v for k, v in named.items() if v is not None}}


def require_seconds(name: str, seconds: float | None) -> None:
    if seconds is not None and not 0 < seconds < math.inf:
        raise ValueError(f"{name} is a positive number of seconds, or None, got {seconds}")


def require_map_arguments(items: object, concurrency: int | None) -> None:
    if isinstance(items, Mapping | str):
        raise TypeError("map takes a list of items, each a dict or an array. For one, use infer.")
    if concurrency is not None and concurrency < 1:
        raise ValueError(f"concurrency must be at least 1, got {concurrency}")
