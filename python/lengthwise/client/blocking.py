"""The client. `./run format` makes blocking.py from aio.py, so change only that."""

import functools
from collections.abc import Generator, Mapping, Sequence
from typing import Any, Literal, Self, Unpack, overload

import grpc

from lengthwise.client import session
from lengthwise.client.connection import Attempts
from lengthwise.client.exchange import Exchange
from lengthwise.client.flight import Ended, Flight, Item, Items
from lengthwise.client.job import Job
from lengthwise.client.session import ModelId
from lengthwise.options import CallOptions, Options
from lengthwise.results import InferenceError, ModelInfo, Reply


class Client(session.Session):
    """Calls the models of a Lengthwise server. A call that fails raises InferenceError.

        with lengthwise.Client("127.0.0.1:8001", model="minilm") as client:
            embedding = client.infer("The ferry waits.")["embedding"]

    Threads may share a `Client`. An `AsyncClient` has the same methods for asyncio, and takes
    asynchronous items too. It belongs to the event loop of its first call, and cancelling a task
    cancels its call on the server.
    """

    _api = Flight.api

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
                input. Each is cast to the input's type. Rows that are too many for one message
                are sent in parts.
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
        return self._complete(self._prepare(item, named, info, options, deadline))

    @overload
    def map(
        self,
        items: Items,
        *,
        concurrency: int = ...,
        progress: bool | None = ...,
        return_errors: Literal[False] = ...,
        **options: Unpack[CallOptions],
    ) -> list[Reply]: ...

    @overload
    def map(
        self,
        items: Items,
        *,
        concurrency: int = ...,
        progress: bool | None = ...,
        return_errors: bool,
        **options: Unpack[CallOptions],
    ) -> list[Reply | InferenceError]: ...

    def map(
        self,
        items: Items,
        *,
        concurrency: int = 64,
        progress: bool | None = None,
        return_errors: bool = False,
        **options: Unpack[CallOptions],
    ) -> list[Any]:
        """`infer` on each item, many at once so that the server can batch them. Keeps their order.

        Args:
            items: They are read only as they are sent.
            concurrency: The most calls in flight. It sends fewer while the server's queue is full.
            progress: Whether to count on stderr. By default, in a terminal or a notebook.
            return_errors: Put an item's InferenceError in its place, and go on. Otherwise the
                first one cancels the other calls and is raised.
            options: Those of `infer`.
        """
        job = Job(items, concurrency, progress, return_errors)
        return list(self._each(items, job, Options(**options)))

    @overload
    def imap(
        self,
        items: Items,
        *,
        concurrency: int = ...,
        progress: bool | None = ...,
        return_errors: Literal[False] = ...,
        **options: Unpack[CallOptions],
    ) -> Generator[Reply, None]: ...

    @overload
    def imap(
        self,
        items: Items,
        *,
        concurrency: int = ...,
        progress: bool | None = ...,
        return_errors: bool,
        **options: Unpack[CallOptions],
    ) -> Generator[Reply | InferenceError, None]: ...

    def imap(
        self,
        items: Items,
        *,
        concurrency: int = 64,
        progress: bool | None = None,
        return_errors: bool = False,
        **options: Unpack[CallOptions],
    ) -> Generator[Any, None]:
        """`map` that yields each reply in its turn, for more items than memory holds.

        It reads at most four times `concurrency` items ahead. An error is raised in its item's
        turn. Closing the generator cancels the calls in flight.
        """
        job = Job(items, concurrency, progress, return_errors, streams=True)
        return self._each(items, job, Options(**options))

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
            return bool((self._call(*self._readiness_request(model, version), attempts)).ready)
        except InferenceError as error:
            if session.means_not_ready(error):
                return False
            raise

    def _each(self, items: Items, job: Job, options: Options) -> Generator[Any, None]:
        with job:
            deadline = self._deadline(options.timeout)
            named = self._resolve(options.model, options.version, deadline)
            info = self._fetch_info(named, deadline)
            flight = Flight(self, items, job.reads_apart)
            try:
                while not job.is_done:
                    while deferred := job.next_deferred(len(flight)):
                        flight.add(*deferred)
                    match flight.next_event(job.wants_item(len(flight))):
                        case Item(item):
                            index, deadline = job.count_item(), self._deadline(options.timeout)
                            try:
                                flight.add(
                                    index, self._prepare(item, named, info, options, deadline)
                                )
                            except InferenceError as error:
                                job.add(index, error)
                        case Ended(index, exchange, outcome):
                            job.end_call(index, exchange, outcome, len(flight))
                        case None:
                            job.end_items()
                    yield from job.take()
            finally:
                flight.close()

    def _complete(self, exchange: Exchange) -> Reply:
        while not exchange.is_done:
            attempts = self._attempts(exchange.deadline)
            try:
                response = self._call("ModelInfer", exchange.next_request(), attempts)
            except InferenceError as error:
                exchange.add_error(error)
            else:
                exchange.add(response)
        return exchange.reply()

    def _resolve(
        self, model: str | None, version: int | str | None, deadline: float | None
    ) -> ModelId:
        if named := self._named(model, version):
            return named
        request = session.index_request(ready=False)
        index = self._call("RepositoryIndex", request, self._attempts(deadline))
        return self._only_model(index, version)

    def _fetch_info(self, model: ModelId, deadline: float | None) -> ModelInfo:
        request = session.metadata_request(model)
        response = self._call("ModelMetadata", request, self._attempts(deadline))
        return self._learn(model, response)

    def _call(self, method: str, request: Any, attempts: Attempts) -> Any:
        while True:
            try:
                return attempts.endpoint.methods[method](request, **self._sending(attempts))
            except grpc.RpcError as failure:
                Flight.pause(functools.partial(self._wait_after, attempts, failure))
