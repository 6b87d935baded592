"""Collects the results of `map` in the order of its items, and shows how far it has come."""

import sys
import time
from collections.abc import Iterable, Mapping, Sized
from typing import Any, Self

from lengthwise.client.results import InferenceError, Reply

_REDRAW_SECONDS = 0.2


class ResultsInOrder:
    """Use it in a `with` block, which ends the progress line."""

    def __init__(
        self, items: Iterable[Any], concurrency: int, progress: bool | None, return_errors: bool
    ) -> None:
        if isinstance(items, Mapping | str):
            raise TypeError(
                "map takes a list of items, each a dict or an array. For one, use infer."
            )
        if concurrency < 1:
            raise ValueError(f"concurrency must be at least 1, got {concurrency}")
        self._total = f"/{len(items):,}" if isinstance(items, Sized) else ""
        is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._shows = is_watched if progress is None else progress
        self._returns_errors = return_errors
        self._results: dict[int, Reply | InferenceError] = {}
        self._start = self._drawn = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._draw("\n")

    def add(self, index: int, result: Reply | InferenceError) -> None:
        """Raises an error, unless errors are to be returned."""
        if isinstance(result, InferenceError) and not self._returns_errors:
            result.add_note(f"This is item {index} of map(), counting from 0.")
            raise result
        self._results[index] = result
        if time.monotonic() - self._drawn > _REDRAW_SECONDS:
            self._draw("")

    def all(self) -> list[Any]:
        return [self._results[index] for index in range(len(self._results))]

    def _draw(self, end: str) -> None:
        self._drawn = time.monotonic()
        if self._shows:
            done = len(self._results)
            rate = done / max(self._drawn - self._start, 1e-9)
            line = f"{done:,}{self._total} items, {rate:,.1f} per second"
            print(f"\r{line:<50}", end=end, file=sys.stderr, flush=True)
