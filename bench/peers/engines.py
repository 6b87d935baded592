"""How the workers set up ONNX Runtime and OpenVINO: on one thread, and otherwise at their best."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TextIO


def onnxruntime_session(path: Path, shape: Sequence[int] = ()) -> Any:
    """`shape` fixes the axes that the graph calls `axis_0`, `axis_1` and so on."""
    import onnxruntime  # type: ignore[import-not-found]

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for axis, size in enumerate(shape):
        options.add_free_dimension_override_by_name(f"axis_{axis}", size)
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def openvino_request(path: Path, precision: str, shape: Sequence[int] = ()) -> Any:
    """`shape` fixes that of the model's only input."""
    import openvino  # type: ignore[import-not-found]

    config: dict[str, object] = {"INFERENCE_NUM_THREADS": 1, "PERFORMANCE_HINT": "LATENCY"}
    # Left alone, it takes bfloat16 where it can. For the float part of int8, that is its best.
    if hint := {"float32": "f32", "bfloat16": "bf16"}.get(precision):
        config["INFERENCE_PRECISION_HINT"] = hint
    core = openvino.Core()
    model = core.read_model(path)
    if shape:
        model.reshape(list(shape))
    return core.compile_model(model, "CPU", config).create_infer_request()


def take_standard_output() -> TextIO:
    """A file for a worker's replies. Whatever a runtime prints then goes to standard error."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return replies
