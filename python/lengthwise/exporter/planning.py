"""From a described module to a program that is ready to compile, masked if padding would show."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch import nn
from torch.export import ExportedProgram

from lengthwise.exporter.annotation import BATCH, Annotation, Input, is_length
from lengthwise.exporter.checking import check
from lengthwise.exporter.checking.diagnosis import first_difference
from lengthwise.exporter.checking.samples import collate, format_sizes
from lengthwise.exporter.errors import ExportError, explained
from lengthwise.exporter.passes.masking.errors import Finding, MaskingError
from lengthwise.exporter.passes.masking.module import MaskedModule
from lengthwise.exporter.progress import note, step
from lengthwise.exporter.report import Mixing
from lengthwise.exporter.sources.adapter import Adapter
from lengthwise.exporter.sources.description import Description
from lengthwise.exporter.target import TOLERANCES, Target
from lengthwise.exporter.tracing import limits
from lengthwise.exporter.tracing import trace as tracing
from lengthwise.exporter.tracing.outputs import with_outputs
from lengthwise.exporter.tracing.ranges import with_ranges

# An error this far below the tolerance is rounding. A larger one may be padding that shows little.
_ROUNDING = 0.1
_LOUD_PADDING = 100.0
_CONSEQUENCES = {
    "equal_lengths": "Only inputs of equal length will share a batch",
    "alone": "Each input will run alone",
}


@dataclass(frozen=True)
class Plan:
    program: ExportedProgram
    annotation: Annotation
    # What the package must reproduce.
    cases: Sequence[check.Case]
    masked: bool = False
    mixing: Mixing = "padded"
    notes: tuple[str, ...] = ()
    # If mixing is limited, the rows that show why.
    evidence: check.Case | None = None


@dataclass(frozen=True)
class _Verdict:
    masked: MaskedModule | None = None
    # Of the unchanged module, if nothing made it exact.
    difference: check.Difference | None = None
    finding: Finding | None = None


def target_for(module: object, device: object, dtype: object, *, native: bool) -> Target:
    """What is not given follows the module's weights."""
    if not isinstance(module, nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise ExportError(
            f"the module must be a plain torch.nn.Module, got {type(module).__name__}"
        )
    weight = next(module.parameters(), torch.zeros(()))
    precision = str(dtype or _precision_of(module)).removeprefix("torch.")
    target = Target(str(device or weight.device), precision, native)
    target.require_device()
    return target


def plan(description: Description, target: Target) -> Plan:
    """Judges the module at its own precision, where rounding hides the least."""
    names = [tensor.name for tensor in description.annotation.inputs]
    with _evaluating(_moved(description.module, target.device)) as module:
        adapter = Adapter(module, names, description.outputs)
        with step("Tracing"):
            subject, program, awkward, notes = _study(adapter, description, target.device)
        annotation, example = subject.annotation, subject.example
        tolerance = TOLERANCES[_precision_of(module)]
        with step("Comparing padded batches with lone rows"):
            batches = check.batch_sizes(annotation, example)
            batches[-1:-1] = _batches_around(awkward, tracing.traced_sizes(annotation, example))
            cases = check.reference_cases(adapter, annotation, target.device, example, batches)
            verdict = _judge(adapter, program, annotation, cases, tolerance)
            result = Plan(program, annotation, cases, notes=tuple(notes))
            if verdict.difference is not None:
                result = _limited(result, adapter, verdict.difference, verdict.finding, tolerance)
        for text in result.notes:
            note(text)
        masked = verdict.masked
        if target.traced_dtype != _precision_of(module):
            with step(f"Tracing in {target.traced_dtype}"):
                dtype = getattr(torch, target.traced_dtype)
                cast = Adapter(copy.deepcopy(module).to(dtype), names, description.outputs, dtype)
                program = tracing.trace(cast, annotation, target.device, example)
                masked = masked and MaskedModule(program, annotation.shapes)
                result = replace(result, program=program)
        if masked is None:
            return result
        with step("Tracing with the padding masked"):
            annotation = _with_lengths(annotation, masked)
            program = tracing.trace(masked, annotation, target.device, example)
        return replace(result, program=program, annotation=annotation, masked=True)


def plan_as_annotated(
    module: nn.Module, annotation: Annotation, target: Target, original: nn.Module | None = None
) -> Plan:
    """For a module of our own that is known to be exact. It is moved to `target` in place.

    A packed `module` is compared with `original`, which takes one padded row.
    """
    with step("Tracing"):
        # Taken before the cast, so that the error includes what a 16-bit dtype costs.
        reference = (module if original is None else original).eval().to(target.device)
        cases = check.reference_cases(reference, annotation, target.device)
        module.eval().to(target.device, getattr(torch, target.traced_dtype))
        return Plan(tracing.trace(module, annotation, target.device), annotation, cases)


def _precision_of(module: nn.Module) -> str:
    dtypes = {str(weight.dtype).removeprefix("torch.") for weight in module.parameters()}
    return next((name for name in ("bfloat16", "float16") if name in dtypes), "float32")


def _moved(module: nn.Module, device: str) -> nn.Module:
    place = torch.empty(0, device=device).device
    is_there = all(x.device == place for x in (*module.parameters(), *module.buffers()))
    return module if is_there else copy.deepcopy(module).to(device)


@contextmanager
def _evaluating(module: nn.Module) -> Iterator[nn.Module]:
    modes = [(part, part.training) for part in module.modules()]
    try:
        yield module.eval()
    finally:
        for part, was_training in modes:
            part.training = was_training


def _study(
    adapter: Adapter, description: Description, device: str
) -> tuple[limits.Subject, ExportedProgram, list[dict[str, int]], list[str]]:
    """Completes the annotation. Also returns the sizes at which a guard fails, and any notes."""
    subject = limits.Subject(adapter, description.annotation, description.example, device)
    fix = "It gets a batch: check `inputs`, and the example's shapes and dtypes."
    with torch.no_grad(), explained("the module fails on a batch like the example", fix):
        names = list(adapter.named_outputs(subject.batch({}, 2)))
    shortest = limits.shortest_lengths(subject)
    subject = subject.with_shortest(shortest)
    traced = tracing.traced_sizes(subject.annotation, subject.example)
    problem = f"the module fails with {format_sizes(traced)}"
    with torch.no_grad(), explained(problem, "Narrow `lengths` to the sizes that it takes."):
        adapter.run(subject.batch(traced, 1))
    program = tracing.trace(adapter, subject.annotation, device, subject.example)
    annotation = with_ranges(subject.annotation, program)
    annotation = with_outputs(annotation, program, names, description.outputs)
    subject = replace(subject, annotation=annotation)
    subject, awkward, notes = limits.review_guards(subject, program, list(shortest))
    return subject, program, awkward, notes


def _batches_around(
    awkward: Sequence[dict[str, int]], traced: dict[str, int]
) -> list[list[dict[str, int]]]:
    """Each of those sizes alone, and beside a row of the traced lengths."""
    batches = []
    for sizes in awkward:
        lengths = {label: size for label, size in traced.items() if is_length(label)}
        batches += [[sizes], [sizes, sizes | lengths]]
    return batches


def _judge(
    adapter: Adapter,
    program: ExportedProgram,
    annotation: Annotation,
    cases: Sequence[check.Case],
    tolerance: float,
) -> _Verdict:
    with explained("the module fails on a padded batch", "Give its inputs a `pad` that it takes."):
        plain = check.compare(adapter.run, annotation, cases, tolerance)
    may_be_luck = plain.error <= tolerance and _reads_padding(adapter, annotation, cases, tolerance)
    if plain.error <= _ROUNDING * tolerance and not may_be_luck:
        return _Verdict()
    module = MaskedModule(program, annotation.shapes)
    extended = _with_lengths(annotation, module)
    try:
        masked = check.compare(module.run, extended, cases, tolerance)
    except MaskingError as error:
        return _Verdict() if plain.error <= tolerance else _Verdict(None, plain, error.finding)
    if plain.error <= tolerance:
        is_better = masked.error <= (tolerance if may_be_luck else _ROUNDING * plain.error)
        return _Verdict(module if is_better else None)
    if masked.error <= tolerance:
        return _Verdict(module)
    rows = masked.case.rows
    alone = collate(annotation, [rows[masked.row]])
    finding = first_difference(module, collate(extended, rows), masked.row, alone, tolerance)
    return _Verdict(None, plain, finding)


def _reads_padding(
    adapter: Adapter, annotation: Annotation, cases: Sequence[check.Case], tolerance: float
) -> bool:
    """A maximum over random rows rarely picks a zero of the padding, but it picks a large number.

    A model that takes a mask, or an input with a stated pad value, is taken at its word.
    """
    if any(tensor.derive in ("mask", "lengths") for tensor in annotation.inputs):
        return False
    mixed = [case for case in cases if case.is_mixed][:1]
    for pad in (-_LOUD_PADDING, _LOUD_PADDING) if mixed else ():
        inputs = [
            replace(x, pad=pad) if "float" in x.dtype and x.pad is None else x
            for x in annotation.inputs
        ]
        loud = replace(annotation, inputs=tuple(inputs))
        try:
            if check.compare(adapter.run, loud, mixed, tolerance).error > tolerance:
                return True
        except (RuntimeError, IndexError):
            return True
    return False


def _with_lengths(annotation: Annotation, module: MaskedModule) -> Annotation:
    counts = [
        Input(f"lengthwise_{label}", "int64", (BATCH,), derive="lengths", of=label)
        for label in module.labels
    ]
    return replace(annotation, inputs=(*annotation.inputs, *counts))


def _limited(
    whole: Plan,
    adapter: Adapter,
    difference: check.Difference,
    finding: Finding | None,
    tolerance: float,
) -> Plan:
    """Keeps the unchanged program, for batches in which it is right."""
    alone = [row for case in whole.cases for row in case.alone()]
    equal = [case for case in whole.cases if not case.is_mixed and len(case.rows) > 1]
    again = check.compare(adapter.run, whole.annotation, alone[:4], tolerance)
    if again.error > tolerance:
        raise ExportError(
            f"the module does not repeat its own answers: {again}. Remove randomness and state "
            "from forward(), and check any formula that you gave."
        )
    is_apart = check.compare(adapter.run, whole.annotation, equal, tolerance).error <= tolerance
    mixing: Mixing = "equal_lengths" if is_apart else "alone"
    text = (
        f"Batching changes this model's answers: {difference}.\n"
        + (f"Masking does not cure it: {finding}\n" if finding else "")
        + f"{_CONSEQUENCES[mixing]}, which is slower but right. "
        "To batch freely, write that step another way."
    )
    remark = f"{_CONSEQUENCES[mixing]}, because batching changes the answers."
    return replace(
        whole,
        annotation=replace(whole.annotation, remarks=(*whole.annotation.remarks, remark)),
        cases=[*alone, *equal] if is_apart else alone,
        mixing=mixing,
        notes=(*whole.notes, text),
        evidence=difference.case,
    )
