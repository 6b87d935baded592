"""One `map` or `imap`: how many calls to have in flight, and the results in their order."""

from collections import deque
from collections.abc import Iterator, Sized
from typing import Any, Self

from lengthwise.client.exchange import Exchange
from lengthwise.options import require_map_arguments
from lengthwise.progress_bar import counter, is_watched
from lengthwise.results import InferenceError, Reply

# How far `imap` reads past an item that is slow, in multiples of its concurrency.
_READ_AHEAD = 4


class Job:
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
        require_map_arguments(items, concurrency)
        self._concurrency, self._returns_errors, self._streams = concurrency, return_errors, streams
        self._is_shown = is_watched() if progress is None else progress
        self._total = len(items) if isinstance(items, Sized) else None
        self._results: dict[int, Reply | InferenceError] = {}
        self._read = self._taken = 0
        self._has_all_items = False
        # It narrows when the job has filled the server's queue, and widens again with each reply.
        self._window = concurrency
        self._replies = 0
        self._replies_when_sent: dict[int, int] = {}
        self._deferred: deque[tuple[int, Exchange]] = deque()
        # A source that may make it wait is read apart, or replies would wait too.
        self.reads_apart = streams and self._total is None
        self._bar: Any = None

    def __enter__(self) -> Self:
        # Even a disabled tqdm starts a thread and makes a multiprocessing lock.
        if self._is_shown:
            self._bar = counter(self._total)
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    @property
    def is_done(self) -> bool:
        return self._has_all_items and self._taken == self._read

    def wants_item(self, in_flight: int) -> bool:
        """Whether another item may be read and sent."""
        is_full = self._streams and self._read - self._taken >= _READ_AHEAD * self._concurrency
        return in_flight < self._window and not (is_full or self._deferred or self._has_all_items)

    def count_item(self) -> int:
        """Returns its index."""
        self._replies_when_sent[self._read] = self._replies
        self._read += 1
        return self._read - 1

    def end_items(self) -> None:
        self._has_all_items = True

    def next_deferred(self, in_flight: int) -> tuple[int, Exchange] | None:
        if not self._deferred or in_flight >= self._window:
            return None
        self._replies_when_sent[self._deferred[0][0]] = self._replies
        return self._deferred.popleft()

    def end_call(
        self, index: int, exchange: Exchange, result: Reply | InferenceError, in_flight: int
    ) -> None:
        """A call that a busy server refused goes again, if it was busy with this job."""
        had_company = in_flight > 0 or self._replies > self._replies_when_sent[index]
        if isinstance(result, Reply):
            self._replies += 1
            self._window = min(self._window + 1, self._concurrency)
        elif had_company and result.code == "UNAVAILABLE" and "retry later" in result.message:
            self._window = max(in_flight, 1)
            self._deferred.append((index, exchange))
            return
        self.add(index, result)

    def add(self, index: int, result: Reply | InferenceError) -> None:
        del self._replies_when_sent[index]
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
            raise result.at(index, "imap()" if self._streams else "map()")
        return result
