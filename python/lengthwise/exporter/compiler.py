"""A module to a program with dynamic sizes, and that program to an AOTInductor package."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
import torch._inductor
from torch.export import Dim, ExportedProgram

from lengthwise.exporter.annotation import BATCH, Annotation
from lengthwise.exporter.samples import Batch, collate, random_rows
from lengthwise.exporter.target import Target

TORCH_VERSION_KEY = "LENGTHWISE_TORCH_VERSION"

# CUDA's attention kernels put the batch on a grid axis of this size.
_MAX_ROWS = 65535

# Kernels are tuned for the example's sizes, so these are typical ones. A size of 1 would become a
# constant, and a multiple of 8 would let CUDA's attention assume that masks are aligned.
_EXAMPLE_ROWS = 13
_EXAMPLE_LENGTH = 61


def trace(module: torch.nn.Module, annotation: Annotation, target: Target) -> ExportedProgram:
    """Captures `module`, which is already on the target, for every batch size and length."""
    axes = {
        label: Dim(label, min=1, max=length.max) for label, length in annotation.lengths.items()
    }
    axes[BATCH] = Dim(BATCH, min=1, max=_MAX_ROWS)
    dynamic_shapes = tuple(
        {index: axes[axis] for index, axis in enumerate(tensor.shape) if isinstance(axis, str)}
        for tensor in annotation.inputs
    )
    with torch.no_grad():
        example = _example(annotation, target)
        return torch.export.export(module, example, dynamic_shapes=dynamic_shapes, strict=False)


def compile_package(program: ExportedProgram, path: Path) -> None:
    settings = {
        "aot_inductor.metadata": {TORCH_VERSION_KEY: str(torch.__version__)},
        # Otherwise the package's own input checks refuse a batch or a length of 1.
        "aot_inductor.check_lowerbound": False,
        # Otherwise this machine's thread count may be written into the kernels.
        "cpp.dynamic_threads": True,
        # Freezing swaps MKL for oneDNN on the CPU, and a package cannot keep oneDNN's packed
        # weights. Batches of all-MiniLM-L6-v2 ran 40% longer that way.
        "freezing": False,
    }
    with torch.no_grad():
        torch._inductor.aoti_compile_and_package(
            program, package_path=str(path), inductor_configs=settings
        )


def load_package(path: Path, target: Target) -> Callable[[Batch], Sequence[torch.Tensor]]:
    """Loads a package as the server does: through the C++ loader, with input checks on."""
    os.environ["AOTI_RUNTIME_CHECK_INPUTS"] = "1"
    index = torch.device(target.device).index
    loader = torch._C._aoti.AOTIModelPackageLoader(
        str(path), "model", True, 1, -1 if index is None else index
    )
    return lambda batch: loader.run(list(batch))


def _example(annotation: Annotation, target: Target) -> Batch:
    length = min(_EXAMPLE_LENGTH, *(limits.max for limits in annotation.lengths.values()))
    if length % 8 == 0:
        length -= 1
    # With one short row, a model cannot take a short cut that it keeps for unpadded batches.
    lengths = [length] * (_EXAMPLE_ROWS - 1) + [1]
    return collate(annotation, random_rows(annotation, lengths, target.device))
