"""From a plan to a checked model folder."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from lengthwise.exporter.checking import precision, questions
from lengthwise.exporter.checking.int8 import search
from lengthwise.exporter.checking.int8.independence import independent_of_batches
from lengthwise.exporter.checking.original import allowed
from lengthwise.exporter.checking.planning import Plan
from lengthwise.exporter.checking.sharing import with_shared_prefixes
from lengthwise.exporter.device import as_served
from lengthwise.exporter.errors import explained
from lengthwise.exporter.graph import runtime
from lengthwise.exporter.packaging import edits, folder, graph_file, reference, saved_program
from lengthwise.exporter.progress import note, step
from lengthwise.exporter.report import ExportReport, Quantization
from lengthwise.exporter.samples import check
from lengthwise.exporter.target import Target

Lines = Sequence[Mapping[str, Any]]

# One that an earlier export left would be taken for this model's.
_OPTIONAL_FILES = (folder.PACKAGE_FILE, folder.PROGRAM_FILE, folder.ANSWERS_FILE)


@dataclass(frozen=True)
class _Checked:
    plan: Plan
    error: float
    answers: Lines
    quantization: Quantization | None


def write(
    plan: Plan,
    destination: Path,
    target: Target,
    request: search.Request | None = None,
    keep_program: bool = True,
) -> ExportReport:
    """`request` is for int8, and `keep_program` for a GPU. A failure changes nothing."""
    plan = _with_guards_tried(plan)
    with folder.staged(destination) as staging, as_served(target):
        checked, modules = _write_graph(plan, staging, target, request), [folder.GRAPH_FILE]
        if target.device != "cpu":
            checked = _add_package(checked, staging, target, keep_program)
            modules.insert(0, folder.PACKAGE_FILE)
        plan = checked.plan
        _write_rows(plan, checked.answers, staging)
        text = edits.with_edits(plan.annotation, modules, destination, staging)
        for name, content in {**plan.files, folder.ANNOTATION_FILE: text}.items():
            (staging / name).write_text(content, encoding="utf-8")
        stale = [name for name in _OPTIONAL_FILES if not (staging / name).exists()]
    for name in stale:
        (destination / name).unlink(missing_ok=True)
    return ExportReport(
        folder=destination,
        error=checked.error,
        masked=plan.masked,
        mixing=plan.mixing,
        notes=plan.notes,
        quantization=checked.quantization,
        layout=plan.annotation.layout,
        why_padded=str(plan.unpacked) if plan.unpacked else None,
    )


def _with_guards_tried(plan: Plan) -> Plan:
    """The tracer adds guards to a program, and the compiler adds more."""
    more = plan.original.cases_for_guards(plan.program, plan.annotation, plan.cases)
    return replace(plan, cases=[*plan.cases, *allowed(more, plan.mixing)])


def _write_graph(
    plan: Plan, home: Path, target: Target, request: search.Request | None
) -> _Checked:
    graph = graph_file.lower(plan.program, plan.annotation, plan.cases[-1], target, plan.vectors)
    choice = search.choose(plan, graph, request) if request else None
    plan, graph = with_shared_prefixes(plan, choice.graph if choice else graph, target)
    run, trouble = graph_file.write(graph, home, target, plan.annotation, plan.cases)
    plan = _noted(plan, trouble)
    with (
        step("Checking against the original model"),
        explained("the stored graph does not run", graph_file.VERSIONS_FIX),
    ):
        if target.device != "cpu":
            precision.require_fit(plan, run, target)
        checked = _verify(plan, run, target, choice)
        plan, cpu_tolerance = checked.plan, None
        if target.device == "cpu" and target.dtype in precision.SIXTEEN_BITS:
            cpu_tolerance = precision.tolerance_on_cpu(run, plan.annotation, plan.cases, target)
            plain = runtime.open_graph(home / folder.GRAPH_FILE, uses_kernels=False)
            rows = reference.smallest_rows(plan.cases)
            plan = _noted(plan, precision.trouble_on_gpu(plain, plan.annotation, rows, target))
    annotation = precision.with_tolerances(plan.annotation, target)
    graph_file.annotate(home, annotation, cpu_tolerance)
    return replace(checked, plan=replace(plan, annotation=annotation))


def _noted(plan: Plan, warning: str | None) -> Plan:
    if warning is None:
        return plan
    note(warning)
    return replace(plan, notes=(*plan.notes, warning))


def _verify(
    plan: Plan, run: check.Run, target: Target, int8: search.Choice | None = None
) -> _Checked:
    quantization = int8.confirmed(run, plan.annotation) if int8 else None
    plan = independent_of_batches(plan, run) if int8 else plan
    error = check.verify(run, plan.annotation, plan.cases, target.check_limit)
    answers = questions.ask(
        run, plan.annotation, plan.questions, target.device, target.tolerance, is_lossy=bool(int8)
    )
    return _Checked(plan, error, answers, quantization)


def _add_package(graph: _Checked, home: Path, target: Target, keep_program: bool) -> _Checked:
    from lengthwise.exporter.packaging import compiler

    plan = graph.plan
    package, notes = compiler.build(
        plan.program,
        home / folder.PACKAGE_FILE,
        target,
        lambda run: _verify(_with_guards_tried(plan), run, target),
    )
    if keep_program:
        record = {
            "annotation": asdict(plan.annotation),
            "mixing": plan.mixing,
            "target": asdict(target),
        }
        saved_program.save(plan.program, record, home / folder.PROGRAM_FILE)
    plan = replace(plan, notes=(*plan.notes, *notes))
    return replace(package, plan=plan, error=max(graph.error, package.error))


def _write_rows(plan: Plan, answers: Lines, home: Path) -> None:
    annotation, small = plan.annotation, reference.smallest_rows(plan.cases)
    reference.write_references(home / folder.REFERENCE_FILE, annotation, small)
    rows = [case.rows[0] for case in reversed(small)]
    reference.write_examples(home / folder.EXAMPLES_FILE, annotation, rows)
    if answers:
        reference.write_answers(home / folder.ANSWERS_FILE, annotation, answers)
