"""A module to a program with dynamic sizes, and that program to an AOTInductor package."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import torch._inductor
from torch.export import Dim, ExportedProgram
from torch.fx.experimental import _config as shape_config

from lengthwise.exporter.annotation import BATCH, Annotation
from lengthwise.exporter.kernels import rewrite, source
from lengthwise.exporter.samples import Batch, collate, random_rows
from lengthwise.exporter.target import Target

TORCH_VERSION_KEY = "LENGTHWISE_TORCH_VERSION"

# CUDA's attention kernels put the batch on a grid axis of this size.
_MAX_ROWS = 65535
# Eight times the server's default for 512 tokens. A bound lets CUDA kernels index in 32 bits.
_MAX_TOTAL = 2**18

# Kernels are tuned for the example's sizes, so these are typical ones. A size of 1 would become a
# constant, and a multiple of 8 would let CUDA's attention assume that masks are aligned.
_EXAMPLE_ROWS = 13
_EXAMPLE_LENGTH = 61


def trace(module: torch.nn.Module, annotation: Annotation, target: Target) -> ExportedProgram:
    """Captures `module`, which is already on the target, for every batch size and length."""
    dynamic_shapes = _dynamic_shapes(annotation)
    with torch.no_grad(), _sizes_may_be_one(annotation.layout == "packed"):
        example = _example(annotation, target)
        return torch.export.export(module, example, dynamic_shapes=dynamic_shapes, strict=False)


def compile_package(program: ExportedProgram, path: Path) -> None:
    if rewrite.wins_here():
        program = rewrite.with_panel_linears(program)
    settings = {
        **source.inductor_settings(program),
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


def _sizes_may_be_one(enabled: bool) -> Any:
    """Otherwise a row count that is computed from the offsets' size is taken to be 2 or more."""
    return shape_config.patch(backed_size_oblivious=enabled)  # type: ignore[attr-defined]


def _dynamic_shapes(annotation: Annotation) -> tuple[dict[int, Any], ...]:
    rows = Dim(BATCH, min=1, max=_MAX_ROWS)
    if annotation.layout == "packed":
        total = Dim("total", min=1, max=_MAX_TOTAL)
        return tuple(
            {0: rows + 1 if tensor.derive == "offsets" else total} for tensor in annotation.inputs
        )
    axes = {
        label: Dim(label, min=1, max=length.max) for label, length in annotation.lengths.items()
    }
    axes[BATCH] = rows
    return tuple(
        {index: axes[axis] for index, axis in enumerate(tensor.shape) if isinstance(axis, str)}
        for tensor in annotation.inputs
    )


def _example(annotation: Annotation, target: Target) -> Batch:
    length = min(_EXAMPLE_LENGTH, *(limits.max for limits in annotation.lengths.values()))
    if length % 8 == 0:
        length -= 1
    # With one short row, a model cannot take a short cut that it keeps for unpadded batches.
    lengths = [length] * (_EXAMPLE_ROWS - 1) + [1]
    return collate(annotation, random_rows(annotation, lengths, target.device))
