"""The blocking client."""

import contextlib
import heapq
import queue
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self, Unpack, overload

import grpc

from lengthwise.client import session
from lengthwise.client.connection import Attempts
from lengthwise.client.results import InferenceError, ModelInfo, Reply
from lengthwise.client.results_in_order import ResultsInOrder
from lengthwise.client.session import CallOptions, Exchange, ModelId, Options


class Client(session.Session):
    """Calls the models of a Lengthwise server. Threads may share a client.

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
        """Runs the model on one item. The reply has a batch axis only if the item has.

        Args:
            item: A string, a tuple of two that are a pair, or a list of either. Or arrays, tensors,
                lists or numbers by input name, or just the one value if the model requires one
                input. Each is cast to the input's type. More rows than the model takes at once are
                sent in parts.
            model: In place of the client's.
            version: In place of the client's, or for another model, of its highest.
            outputs: The names of those to return. By default, all.
            timeout: Seconds, in place of the client's.
            priority: 1 is the most urgent.
            prompt_name: One of the model's prompts, to go before a text. "" leaves out its default.
            truncate: Whether a text that is too long is cut, as its library would, or refused.
            dimensions: Cuts an embedding to its first so many, and does not normalize it again.
            answer: Asks for the task's answer in place of the outputs: an embedding, labels, a
                relevance, entities or a span, as the model's library gives it.
            parameters: Any others, such as `input_type`, `top_k` or `sample_rate`. The server
                refuses one that it does not know.
        """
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
        named = self._resolve(model, version, deadline)
        info = self._infos.get(named) or self._fetch_info(named, deadline)
        exchange = self._prepare(item, named, info, options, deadline)
        try:
            while not exchange.is_done:
                request, attempts = exchange.next_request(), self._attempts(deadline)
                exchange.add(self._call("ModelInfer", request, attempts))
        except InferenceError as error:
            raise exchange.blamed(error) from None
        return exchange.reply()

    @overload
    def map(
        self,
        items: Iterable[Any],
        *,
        concurrency: int = ...,
        progress: bool | None = ...,
        return_errors: Literal[False] = ...,
        **options: Unpack[CallOptions],
    ) -> list[Reply]: ...

    @overload
    def map(
        self,
        items: Iterable[Any],
        *,
        concurrency: int = ...,
        progress: bool | None = ...,
        return_errors: bool,
        **options: Unpack[CallOptions],
    ) -> list[Reply | InferenceError]: ...

    def map(
        self,
        items: Iterable[Any],
        *,
        concurrency: int = 64,
        progress: bool | None = None,
        return_errors: bool = False,
        **options: Unpack[CallOptions],
    ) -> list[Any]:
        """`infer` on each item, many at once so that the server can batch them. Keeps their order.

        Args:
            items: They are read only as they are sent.
            concurrency: The most calls in flight.
            progress: Whether to count on stderr. By default, in a terminal or a notebook.
            return_errors: Put an item's InferenceError in its place, and go on. Otherwise the
                first one cancels the other calls and is raised.
            options: Those of `infer`.
        """
        results = ResultsInOrder(items, concurrency, progress, return_errors)
        return list(self._each(items, results, Options(**options)))

    @overload
    def imap(
        self,
        items: Iterable[Any],
        *,
        concurrency: int = ...,
        progress: bool | None = ...,
        return_errors: Literal[False] = ...,
        **options: Unpack[CallOptions],
    ) -> Generator[Reply, None, None]: ...

    @overload
    def imap(
        self,
        items: Iterable[Any],
        *,
        concurrency: int = ...,
        progress: bool | None = ...,
        return_errors: bool,
        **options: Unpack[CallOptions],
    ) -> Generator[Reply | InferenceError, None, None]: ...

    def imap(
        self,
        items: Iterable[Any],
        *,
        concurrency: int = 64,
        progress: bool | None = None,
        return_errors: bool = False,
        **options: Unpack[CallOptions],
    ) -> Generator[Any, None, None]:
        """`map` that yields each reply in its turn, for more items than memory holds.

        It reads at most four times `concurrency` items ahead. An error is raised in its item's
        turn. Closing the generator cancels the calls in flight.
        """
        results = ResultsInOrder(items, concurrency, progress, return_errors, streams=True)
        return self._each(items, results, Options(**options))

    def info(self, *, model: str | None = None, version: int | str | None = None) -> ModelInfo:
        """The model's inputs and outputs."""
        deadline = self._deadline()
        return self._fetch_info(self._resolve(model, version, deadline), deadline)

    def models(self) -> list[str]:
        """The names of the models that are ready."""
        request = session.index_request(ready=True)
        index = self._call("RepositoryIndex", request, self._attempts(self._deadline()))
        return session.model_names(index)

    def is_ready(self, *, model: str | None = None, version: int | str | None = None) -> bool:
        """Whether the model, or with none named the server, takes calls now. It does not retry."""
        try:
            attempts = self._attempts(self._deadline(), retries=0)
            return bool(self._call(*self._readiness_request(model, version), attempts).ready)
        except InferenceError as error:
            if session.means_not_ready(error):
                return False
            raise

    def _each(
        self, items: Iterable[Any], results: ResultsInOrder, options: Options
    ) -> Generator[Any, None, None]:
        with results, contextlib.closing(_Flight(self, results)) as flight:
            deadline = self._deadline(options.timeout)
            named = self._resolve(options.model, options.version, deadline)
            info = self._fetch_info(named, deadline)
            for index, item in enumerate(items):
                deadline = self._deadline(options.timeout)
                try:
                    flight.add(index, self._prepare(item, named, info, options, deadline))
                except InferenceError as error:
                    results.add(index, error)
                yield from flight.results_until(lambda: results.has_room(len(flight)))
            yield from flight.results_until(lambda: not flight)

    def _resolve(
        self, model: str | None, version: int | str | None, deadline: float | None
    ) -> ModelId:
        if named := self._named(model, version):
            return named
        request = session.index_request(ready=False)
        return self._only_model(
            self._call("RepositoryIndex", request, self._attempts(deadline)), version
        )

    def _fetch_info(self, model: ModelId, deadline: float | None) -> ModelInfo:
        request = session.metadata_request(model)
        return self._learn(model, self._call("ModelMetadata", request, self._attempts(deadline)))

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
        self._calls: dict[int, tuple[Exchange, Attempts]] = {}
        self._futures: dict[int, Any] = {}
        self._answered: queue.SimpleQueue[int] = queue.SimpleQueue()
        # A heap of (when, index) for the calls that wait to be tried again.
        self._refused: list[tuple[float, int]] = []

    def __len__(self) -> int:
        return len(self._calls)

    def add(self, index: int, exchange: Exchange) -> None:
        """Sends its next request."""
        self._calls[index] = exchange, self._client._attempts(exchange.deadline)
        self._send(index)

    def results_until(self, is_enough: Callable[[], bool]) -> Iterator[Any]:
        """Those whose turn comes meanwhile."""
        self._advance(wait=False)
        yield from self._results.take()
        while not is_enough():
            self._advance(wait=True)
            yield from self._results.take()

    def _advance(self, wait: bool) -> None:
        """Takes one response, or tries one refused call again."""
        left = self._refused[0][0] - time.monotonic() if self._refused else None
        if left is not None and left <= 0:
            self._send(heapq.heappop(self._refused)[1])
            return
        with contextlib.suppress(queue.Empty):
            self._receive(self._answered.get(wait, left))

    def close(self) -> None:
        for future in self._futures.values():
            future.cancel()

    def _send(self, index: int) -> None:
        exchange, attempts = self._calls[index]
        method = attempts.endpoint.methods["ModelInfer"]
        self._futures[index] = method.future(
            exchange.next_request(), **self._client._sending(attempts)
        )
        self._futures[index].add_done_callback(lambda _: self._answered.put(index))

    def _receive(self, index: int) -> None:
        future, (exchange, attempts) = self._futures.pop(index), self._calls[index]
        result: Reply | InferenceError
        try:
            if future.code() != grpc.StatusCode.OK:
                wait = self._client._wait_after(attempts, future)
                heapq.heappush(self._refused, (time.monotonic() + wait, index))
                return
            exchange.add(future.result())
            if not exchange.is_done:
                self.add(index, exchange)
                return
            result = exchange.reply()
        except InferenceError as error:
            result = exchange.blamed(error)
        del self._calls[index]
        self._results.add(index, result)
