"""The asyncio client."""

import asyncio
import contextlib
import itertools
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Coroutine,
    Iterable,
    Mapping,
    Sequence,
)
from typing import Any, Literal, Self, Unpack, overload

import grpc

from lengthwise.client import session
from lengthwise.client.connection import Attempts
from lengthwise.client.results import InferenceError, ModelInfo, Reply
from lengthwise.client.results_in_order import ResultsInOrder
from lengthwise.client.session import CallOptions, Exchange, ModelId, Options

Items = Iterable[Any] | AsyncIterable[Any]


class AsyncClient(session.Session):
    """`Client` for asyncio. It belongs to the event loop of its first call.

        async with lengthwise.AsyncClient(model="minilm") as client:
            reply = await client.infer("The ferry waits.")

    Cancelling a task cancels its call on the server too.
    """

    _api = grpc.aio

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Cancels the calls in flight."""
        for channel in self._closing():
            await channel.close()

    async def infer(
        self,
        item: Any,
        *,
        model: str | None = None,
        version: int | str | None = None,
        outputs: Sequence[str] | None = None,
        timeout: float | None = None,
        priority: int | None = None,
        prompt_name: str | None = None,
        truncate: bool = True,
        dimensions: int | None = None,
        answer: bool = False,
        parameters: Mapping[str, Any] | None = None,
    ) -> Reply:
        """See `Client.infer`."""
        options = Options(
            model,
            version,
            outputs,
            timeout,
            priority,
            prompt_name,
            truncate,
            dimensions,
            answer,
            parameters,
        )
        deadline = self._deadline(timeout)
        named = await self._resolve(model, version, deadline)
        info = self._infos.get(named) or await self._fetch_info(named, deadline)
        return await self._complete(self._prepare(item, named, info, options, deadline))

    @overload
    async def map(
        self,
        items: Items,
        *,
        concurrency: int = ...,
        progress: bool | None = ...,
        return_errors: Literal[False] = ...,
        **options: Unpack[CallOptions],
    ) -> list[Reply]: ...

    @overload
    async def map(
        self,
        items: Items,
        *,
        concurrency: int = ...,
        progress: bool | None = ...,
        return_errors: bool,
        **options: Unpack[CallOptions],
    ) -> list[Reply | InferenceError]: ...

    async def map(
        self,
        items: Items,
        *,
        concurrency: int = 64,
        progress: bool | None = None,
        return_errors: bool = False,
        **options: Unpack[CallOptions],
    ) -> list[Any]:
        """See `Client.map`. `items` may be asynchronous."""
        results = ResultsInOrder(items, concurrency, progress, return_errors)
        return [result async for result in self._each(items, results, Options(**options))]

    @overload
    def imap(
        self,
        items: Items,
        *,
        concurrency: int = ...,
        progress: bool | None = ...,
        return_errors: Literal[False] = ...,
        **options: Unpack[CallOptions],
    ) -> AsyncGenerator[Reply, None]: ...

    @overload
    def imap(
        self,
        items: Items,
        *,
        concurrency: int = ...,
        progress: bool | None = ...,
        return_errors: bool,
        **options: Unpack[CallOptions],
    ) -> AsyncGenerator[Reply | InferenceError, None]: ...

    def imap(
        self,
        items: Items,
        *,
        concurrency: int = 64,
        progress: bool | None = None,
        return_errors: bool = False,
        **options: Unpack[CallOptions],
    ) -> AsyncGenerator[Any, None]:
        """See `Client.imap`. It is for `async for`, and `items` may be asynchronous."""
        results = ResultsInOrder(items, concurrency, progress, return_errors, streams=True)
        return self._each(items, results, Options(**options))

    async def info(
        self, *, model: str | None = None, version: int | str | None = None
    ) -> ModelInfo:
        """See `Client.info`."""
        deadline = self._deadline()
        return await self._fetch_info(await self._resolve(model, version, deadline), deadline)

    async def models(self) -> list[str]:
        """See `Client.models`."""
        request = session.index_request(ready=True)
        index = await self._call("RepositoryIndex", request, self._attempts(self._deadline()))
        return session.model_names(index)

    async def is_ready(self, *, model: str | None = None, version: int | str | None = None) -> bool:
        """See `Client.is_ready`."""
        try:
            attempts = self._attempts(self._deadline(), retries=0)
            return bool(
                (await self._call(*self._readiness_request(model, version), attempts)).ready
            )
        except InferenceError as error:
            if session.means_not_ready(error):
                return False
            raise

    async def _each(
        self, items: Items, results: ResultsInOrder, options: Options
    ) -> AsyncGenerator[Any, None]:
        with results:
            deadline = self._deadline(options.timeout)
            named = await self._resolve(options.model, options.version, deadline)
            info = await self._fetch_info(named, deadline)
            async with contextlib.aclosing(_Flight(results)) as flight:

                def has_room() -> bool:
                    return results.has_room(len(flight))

                async for index, item in _numbered(items):
                    deadline = self._deadline(options.timeout)
                    try:
                        exchange = self._prepare(item, named, info, options, deadline)
                    except InferenceError as error:
                        results.add(index, error)
                    else:
                        flight.add(index, self._complete(exchange))
                    async for result in flight.results_until(has_room):
                        yield result
                async for result in flight.results_until(lambda: not flight):
                    yield result

    async def _complete(self, exchange: Exchange) -> Reply:
        try:
            while not exchange.is_done:
                request, attempts = exchange.next_request(), self._attempts(exchange.deadline)
                exchange.add(await self._call("ModelInfer", request, attempts))
        except InferenceError as error:
            raise exchange.blamed(error) from None
        return exchange.reply()

    async def _resolve(
        self, model: str | None, version: int | str | None, deadline: float | None
    ) -> ModelId:
        if named := self._named(model, version):
            return named
        request = session.index_request(ready=False)
        index = await self._call("RepositoryIndex", request, self._attempts(deadline))
        return self._only_model(index, version)

    async def _fetch_info(self, model: ModelId, deadline: float | None) -> ModelInfo:
        request = session.metadata_request(model)
        response = await self._call("ModelMetadata", request, self._attempts(deadline))
        return self._learn(model, response)

    async def _call(self, method: str, request: Any, attempts: Attempts) -> Any:
        while True:
            try:
                return await attempts.endpoint.methods[method](request, **self._sending(attempts))
            except grpc.RpcError as failure:
                await asyncio.sleep(await asyncio.to_thread(self._wait_after, attempts, failure))


class _Flight:
    """The unfinished calls of one `map`."""

    def __init__(self, results: ResultsInOrder) -> None:
        self._results = results
        self._indices: dict[asyncio.Task[Reply], int] = {}
        self._ended: asyncio.Queue[asyncio.Task[Reply]] = asyncio.Queue()

    def __len__(self) -> int:
        return len(self._indices)

    def add(self, index: int, call: Coroutine[Any, Any, Reply]) -> None:
        task = asyncio.create_task(call)
        task.add_done_callback(self._ended.put_nowait)
        self._indices[task] = index

    async def results_until(self, is_enough: Callable[[], bool]) -> AsyncIterator[Any]:
        """Those whose turn comes meanwhile."""
        while True:
            for result in self._results.take():
                yield result
            if is_enough() and self._ended.empty():
                return
            self._receive(await self._ended.get())

    def _receive(self, task: asyncio.Task[Reply]) -> None:
        result: Reply | InferenceError
        try:
            result = task.result()
        except InferenceError as error:
            result = error
        self._results.add(self._indices.pop(task), result)

    async def aclose(self) -> None:
        for task in self._indices:
            task.cancel()
        await asyncio.gather(*self._indices, return_exceptions=True)


async def _numbered(items: Items) -> AsyncIterator[tuple[int, Any]]:
    if isinstance(items, Iterable):
        for pair in enumerate(items):
            yield pair
        return
    indices = itertools.count()
    async for item in items:
        yield next(indices), item
