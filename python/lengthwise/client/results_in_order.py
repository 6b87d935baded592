"""Puts the results of `map` and `imap` in the order of their items, and shows how far they are."""

from collections.abc import Iterator, Mapping, Sized
from typing import Any, Self

from lengthwise.client.results import InferenceError, Reply
from lengthwise.progress_bar import is_watched, progress_bar

# How far `imap` reads past an item that is slow, in multiples of its concurrency.
_READ_AHEAD = 4


class ResultsInOrder:
    """Use it in a `with` block, which ends the progress line.

    If it `streams`, it holds a bounded number of results, and an error waits for its turn.
    """

    def __init__(
        self,
        items: object,
        concurrency: int,
        progress: bool | None,
        return_errors: bool,
        streams: bool = False,
    ) -> None:
        if isinstance(items, Mapping | str):
            raise TypeError(
                "map takes a list of items, each a dict or an array. For one, use infer."
            )
        if concurrency < 1:
            raise ValueError(f"concurrency must be at least 1, got {concurrency}")
        self._concurrency, self._returns_errors, self._streams = concurrency, return_errors, streams
        self._is_shown = is_watched() if progress is None else progress
        self._total = len(items) if isinstance(items, Sized) else None
        self._results: dict[int, Reply | InferenceError] = {}
        self._taken = 0
        self._bar: Any = None

    def __enter__(self) -> Self:
        # Even a disabled tqdm starts a thread and makes a multiprocessing lock.
        if self._is_shown:
            total = self._total
            count = f"{{n:,}}/{total:,} items, {{remaining}} left" if total else "{n:,} items"
            self._bar = progress_bar(total=total, unit="", bar_format=count + ", {rate_noinv_fmt}")
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def has_room(self, in_flight: int) -> bool:
        """Whether another item may be read and sent."""
        is_full = (
            self._streams and in_flight + len(self._results) >= _READ_AHEAD * self._concurrency
        )
        return in_flight < self._concurrency and not is_full

    def add(self, index: int, result: Reply | InferenceError) -> None:
        self._results[index] = result if self._streams else self._checked(index, result)
        if self._bar is not None:
            self._bar.update()

    def take(self) -> Iterator[Any]:
        """Those whose turn has come."""
        while self._taken in self._results:
            index, self._taken = self._taken, self._taken + 1
            yield self._checked(index, self._results.pop(index))

    def _checked(self, index: int, result: Reply | InferenceError) -> Reply | InferenceError:
        if isinstance(result, InferenceError) and not self._returns_errors:
            method = "imap" if self._streams else "map"
            result.add_note(f"This is item {index} of {method}(), counting from 0.")
            raise result
        return result
