"""From a plan to a checked model folder."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch.export import ExportedProgram

from lengthwise.exporter.checking import questions
from lengthwise.exporter.checking.int8 import search
from lengthwise.exporter.checking.int8.independence import independent_of_batches
from lengthwise.exporter.checking.original import allowed
from lengthwise.exporter.checking.planning import Plan
from lengthwise.exporter.device import as_served
from lengthwise.exporter.errors import ExportError, explained
from lengthwise.exporter.packaging import compiler, edits, folder, reference, saved_program
from lengthwise.exporter.passes.cuda.choices import Choose, plain
from lengthwise.exporter.passes.cuda.tuning import Tuner
from lengthwise.exporter.passes.quantization import recipe as recipes
from lengthwise.exporter.progress import note, step
from lengthwise.exporter.report import ExportReport, Quantization
from lengthwise.exporter.samples import check
from lengthwise.exporter.target import Target
from lengthwise.exporter.tracing.trace import uncompiled

Checked = TypeVar("Checked")
Lines = Sequence[Mapping[str, Any]]

# One that an earlier export left would be taken for this model's.
_OPTIONAL_FILES = (folder.PROGRAM_FILE, folder.ANSWERS_FILE)
# The server tries other rows than the export has, which may differ by this many times as much.
_ROOM_FOR_OTHER_ROWS = 4

VERSIONS_FIX = f"This is PyTorch {torch.__version__}; Lengthwise supports 2.11 and 2.14."
_COMPILING_FIX = (
    "It needs a C++ compiler: put g++ on PATH or set CXX. If there is one, AOTInductor cannot "
    f"compile this model. {VERSIONS_FIX}"
)


def write(
    plan: Plan,
    destination: Path,
    target: Target,
    request: search.Request | None = None,
    keep_program: bool = True,
) -> ExportReport:
    """`request` is for int8. On failure `destination` is unchanged."""
    choice = request and search.choose(plan, request)
    recipe = choice.recipe if choice else {}

    def verify(run: check.Run) -> tuple[Plan, Quantization | None, float, Lines]:
        more = plan.original.cases_after_compiling(plan.program, plan.annotation, plan.cases)
        final = replace(plan, cases=[*plan.cases, *allowed(more, plan.mixing)])
        quantization = None
        if choice:
            quantization, final = choice.confirmed(run), independent_of_batches(final, run)
        error = check.verify(run, final.annotation, final.cases, target.check_limit)
        answers = questions.ask(
            run,
            final.annotation,
            final.questions,
            target.device,
            target.tolerance,
            is_lossy=bool(choice),
        )
        return _with_tolerances(final, run, target), quantization, error, answers

    with folder.staged(destination) as staging, as_served(target):
        package = staging / folder.MODULE_FILE
        (plan, quantization, error, answers), notes = build(
            plan.program, package, target, recipe, verify
        )
        if keep_program:
            _save_program(plan, staging, target, recipe)
        _write_beside_package(plan, answers, staging, destination)
        stale = [name for name in _OPTIONAL_FILES if not (staging / name).exists()]
    for name in stale:
        (destination / name).unlink(missing_ok=True)
    return ExportReport(
        folder=destination,
        error=error,
        masked=plan.masked,
        mixing=plan.mixing,
        notes=(*plan.notes, *notes),
        quantization=quantization,
        layout=plan.annotation.layout,
        why_padded=str(plan.unpacked) if plan.unpacked else None,
    )


def _with_tolerances(plan: Plan, run: check.Run, target: Target) -> Plan:
    """A batch is much closer to its own lone rows than to float32, so a leak must not hide in that.

    A GPU chooses kernels by a batch's shape, so there the two are alike.
    """
    if target.dtype == "float32":
        return plan
    tolerance = target.check_limit
    if target.device == "cpu" and target.dtype != "int8":
        short = [case for case in plan.cases if len(case.rows) > 2] or plan.cases[:1]
        cases = check.against_itself(run, plan.annotation, short)
        error = check.compare(run, plan.annotation, cases, math.inf).error
        step_size = torch.finfo(getattr(torch, target.dtype)).eps
        tolerance = min(tolerance, float(f"{max(_ROOM_FOR_OTHER_ROWS * error, 2 * step_size):.1e}"))
    annotation = replace(plan.annotation, tolerance=tolerance, reference_tolerance=target.tolerance)
    return replace(plan, annotation=annotation)


def _save_program(plan: Plan, home: Path, target: Target, recipe: recipes.Recipe) -> None:
    record = {
        "annotation": asdict(plan.annotation),
        "mixing": plan.mixing,
        "target": asdict(target),
        "recipe": recipes.to_json(recipe),
    }
    saved_program.save(plan.program, record, home / folder.PROGRAM_FILE)


def _write_beside_package(plan: Plan, answers: Lines, home: Path, destination: Path) -> None:
    annotation, small = plan.annotation, reference.smallest_rows(plan.cases)
    reference.write_references(home / folder.REFERENCE_FILE, annotation, small)
    rows = [case.rows[0] for case in reversed(small)]
    reference.write_examples(home / folder.EXAMPLES_FILE, annotation, rows)
    if answers:
        reference.write_answers(home / folder.ANSWERS_FILE, annotation, answers)
    files = {**plan.files, folder.ANNOTATION_FILE: edits.with_edits(annotation, destination, home)}
    for name, text in files.items():
        (home / name).write_text(text, encoding="utf-8")


def build(
    program: ExportedProgram,
    package: Path,
    target: Target,
    recipe: recipes.Recipe,
    verify: Callable[[check.Run], Checked],
) -> tuple[Checked, list[str]]:
    """Compiles the package. Returns what `verify` makes of it, and notes on the kernels chosen.

    If the kernels that were fastest on a GPU fail, PyTorch's own get their turn.
    """

    def attempt(choose: Choose) -> Checked:
        with (
            step("Compiling, which can take minutes"),
            explained("compiling failed", _COMPILING_FIX),
        ):
            compiler.compile_package(program, package, target, recipe, choose)
        with (
            step("Checking against the original model"),
            explained("the compiled package does not run", VERSIONS_FIX),
        ):
            return verify(compiler.load_package(package, target))

    if target.device != "cpu" and target.dtype != "float32":
        _require_fit_precision(program, target, verify)
    tuner = Tuner()
    try:
        return attempt(tuner.choose), tuner.notes
    except ExportError as error:
        if not tuner.departed:
            raise
        cause = error.cause.strip()
    note(f"trying PyTorch's own kernels, in case the faster ones are the reason that {cause}")
    return attempt(plain), [f"using PyTorch's own kernels, because with the faster ones {cause}"]


def _require_fit_precision(
    program: ExportedProgram, target: Target, verify: Callable[[check.Run], object]
) -> None:
    """Spares a GPU's export two compilations. On a CPU the package rounds less than the program."""
    problem = f"the model does not run in {target.dtype}"
    with step(f"Checking in {target.dtype}"), explained(problem, "Export it in float32."):
        try:
            verify(uncompiled(program))
        except ExportError as error:
            raise ExportError(
                f"in {target.dtype}, even before it is compiled, {error.cause}. ",
                "Export it in float32, or in the other 16-bit type.",
            ) from None
