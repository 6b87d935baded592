"""A loaded model, with the client's methods."""

import functools
import json
import logging
from collections.abc import Generator, Iterable, Mapping, Sized
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

from lengthwise.local import native
from lengthwise.local.job import Job, cancel_jobs_of
from lengthwise.options import CallOptions, Options, require_map_arguments
from lengthwise.results import InferenceError, LoadError, ModelInfo, Reply, TensorInfo

if TYPE_CHECKING:
    from lengthwise._native import Model

_log = logging.getLogger("lengthwise")

# A timeout counts from when an item is read, so with one, few may wait.
_CONCURRENCY_WITH_TIMEOUT = 64


class Runner:
    """Threads may share it, and their items then share batches. A failed call raises
    InferenceError. A pickled copy loads the same folder again.

    Attributes:
        folder: The model folder, which `lengthwise serve` takes too.
    """

    def __init__(
        self, folder: Path, settings: Mapping[str, str], batching: Mapping[str, Any]
    ) -> None:
        self.folder = folder.resolve()
        self._choices = settings, batching
        self._model: Model | None = _opened(self.folder, settings, batching)
        facts = json.loads(self._model.describe())
        inputs, outputs = (
            tuple(TensorInfo(**{**keys, "shape": tuple(keys["shape"])}) for keys in facts[role])
            for role in ("inputs", "outputs")
        )
        self._info = ModelInfo(
            name=facts["name"],
            versions=(facts["version"],),
            inputs=inputs,
            outputs=outputs,
            properties=facts["properties"],
        )
        self._labels: list[str] = facts["labels"]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.folder, *self._choices)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._info.name!r} from {self.folder}>"

    def close(self) -> None:
        """Cancels the calls in flight, and frees the model."""
        model, self._model = self._model, None
        if model is not None:
            cancel_jobs_of(model)

    def info(self) -> ModelInfo:
        """The model's inputs and outputs."""
        return self._info

    def infer(self, item: Any, **options: Unpack[CallOptions]) -> Reply:
        """Runs the model on one item, which may have a batch axis. As `Client.infer`."""
        with self.job(Options(**options)) as job:
            job.add(item, copy=False)
            return job.finish()

    def map(
        self,
        items: Iterable[Any],
        *,
        concurrency: int | None = None,
        progress: bool | None = None,
        return_errors: bool = False,
        **options: Unpack[CallOptions],
    ) -> list[Any]:
        """`infer` on each item, in batches. The replies keep the items' order.

        Args:
            items: They are read only as there is room for them.
            concurrency: The most items in flight. By default 2,048 rows, or 64 with a `timeout`.
            progress: Whether to count on stderr. By default, long work does in a terminal or a
                notebook.
            return_errors: Put an item's InferenceError in its place, and go on. Otherwise the
                first one cancels the others and is raised.
            options: Those of `infer`.
        """
        require_map_arguments(items, concurrency)
        return list(self._each(items, concurrency, progress, return_errors, options, False))

    def imap(
        self,
        items: Iterable[Any],
        *,
        concurrency: int | None = None,
        progress: bool | None = None,
        return_errors: bool = False,
        **options: Unpack[CallOptions],
    ) -> Generator[Any, None, None]:
        """`map` that yields each reply in its turn, for more items than memory holds.

        A source that has no length is read on a thread of its own, so that a reply does not wait
        for the next item. Closing the generator cancels the items in flight.
        """
        require_map_arguments(items, concurrency)
        return self._each(items, concurrency, progress, return_errors, options, True)

    def job(self, options: Options, *, may_have_batch_axis: bool = True) -> Job:
        """For this package's own use."""
        if (model := self._model) is None:
            raise InferenceError("CANCELLED", "this model was closed")
        if options.model is not None or options.version is not None:
            raise ValueError("this is one model, so leave out `model` and `version`")
        return Job(model, self._info, options, may_have_batch_axis=may_have_batch_axis)

    def _each(
        self,
        items: Iterable[Any],
        concurrency: int | None,
        progress: bool | None,
        return_errors: bool,
        options: CallOptions,
        streams: bool,
    ) -> Generator[Any, None, None]:
        # Only a list that nobody can touch meanwhile is sure to keep its arrays as they are.
        copy = streams or not isinstance(items, list | tuple)
        total = len(items) if isinstance(items, Sized) else None
        with self.job(Options(**options)) as job:
            job.show_progress(progress, total)
            if concurrency or options.get("timeout"):
                job.most_in_flight = concurrency or _CONCURRENCY_WITH_TIMEOUT
            add = functools.partial(job.add, copy=copy)
            is_apart = streams and total is None
            outcomes = job.run_apart(items, add) if is_apart else job.run(items, add, eager=streams)
            for index, reply in enumerate(outcomes):
                if isinstance(reply, InferenceError):
                    reply.at(index, "imap()" if streams else "map()")
                    if not return_errors:
                        raise reply
                yield reply


def _opened(folder: Path, settings: Mapping[str, str], batching: Mapping[str, Any]) -> "Model":
    """Loading runs the model, so it has a thread of its own: the caller's keeps its settings of
    PyTorch and answers Ctrl-C, and one that has been through a fork is not used.
    """
    text = json.dumps(batching) if batching else ""
    pool = ThreadPoolExecutor(1, thread_name_prefix="lengthwise-load")
    try:
        model: Model = pool.submit(native.engine().Model, folder, settings, text).result()
    except ValueError as error:
        raise LoadError(str(error).removeprefix("--")) from None
    finally:
        pool.shutdown(wait=False)
    for is_warning, line in model.log:
        _log.log(logging.WARNING if is_warning else logging.INFO, "%s", line)
    return model
