"""How each client waits for the calls and the items of a `map`. This is all that they differ in."""

import asyncio
import contextlib
import contextvars
import heapq
import queue
import threading
import time
from collections.abc import AsyncIterable, Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import grpc

from lengthwise.client.connection import Attempts
from lengthwise.client.exchange import Exchange
from lengthwise.results import InferenceError, Reply

if TYPE_CHECKING:
    from lengthwise.client.aio import AsyncClient
    from lengthwise.client.blocking import Client

Items = Iterable[Any]
AsyncItems = Iterable[Any] | AsyncIterable[Any]


@dataclass(frozen=True)
class Item:
    value: Any


@dataclass(frozen=True)
class Ended:
    index: int
    exchange: Exchange
    result: Reply | InferenceError


# None is the end of the items.
Event = Item | Ended | None


def _next_of(items: Iterator[Any]) -> Item | None:
    return next(map(Item, items), None)


class AsyncFlight:
    """Each call is a task, and so is the reading of an asynchronous source."""

    api = grpc.aio

    def __init__(self, client: "AsyncClient", items: AsyncItems, reads_apart: bool) -> None:
        self._client = client
        self._calls: set[asyncio.Task[None]] = set()
        self._count = 0
        self._events: asyncio.Queue[Event | Exception] = asyncio.Queue()
        self._wanted = asyncio.Semaphore(0)
        self._has_asked = False
        self._items = iter(items) if isinstance(items, Iterable) else None
        if not isinstance(items, Iterable):
            self._start(self._read(items))

    @staticmethod
    async def pause(seconds: Callable[[], float]) -> None:
        """`seconds` may itself take a while."""
        await asyncio.sleep(await asyncio.to_thread(seconds))

    def __len__(self) -> int:
        return self._count

    def add(self, index: int, exchange: Exchange) -> None:
        self._count += 1
        self._start(self._complete(index, exchange))

    async def next_event(self, wants_item: bool) -> Event:
        if wants_item and self._items is not None and self._events.empty():
            return _next_of(self._items)
        if wants_item and not self._has_asked:
            self._has_asked = True
            self._wanted.release()
        event = await self._events.get()
        if isinstance(event, Exception):
            raise event
        if isinstance(event, Ended):
            self._count -= 1
        else:
            self._has_asked = False
        return event

    async def close(self) -> None:
        for task in self._calls:
            task.cancel()
        await asyncio.gather(*self._calls, return_exceptions=True)

    def _start(self, work: Any) -> None:
        def end(task: asyncio.Task[None]) -> None:
            self._calls.discard(task)
            error = (
                InferenceError("CANCELLED", "the call was cancelled")
                if task.cancelled()
                else task.exception()
            )
            if isinstance(error, Exception):
                self._events.put_nowait(error)

        self._calls.add(task := asyncio.create_task(work))
        task.add_done_callback(end)

    async def _read(self, items: AsyncIterable[Any]) -> None:
        await self._wanted.acquire()
        async for value in items:
            self._events.put_nowait(Item(value))
            await self._wanted.acquire()
        self._events.put_nowait(None)

    async def _complete(self, index: int, exchange: Exchange) -> None:
        result: Reply | InferenceError
        try:
            result = await self._client._complete(exchange)
        except InferenceError as error:
            result = error
        self._events.put_nowait(Ended(index, exchange, result))


class Flight:
    """Calls are futures. It needs a thread only to read its source apart."""

    api = grpc

    def __init__(self, client: "Client", items: Items, reads_apart: bool) -> None:
        self._client = client
        self._items = iter(items)
        self._calls: dict[int, tuple[Exchange, Attempts]] = {}
        self._futures: dict[int, Any] = {}
        # A number is that of a call which has been answered.
        self._events: queue.SimpleQueue[int | Item | BaseException | None] = queue.SimpleQueue()
        # A heap of (when, index) for the calls that wait to be tried again.
        self._refused: list[tuple[float, int]] = []
        self._wanted: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._has_asked = False
        self._reads_apart = reads_apart
        if reads_apart:
            run = contextvars.copy_context().run
            threading.Thread(target=run, args=(self._read,), name="imap", daemon=True).start()

    @staticmethod
    def pause(seconds: Callable[[], float]) -> None:
        time.sleep(seconds())

    def __len__(self) -> int:
        return len(self._calls)

    def add(self, index: int, exchange: Exchange) -> None:
        """Sends its next request."""
        self._calls[index] = exchange, self._client._attempts(exchange.deadline)
        self._send(index)

    def next_event(self, wants_item: bool) -> Event:
        if wants_item and self._reads_apart and not self._has_asked:
            self._has_asked = True
            self._wanted.put(True)
        while True:
            left = self._refused[0][0] - time.monotonic() if self._refused else None
            if left is not None and left <= 0:
                self._send(heapq.heappop(self._refused)[1])
            elif wants_item and not self._reads_apart and self._events.empty():
                return _next_of(self._items)
            else:
                with contextlib.suppress(queue.Empty):
                    event = self._events.get(timeout=left)
                    if not isinstance(event, int):
                        break
                    if ended := self._receive(event):
                        return ended
        if isinstance(event, BaseException):
            raise event
        self._has_asked = False
        return event

    def close(self) -> None:
        self._wanted.put(False)
        for future in self._futures.values():
            future.cancel()

    def _read(self) -> None:
        try:
            while self._wanted.get():
                self._events.put(_next_of(self._items))
        except BaseException as error:
            error.add_note("imap reads its items on a thread of its own, and map on the caller's.")
            self._events.put(error)

    def _send(self, index: int) -> None:
        exchange, attempts = self._calls[index]
        method = attempts.endpoint.methods["ModelInfer"]
        self._futures[index] = method.future(
            exchange.next_request(), **self._client._sending(attempts)
        )
        self._futures[index].add_done_callback(lambda _: self._events.put(index))

    def _receive(self, index: int) -> Ended | None:
        exchange = self._calls[index][0]
        result: Reply | InferenceError
        try:
            if not self._take_response(index):
                return None
            result = exchange.reply()
        except InferenceError as error:
            result = error
        del self._calls[index]
        return Ended(index, exchange, result)

    def _take_response(self, index: int) -> bool:
        """Whether it was the last."""
        future, (exchange, attempts) = self._futures.pop(index), self._calls[index]
        if future.code() == grpc.StatusCode.OK:
            exchange.add(future.result())
        else:
            try:
                wait = self._client._wait_after(attempts, future)
            except InferenceError as error:
                exchange.add_error(error)
            else:
                heapq.heappush(self._refused, (time.monotonic() + wait, index))
                return False
        if not exchange.is_done:
            self.add(index, exchange)
        return exchange.is_done
