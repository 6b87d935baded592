"""From a plan to a checked model folder."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import torch
from torch.export import ExportedProgram

from lengthwise.exporter import check, compiler, folder, reference
from lengthwise.exporter.annotation import Annotation
from lengthwise.exporter.errors import explained
from lengthwise.exporter.planning import Plan
from lengthwise.exporter.progress import step
from lengthwise.exporter.report import ExportReport
from lengthwise.exporter.target import Target

# Inside the program's archive: what `recompile` needs, whatever becomes of model.yaml.
RECORD = "lengthwise.json"

VERSIONS_FIX = f"This is PyTorch {torch.__version__}; Lengthwise supports 2.11 and 2.14."
_COMPILING_FIX = (
    "It needs a C++ compiler: put g++ on PATH or set CXX. If there is one, AOTInductor cannot "
    f"compile this model. {VERSIONS_FIX}"
)


def write(plan: Plan, destination: Path, target: Target) -> ExportReport:
    """On failure `destination` is unchanged."""
    annotation = plan.annotation
    if target.dtype != "float32":
        annotation = replace(annotation, tolerance=target.tolerance)
    with folder.staged(destination) as staging:
        record = {"annotation": asdict(annotation), "mixing": plan.mixing, "target": asdict(target)}
        with explained("the traced program cannot be saved", VERSIONS_FIX):
            torch.export.save(
                plan.program,
                staging / folder.PROGRAM_FILE,
                extra_files={RECORD: json.dumps(record)},
            )
        error = build(plan.program, staging / folder.MODULE_FILE, annotation, plan.cases, target)
        small = reference.smallest_rows(plan.cases)
        reference.write_references(staging / folder.REFERENCE_FILE, annotation, small)
        # With the rows that showed a mismatch, the server's own check cannot miss it.
        shown = [*reversed(small), *filter(None, [plan.evidence])]
        rows = [row for case in shown for row in case.rows]
        reference.write_examples(staging / folder.EXAMPLES_FILE, annotation, rows)
        text = annotation.to_yaml(folder.MODULE_FILE)
        (staging / folder.ANNOTATION_FILE).write_text(text, encoding="utf-8")
    return ExportReport(
        folder=destination, error=error, masked=plan.masked, mixing=plan.mixing, notes=plan.notes
    )


def build(
    program: ExportedProgram,
    package: Path,
    annotation: Annotation,
    cases: Sequence[check.Case],
    target: Target,
) -> float:
    """Compiles the package and returns its worst error on `cases`."""
    with (
        step("Compiling, which can take minutes"),
        explained("compiling failed", _COMPILING_FIX),
    ):
        compiler.compile_package(program, package, target)
    with (
        step("Checking against the original model"),
        explained("the compiled package does not run", VERSIONS_FIX),
    ):
        run = compiler.load_package(package, target)
        return check.verify(run, annotation, cases, target.tolerance)
