"""RUNTIME PATH PRECISION: runs a model on one thread, in the environment that has the runtime.

Each line of standard input is a JSON list of batches of token ids. Each line of standard output has
the processor `seconds` that they took, and the `answers`. Only Lengthwise gets unequal lengths in a
batch.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from peers import engines

# Makes a batch's inputs, which is not timed, and returns the call that gives [rows, width].
Runtime = Callable[[list[list[int]]], Callable[[], Any]]


def _pool(tokens: Any) -> NDArray[np.float32]:
    # The sum has the direction of the mean.
    sums = np.asarray(tokens).sum(axis=1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def _onnxruntime(path: Path, _precision: str) -> Runtime:
    session = engines.onnxruntime_session(path)

    def prepare(batch: list[list[int]]) -> Callable[[], Any]:
        ids = np.array(batch)
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        return lambda: _pool(session.run(None, inputs)[0])

    return prepare


def _openvino(path: Path, precision: str) -> Runtime:
    request = engines.openvino_request(path, precision)

    def embed(ids: NDArray[np.int64]) -> Any:
        return _pool(request.infer([ids], share_inputs=True, share_outputs=True)[0])

    compiled: set[tuple[int, ...]] = set()

    def prepare(batch: list[list[int]]) -> Callable[[], Any]:
        ids = np.array(batch)
        # It compiles kernels for each new shape, which a long-lived server would have behind it.
        if ids.shape not in compiled:
            compiled.add(ids.shape)
            embed(ids)
        return partial(embed, ids)

    return prepare


def _ctranslate2(path: Path, precision: str) -> Runtime:
    # Lets MKL lay the weights out once.
    os.environ["CT2_USE_EXPERIMENTAL_PACKED_GEMM"] = "1"
    import ctranslate2  # type: ignore[import-not-found]

    encoder = ctranslate2.Encoder(str(path), compute_type=precision, intra_threads=1)
    return lambda batch: lambda: _pool(encoder.forward_batch(batch).last_hidden_state)


def _lengthwise(path: Path, _precision: str) -> Runtime:
    import torch

    from harness.stored import StoredModule

    torch.set_num_threads(1)
    package = StoredModule(path)

    def prepare(batch: list[list[int]]) -> Callable[[], Any]:
        run = package.prepare([{"input_ids": ids} for ids in batch])
        return lambda: run()[0]

    return prepare


_LOADERS = {
    "onnxruntime": _onnxruntime,
    "openvino": _openvino,
    "ctranslate2": _ctranslate2,
    "lengthwise": _lengthwise,
}


def main() -> None:
    name, path, precision = sys.argv[1:]
    replies = engines.take_standard_output()
    prepare = _LOADERS[name](Path(path), precision)
    for line in sys.stdin:
        calls = [prepare(batch) for batch in json.loads(line)]
        start = time.process_time()
        outputs = [call() for call in calls]
        seconds = time.process_time() - start
        answers = [row for output in outputs for row in output.tolist()]
        print(json.dumps({"seconds": seconds, "answers": answers}), file=replies, flush=True)


if __name__ == "__main__":
    main()
