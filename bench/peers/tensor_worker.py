"""RUNTIME ITEMS SHAPES: runs float32 models of one input on one thread, as they are asked for.

ITEMS is an .npz file of that input's values. With SHAPES `static`, a peer compiles a model for each
shape. Each line of standard input is a JSON object: a `model`, `batches` of the items' indices, and
perhaps the path of an .npz file for the `answers`. Each line of standard output has the processor
`seconds` that the batches took, or an `error`. Only Lengthwise gets a batch of unequal sizes.
"""

import json
import sys
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from peers import engines

Array = NDArray[Any]
Shape = tuple[int, ...]


class _Peer:
    def __init__(self, load: Callable[[Shape], Callable[[Array], Any]], *, static: bool) -> None:
        self._load, self._static = cache(load), static

    def prepare(self, items: Sequence[Array]) -> Callable[[], Any]:
        batch = np.stack(items)
        return partial(self._load(batch.shape if self._static else ()), batch)

    def split(self, output: Any, _items: Sequence[Array]) -> list[Array]:
        return list(np.array(output))


class _Lengthwise:
    def __init__(self, path: Path) -> None:
        import torch

        from harness.stored import StoredModule

        torch.set_num_threads(1)
        self._module = StoredModule(path)
        [self._name] = (x.name for x in self._module.annotation.inputs if x.derive is None)

    def prepare(self, items: Sequence[Array]) -> Callable[[], Any]:
        batches = self._module.allowed([[{self._name: item} for item in items]])
        calls = list(map(self._module.prepare, batches))
        return lambda: [call()[0] for call in calls]

    def split(self, output: Any, items: Sequence[Array]) -> list[Array]:
        """A batch that is not packed has equal sizes, and so no padding to take off."""
        annotation = self._module.annotation
        if annotation.layout == "packed" and {*annotation.lengths} & {*annotation.outputs[0].shape}:
            return np.split(
                np.concatenate(output), np.cumsum([len(x) for x in items[:-1]], dtype=int)
            )
        return list(np.concatenate(output))


def _onnxruntime(path: Path, shape: Shape) -> Callable[[Array], Any]:
    session = engines.onnxruntime_session(path, shape)
    return lambda batch: session.run(None, {"input": batch})[0]


def _openvino(path: Path, shape: Shape) -> Callable[[Array], Any]:
    request = engines.openvino_request(path, "float32", shape)
    return lambda batch: request.infer([batch], share_inputs=True, share_outputs=True)[0]


class Worker:
    def __init__(self, runtime: str, items: Sequence[Array], *, static: bool) -> None:
        self._runtime, self._items, self._static = runtime, items, static
        self._model, self._call = cache(self._load), cache(self._prepare)
        self._met: set[object] = set()

    def run(self, model: str, batches: list[list[int]], answers: str | None = None) -> float:
        path, seconds, rows = Path(model), 0.0, []
        for batch in batches:
            call = self._call(path, *batch)
            start = time.process_time()
            output = call()
            seconds += time.process_time() - start
            if answers:
                rows += self._model(path).split(output, [self._items[index] for index in batch])
        if answers:
            np.savez(answers, *rows)
        return seconds

    def _prepare(self, path: Path, *batch: int) -> Callable[[], Any]:
        items = [self._items[index] for index in batch]
        call = self._model(path).prepare(items)
        # OpenVINO compiles kernels for each new shape, and the others grow their memory. A
        # long-lived server would have that behind it.
        if (shapes := (path, *(item.shape for item in items))) not in self._met:
            self._met.add(shapes)
            call()
        return call

    def _load(self, path: Path) -> _Peer | _Lengthwise:
        if self._runtime == "lengthwise":
            return _Lengthwise(path)
        load = {"onnxruntime": _onnxruntime, "openvino": _openvino}[self._runtime]
        return _Peer(partial(load, path), static=self._static)


def main() -> None:
    runtime, items, shapes = sys.argv[1:]
    replies = engines.take_standard_output()
    worker = Worker(runtime, list(np.load(items).values()), static=shapes == "static")
    for line in sys.stdin:
        try:
            reply: dict[str, object] = {"seconds": worker.run(**json.loads(line))}
        except Exception as error:  # The runtimes' errors share no narrower class.
            reply = {"error": repr(error)}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
