"""The blocking client."""

import contextlib
import heapq
import queue
import time
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self, overload

import grpc

from lengthwise.client import session, wire
from lengthwise.client.connection import Attempts
from lengthwise.client.results import InferenceError, ModelInfo, Reply
from lengthwise.client.results_in_order import ResultsInOrder
from lengthwise.client.session import Options, Prepared


class Client(session.Session):
    """Calls one model on a Lengthwise server. Threads may share a client.

        with lengthwise.Client("127.0.0.1:8001", model="minilm") as client:
            embedding = client.infer("The ferry waits.")["embedding"]

    A call that fails raises InferenceError.
    """

    _api = grpc

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancels the calls in flight."""
        for channel in self._closing():
            channel.close()

    def infer(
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
        """Runs the model on one item. The reply has a batch axis only if the item has.

        Args:
            item: A string, a tuple of two that are a pair, or a list of either. Or arrays, tensors,
                lists or numbers by input name, or just the one value if the model requires one
                input. Each is cast to the input's type.
            outputs: The names of those to return. By default, all.
            timeout: Seconds, in place of the client's.
            priority: 1 is the most urgent.
            prompt_name: One of the model's prompts, to go before a text. "" leaves out its default.
            truncate: Whether a text that is too long is cut, as its library would, or refused.
            dimensions: Cuts an embedding to its first so many, and does not normalize it again.
        """
        options = Options(outputs, timeout, priority, prompt_name, truncate, dimensions)
        deadline = self._deadline(timeout)
        prepared = self._prepare(item, self._info or self._fetch_info(deadline), options)
        return prepared.read(self._call("ModelInfer", prepared.request, self._attempts(deadline)))

    @overload
    def map(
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
    def map(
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

    def map(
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
        """`infer` on each item, many at once so that the server can batch them. Keeps their order.

        Args:
            items: They are read only as they are sent.
            concurrency: The most calls in flight.
            progress: Whether to count on stderr. By default, in a terminal or a notebook.
            return_errors: Put an item's InferenceError in its place, and go on. Otherwise the
                first one cancels the other calls and is raised.
        """
        options = Options(outputs, timeout, priority, prompt_name, truncate, dimensions)
        with (
            ResultsInOrder(items, concurrency, progress, return_errors) as results,
            contextlib.closing(_Flight(self, results)) as flight,
        ):
            info = self._fetch_info(self._deadline(timeout))
            for index, item in enumerate(items):
                try:
                    prepared = self._prepare(item, info, options)
                except InferenceError as error:
                    results.add(index, error)
                    continue
                flight.add(index, prepared, self._attempts(self._deadline(timeout)))
                flight.wait_until(concurrency - 1)
            flight.wait_until(0)
        return results.all()

    def info(self) -> ModelInfo:
        """The model's inputs and outputs."""
        return self._fetch_info(self._deadline())

    def models(self) -> list[str]:
        """The names of the models that are ready."""
        request = session.index_request(ready=True)
        index = self._call("RepositoryIndex", request, self._attempts(self._deadline()))
        return session.model_names(index)

    def is_ready(self) -> bool:
        """Whether the model, or with none named the server, takes calls now. It does not retry."""
        try:
            attempts = self._attempts(self._deadline(), retries=0)
            return bool(self._call(*self._readiness_request(), attempts).ready)
        except InferenceError as error:
            if session.means_not_ready(error):
                return False
            raise

    def _fetch_info(self, deadline: float | None) -> ModelInfo:
        if self._model is None:
            request = session.index_request(ready=False)
            self._choose_model(self._call("RepositoryIndex", request, self._attempts(deadline)))
        response = self._call("ModelMetadata", self._metadata_request(), self._attempts(deadline))
        info = self._info = wire.read_info(response)
        return info

    def _call(self, method: str, request: Any, attempts: Attempts) -> Any:
        while True:
            try:
                return attempts.endpoint.methods[method](request, **self._sending(attempts))
            except grpc.RpcError as failure:
                time.sleep(self._wait_after(attempts, failure))


class _Flight:
    """The unfinished calls of one `map`. It needs no thread of its own."""

    def __init__(self, client: Client, results: ResultsInOrder) -> None:
        self._client = client
        self._results = results
        self._calls: dict[int, tuple[Prepared, Attempts]] = {}
        self._futures: dict[int, Any] = {}
        self._answered: queue.SimpleQueue[int] = queue.SimpleQueue()
        # A heap of (when, index) for the calls that wait to be tried again.
        self._refused: list[tuple[float, int]] = []

    def add(self, index: int, prepared: Prepared, attempts: Attempts) -> None:
        self._calls[index] = prepared, attempts
        self._send(index)

    def wait_until(self, most: int) -> None:
        """Returns when at most that many calls are unfinished."""
        while len(self._calls) > most:
            wait = self._refused[0][0] - time.monotonic() if self._refused else None
            if wait is not None and wait <= 0:
                self._send(heapq.heappop(self._refused)[1])
                continue
            with contextlib.suppress(queue.Empty):
                self._receive(self._answered.get(timeout=wait))

    def close(self) -> None:
        for future in self._futures.values():
            future.cancel()

    def _send(self, index: int) -> None:
        prepared, attempts = self._calls[index]
        method = attempts.endpoint.methods["ModelInfer"]
        self._futures[index] = method.future(prepared.request, **self._client._sending(attempts))
        self._futures[index].add_done_callback(lambda _: self._answered.put(index))

    def _receive(self, index: int) -> None:
        future, (prepared, attempts) = self._futures.pop(index), self._calls[index]
        result: Reply | InferenceError
        if future.code() == grpc.StatusCode.OK:
            result = prepared.read(future.result())
        else:
            try:
                wait = self._client._wait_after(attempts, future)
            except InferenceError as error:
                result = error
            else:
                heapq.heappush(self._refused, (time.monotonic() + wait, index))
                return
        del self._calls[index]
        self._results.add(index, result)
