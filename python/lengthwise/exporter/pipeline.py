"""From an annotated module to a checked model folder."""

from pathlib import Path

import torch

from lengthwise.exporter import check, compiler, folder
from lengthwise.exporter.annotation import Annotation
from lengthwise.exporter.errors import explained
from lengthwise.exporter.progress import step
from lengthwise.exporter.target import Target

_VERSIONS_FIX = f"This is PyTorch {torch.__version__}; Lengthwise supports 2.11 and 2.14."


def export_module(
    module: torch.nn.Module,
    annotation: Annotation,
    destination: Path,
    target: Target,
    original: torch.nn.Module | None = None,
) -> float:
    """Writes the folder and returns the package's worst error against `module` as it came.

    A packed `module` is compared with `original` instead, which takes one padded row.
    Moves `module` to the target's device and dtype. On failure `destination` is unchanged.
    """
    target.require_device()
    with folder.staged(destination) as staging:
        package = staging / folder.MODULE_FILE
        with step("Tracing"), explained("the model could not be traced", _VERSIONS_FIX):
            module.eval().to(target.device)
            # Taken before the cast, so that the error includes what a 16-bit dtype costs.
            reference = module if original is None else original.eval().to(target.device)
            cases = check.reference_cases(reference, annotation, target.device)
            program = compiler.trace(module.to(getattr(torch, target.dtype)), annotation, target)
        with (
            step("Compiling, which can take minutes"),
            explained("compiling failed", "It needs a C++ compiler: put g++ on PATH or set CXX."),
        ):
            compiler.compile_package(program, package)
        with (
            step("Checking against the original model"),
            explained("the compiled package does not run", _VERSIONS_FIX),
        ):
            run = compiler.load_package(package, target)
            error = check.verify(run, annotation, cases, target.tolerance)
        text = annotation.to_yaml(folder.MODULE_FILE)
        (staging / folder.ANNOTATION_FILE).write_text(text, encoding="utf-8")
    return error
