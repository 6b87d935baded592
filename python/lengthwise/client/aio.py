"""The asyncio client."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self, overload

import grpc

from lengthwise.client import session, wire
from lengthwise.client.connection import Attempts
from lengthwise.client.results import InferenceError, ModelInfo, Reply
from lengthwise.client.results_in_order import ResultsInOrder
from lengthwise.client.session import Options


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
        outputs: Sequence[str] | None = None,
        timeout: float | None = None,
        priority: int | None = None,
        prompt_name: str | None = None,
        truncate: bool = True,
        dimensions: int | None = None,
    ) -> Reply:
        """See `Client.infer`."""
        options = Options(outputs, timeout, priority, prompt_name, truncate, dimensions)
        deadline = self._deadline(timeout)
        return await self._infer(
            item, self._info or await self._fetch_info(deadline), options, deadline
        )

    @overload
    async def map(
        self,
        items: Iterable[Any],
        *,
        concurrency: int = ...,
        progress: bool | None = ...,
        return_errors: Literal[False] = ...,
        outputs: Sequence[str] | None = ...,
        timeout: float | None = ...,
        priority: int | None = ...,
        prompt_name: str | None = ...,
        truncate: bool = ...,
        dimensions: int | None = ...,
    ) -> list[Reply]: ...

    @overload
    async def map(
        self,
        items: Iterable[Any],
        *,
        concurrency: int = ...,
        progress: bool | None = ...,
        return_errors: bool,
        outputs: Sequence[str] | None = ...,
        timeout: float | None = ...,
        priority: int | None = ...,
        prompt_name: str | None = ...,
        truncate: bool = ...,
        dimensions: int | None = ...,
    ) -> list[Reply | InferenceError]: ...

    async def map(
        self,
        items: Iterable[Any],
        *,
        concurrency: int = 64,
        progress: bool | None = None,
        return_errors: bool = False,
        outputs: Sequence[str] | None = None,
        timeout: float | None = None,
        priority: int | None = None,
        prompt_name: str | None = None,
        truncate: bool = True,
        dimensions: int | None = None,
    ) -> list[Any]:
        """See `Client.map`."""
        options = Options(outputs, timeout, priority, prompt_name, truncate, dimensions)
        with ResultsInOrder(items, concurrency, progress, return_errors) as results:
            info = await self._fetch_info(self._deadline(timeout))
            waiting = enumerate(items)

            async def work() -> None:
                for index, item in waiting:
                    result: Reply | InferenceError
                    try:
                        result = await self._infer(item, info, options, self._deadline(timeout))
                    except InferenceError as error:
                        result = error
                    results.add(index, result)

            workers = [asyncio.create_task(work()) for _ in range(concurrency)]
            try:
                await asyncio.gather(*workers)
            finally:
                for worker in workers:
                    worker.cancel()
                await asyncio.gather(*workers, return_exceptions=True)
        return results.all()

    async def info(self) -> ModelInfo:
        """See `Client.info`."""
        return await self._fetch_info(self._deadline())

    async def models(self) -> list[str]:
        """See `Client.models`."""
        request = session.index_request(ready=True)
        index = await self._call("RepositoryIndex", request, self._attempts(self._deadline()))
        return session.model_names(index)

    async def is_ready(self) -> bool:
        """See `Client.is_ready`."""
        try:
            attempts = self._attempts(self._deadline(), retries=0)
            return bool((await self._call(*self._readiness_request(), attempts)).ready)
        except InferenceError as error:
            if session.means_not_ready(error):
                return False
            raise

    async def _infer(
        self, item: Any, info: ModelInfo, options: Options, deadline: float | None
    ) -> Reply:
        prepared = self._prepare(item, info, options)
        response = await self._call("ModelInfer", prepared.request, self._attempts(deadline))
        return prepared.read(response)

    async def _fetch_info(self, deadline: float | None) -> ModelInfo:
        if self._model is None:
            request = session.index_request(ready=False)
            index = await self._call("RepositoryIndex", request, self._attempts(deadline))
            self._choose_model(index)
        request = self._metadata_request()
        response = await self._call("ModelMetadata", request, self._attempts(deadline))
        info = self._info = wire.read_info(response)
        return info

    async def _call(self, method: str, request: Any, attempts: Attempts) -> Any:
        while True:
            try:
                return await attempts.endpoint.methods[method](request, **self._sending(attempts))
            except grpc.RpcError as failure:
                await asyncio.sleep(self._wait_after(attempts, failure))
