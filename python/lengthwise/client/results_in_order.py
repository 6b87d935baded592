"""Collects the results of `map` in the order of its items, and shows how far it has come."""

from collections.abc import Iterable, Mapping, Sized
from typing import Any, Self

from lengthwise.client.results import InferenceError, Reply
from lengthwise.progress_bar import is_watched, progress_bar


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
        self._returns_errors = return_errors
        self._results: dict[int, Reply | InferenceError] = {}
        # Even a disabled tqdm starts a thread and makes a multiprocessing lock.
        self._bar = None
        if is_watched() if progress is None else progress:
            total = len(items) if isinstance(items, Sized) else None
            count = f"{{n:,}}/{total:,} items, {{remaining}} left" if total else "{n:,} items"
            self._bar = progress_bar(total=total, unit="", bar_format=count + ", {rate_noinv_fmt}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def add(self, index: int, result: Reply | InferenceError) -> None:
        """Raises an error, unless errors are to be returned."""
        if isinstance(result, InferenceError) and not self._returns_errors:
            result.add_note(f"This is item {index} of map(), counting from 0.")
            raise result
        self._results[index] = result
        if self._bar is not None:
            self._bar.update()

    def all(self) -> list[Any]:
        return [self._results[index] for index in range(len(self._results))]
