"""Items through a loaded model, in order, with progress and a way out on Ctrl-C."""

import atexit
import json
import queue
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from lengthwise import items
from lengthwise.local import native
from lengthwise.options import Options
from lengthwise.progress_bar import counter, is_watched
from lengthwise.results import InferenceError, ModelInfo, Reply

if TYPE_CHECKING:
    from lengthwise._native import Model, Outcome

Result = Reply | InferenceError

# Work that ends sooner shows no progress, unless that was asked for.
_QUIET_SECONDS = 1.0

_running: "weakref.WeakValueDictionary[int, Job]" = weakref.WeakValueDictionary()
_exiting = threading.Event()


@atexit.register
def _cancel_all() -> None:
    """A daemon thread's batch must not still be running when LibTorch is torn down."""
    _exiting.set()
    cancel_jobs_of(None)


def cancel_jobs_of(model: "Model | None") -> None:
    for reference in _running.valuerefs():
        if (job := reference()) is not None and model in (None, job.model):
            job.native.cancel()


def _stop_if_exiting() -> None:
    if _exiting.is_set() and threading.current_thread().daemon:
        threading.Event().wait()


class Job:
    """Use it in a `with` block, which cancels whatever has not run.

    Attributes:
        most_in_flight: A further bound on the items that have been read and not yet given back.
    """

    def __init__(
        self,
        model: "Model",
        info: ModelInfo,
        options: Options,
        *,
        may_have_batch_axis: bool = True,
    ) -> None:
        parameters = options.all_parameters()
        if options.timeout is not None:
            parameters["timeout"] = max(round(1e6 * options.timeout), 1)
        text = json.dumps(parameters, default=_plain) if parameters else "{}"
        try:
            self.native = native.new_job(model, options.output_names(), text, may_have_batch_axis)
        except ValueError as error:
            raise InferenceError("INVALID_ARGUMENT", str(error)) from None
        self.model, self._reader, self._version = model, items.ArrayReader(info), info.versions[0]
        self.most_in_flight = 2**62
        self._held_tensors: deque[bool] = deque()
        self._added = self._taken = 0
        self._total: int | None = None
        self._shown_from: float | None = None
        self._is_asked = False
        self._bar: Any = None
        _running[id(self)] = self
        _stop_if_exiting()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.native.cancel()
        if self._bar is not None:
            self._bar.close()

    def show_progress(self, progress: bool | None, total: int | None) -> None:
        self._total = total
        if progress is not False:
            self._is_asked = bool(progress)
            self._shown_from = time.monotonic() + (0 if progress else _QUIET_SECONDS)

    def add(self, item: Any, *, copy: bool) -> None:
        """Without `copy`, its arrays are read until its outcome comes."""
        try:
            if (texts := items.texts_of(item)) is not None:
                self._add_texts(texts)
            else:
                self._add_arrays(*self._reader.read(item), copy)
        except (ValueError, RecursionError) as error:
            self.add_error(str(error))

    def add_arrays(self, arrays: Any) -> None:
        """An item that is known to be arrays by name. Its reply has PyTorch tensors."""
        try:
            self._add_arrays(self._reader.cast(arrays), True, False)
        except ValueError as error:
            self.add_error(str(error))

    def add_texts(self, texts: Iterable[Any], pairs: Iterable[Any], is_batch: bool) -> None:
        texts, pairs = tuple(texts), tuple(pairs)
        self._held_tensors.append(False)
        self.native.add_texts(texts, pairs, is_batch)

    def add_error(self, message: str) -> None:
        self._held_tensors.append(False)
        self.native.add_error(message.encode(errors="backslashreplace").decode())

    def finish(self) -> Reply:
        """Of the one call that has been added."""
        self.native.close()
        while not (results := self._take(wait=True)):
            pass
        if isinstance(results[0], InferenceError):
            raise results[0]
        return results[0]

    def run(
        self, source: Iterable[Any], add: Callable[[Any], object], *, eager: bool = False
    ) -> Generator[Result, None, None]:
        """Calls `add` on each item. If `eager`, it looks for outcomes after each."""
        has_room = self.native.has_room
        for item in source:
            add(item)
            self._added += 1
            if eager:
                yield from self._take(wait=False)
            while self._added - self._taken >= self.most_in_flight or not has_room(False):
                yield from self._take(wait=True)
        self.native.close()
        while not self.native.is_done():
            yield from self._take(wait=True)

    def run_apart(
        self, source: Iterable[Any], add: Callable[[Any], object]
    ) -> Generator[Result, None, None]:
        """`run` for a source that may make it wait, which another thread reads."""
        places = threading.Semaphore(self.most_in_flight)
        failures: queue.SimpleQueue[BaseException] = queue.SimpleQueue()
        stopped = threading.Event()

        def read() -> None:
            try:
                for item in source:
                    add(item)
                    places.acquire()
                    while not self.native.has_room(True):
                        pass
                    if stopped.is_set():
                        break
            except BaseException as failure:
                failures.put(failure)
            finally:
                self.native.close()

        places.acquire()
        threading.Thread(target=read, name="lengthwise-source", daemon=True).start()
        try:
            while not self.native.is_done():
                for outcome in self._take(wait=True):
                    places.release()
                    yield outcome
        finally:
            stopped.set()
            places.release()
        if not failures.empty():
            raise failures.get()

    def _add_arrays(self, arrays: dict[str, Any], has_tensors: bool, copy: bool) -> None:
        laid_out = np.array if copy else np.asarray
        arrays = {name: laid_out(array, order="C") for name, array in arrays.items()}
        self._held_tensors.append(has_tensors)
        self.native.add_tensors(arrays)

    def _add_texts(self, inputs: Any) -> None:
        if others := inputs.keys() - {"text", "text_pair"}:
            raise ValueError(
                f"text takes the place of every other input; leave out {others.pop()!r}"
            )
        texts, is_batch = items.listed(inputs["text"])
        pairs = items.listed(inputs["text_pair"])[0] if "text_pair" in inputs else ()
        if "text_pair" in inputs and len(pairs) != len(texts):
            raise ValueError(f"text_pair needs one element for each of text's {len(texts)}")
        self.add_texts(texts, pairs, is_batch)

    def _take(self, *, wait: bool) -> list[Result]:
        outcomes = self.native.take(wait)
        self._taken += len(outcomes)
        _stop_if_exiting()
        if self._shown_from is not None and time.monotonic() >= self._shown_from:
            if self._is_asked or is_watched():
                self._bar = counter(self._total)
            self._shown_from = None
        if self._bar is not None:
            self._bar.update(min(self.native.items_run(), self._total or 2**62) - self._bar.n)
        held = self._held_tensors.popleft
        return [_result_of(outcome, self._version, held()) for outcome in outcomes]


def _result_of(outcome: "Outcome", version: str, as_tensors: bool) -> Result:
    if outcome[0] is None:
        return InferenceError(*outcome[1:])
    outputs, shapes = {}, {}
    for name, datatype, value, own_shapes in outcome[0]:
        if datatype == "BYTES":
            is_batch = isinstance(value, list)
            outputs[name] = json.loads(f"[{','.join(value)}]" if is_batch else value)
            continue
        array = items.from_bfloat16(value) if datatype == "BF16" else value
        outputs[name] = items.as_tensor(array, datatype) if as_tensors else array
        if own_shapes:
            shapes[name] = [tuple(shape) for shape in json.loads(own_shapes)]
    return Reply(outputs, version=version, truncated=outcome[1], shapes=shapes)


def _plain(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"a parameter must be what JSON can hold, got {type(value).__name__}")
