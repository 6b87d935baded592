"""NAME TASK: times a published speech or image model in ONNX Runtime, on one thread.

For each line of standard input, which names a .npy file with one item, it writes the logits beside
that file and prints the seconds that they took. It runs in the runtimes' environment, not ours.
"""

import io
import sys
import time
from typing import Any

import numpy as np
import onnxruntime  # type: ignore[import-not-found]
import torch
import transformers


def _session(model: Any, example: Any, varying: list[int]) -> Any:
    graph: Any = io.BytesIO()
    axes = {"input": {axis: f"axis_{axis}" for axis in varying}}
    arguments = (torch.from_numpy(example),)
    torch.onnx.export(
        model, arguments, graph, input_names=["input"], dynamic_axes=axes, dynamo=False
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(graph.getvalue(), options)


def _normalized_samples(item: Any) -> Any:
    return ((item - item.mean()) / np.sqrt(item.var() + 1e-7))[None]


def _normalized_pixels(item: Any) -> Any:
    """By ImageNet's means and deviations."""
    pixels = (item / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], dtype=np.float32)


def main() -> None:
    name, task = sys.argv[1:]
    loader, normalized, varying = {
        "speech": (transformers.AutoModelForCTC, _normalized_samples, [1]),
        "image": (transformers.AutoModelForImageClassification, _normalized_pixels, [2, 3]),
    }[task]
    onnxruntime.disable_telemetry_events()
    model, session = loader.from_pretrained(name).eval(), None
    for line in sys.stdin:
        batch = normalized(np.load(line.strip()))
        session = session or _session(model, batch, varying)
        began = time.perf_counter()
        [logits] = session.run(None, {"input": batch})
        seconds = time.perf_counter() - began
        np.save(f"{line.strip()}.logits.npy", logits)
        print(seconds, flush=True)


if __name__ == "__main__":
    main()
