"""`lengthwise.export`. Importing this module does not import PyTorch."""

import importlib.util
import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.packaging.folder import require_replaceable
from lengthwise.exporter.report import ExportReport, Layout
from lengthwise.exporter.target import require_int8_options

if TYPE_CHECKING:
    import torch


def export(
    module: "torch.nn.Module",
    folder: str | os.PathLike[str],
    *,
    inputs: Mapping[str, str | Mapping[str, Any]],
    example: Mapping[str, Any],
    lengths: Mapping[str, Mapping[str, Any]] | None = None,
    outputs: Sequence[str] | Mapping[str, str | Mapping[str, Any]] | None = None,
    device: "str | torch.device | None" = None,
    dtype: "str | torch.dtype | None" = None,
    native: bool = False,
    samples: Iterable[Mapping[str, Any]] | None = None,
    max_loss: float | None = None,
    layout: Layout | None = None,
    keep_program: bool = True,
) -> ExportReport:
    """Makes `module` into a model folder, in which inputs of any length can share a batch.

        lengthwise.export(module, "models/speaker",
                          inputs={"frames": "(b, 6, l_t)"},
                          lengths={"l_t": {"max": 400}},
                          example={"frames": torch.randn(6, 80)})

    Where it can, the graph takes rows packed end to end. Otherwise it masks any padding
    that could change the answers. If that cannot be done, the export says where and why, and the
    folder batches only equal lengths. It works on a copy of `module`. Progress goes to stderr.

    Args:
        module: Takes a batch. It is exported in evaluation mode.
        folder: Its name is the model's name. It must be new, empty or a model folder.
        inputs: For each argument of `forward`, a shape, or a mapping of model.yaml's keys for an
            input. In a shape, `b` is the batch axis and `l_NAME` a length.
        example: One item of typical size, without the batch axis.
        lengths: model.yaml's keys for each length. Only `max` is required.
        outputs: Names for the results in order, or those to keep from a returned dict. As a
            mapping it also gives shapes, or model.yaml's keys for an output.
        device: `cpu`, `cuda` or `cuda:N`. By default, where the module is. The folder runs on any
            device. With a GPU it also gets a package that is compiled and tuned for that one.
        dtype: `float16`, `bfloat16` or, on the CPU, `int8` to compute in. Callers still send and
            get the same types.
        native: Let a GPU's package use all of this processor's instructions.
        samples: For int8: from 8 to 1,024 real items like `example`, to measure its loss on. By
            default they are drawn from the example, which is a weaker test.
        max_loss: For int8: the most that it may lose. By default 0.002 of the mean cosine with
            float32 or, for scores, 0.02 of the top labels.
        layout: `padded` or `packed`, to insist on one. Callers see no difference.
        keep_program: Whether a GPU's export writes `program.pt2`, which a recompile needs.

    Raises:
        ExportError: With the cause and the fix. `folder` is then unchanged.
    """
    if layout not in (None, "padded", "packed"):
        raise ExportError(f"the layout must be padded or packed, got {layout!r}")
    require_libraries("torch", "yaml", "safetensors")
    require_replaceable(Path(folder))

    from lengthwise.exporter.checking import planning
    from lengthwise.exporter.checking.int8.search import Request
    from lengthwise.exporter.packaging import pipeline
    from lengthwise.exporter.progress import note
    from lengthwise.exporter.samples.calibration import MOST, rows_like, rows_of
    from lengthwise.exporter.sources.description import describe

    target = planning.target_for(module, device, dtype, native=native)
    require_int8_options(target.dtype, samples, max_loss)
    description = describe(module, inputs, example, lengths or {}, outputs)
    plan, request = planning.plan(description, target, layout), None
    if samples is not None:
        request = Request(rows_of(plan.annotation, list(islice(samples, MOST + 1))), max_loss)
    elif target.dtype == "int8":
        note("int8 is measured on variations of the example. Pass real `samples` to be sure of it.")
        request = Request(rows_like(plan.annotation, description.example), max_loss)
    report = pipeline.write(plan, Path(folder), target, request, keep_program)
    if report.quantization:
        note(str(report.quantization))
    return report


def require_libraries(*names: str) -> None:
    if missing := [name for name in names if not _is_installed(name)]:
        raise ExportError(
            f"exporting needs {', '.join(missing)}. Install this package with its `export` extra."
        )


def _is_installed(name: str) -> bool:
    parent = name.rpartition(".")[0]
    return (not parent or _is_installed(parent)) and importlib.util.find_spec(name) is not None
