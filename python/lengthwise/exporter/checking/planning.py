"""From a described module to a program that is ready to lower, in the layout that suits it."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from lengthwise.exporter.annotation import Annotation
from lengthwise.exporter.checking import layout as layouts
from lengthwise.exporter.checking import questions
from lengthwise.exporter.checking.original import Original
from lengthwise.exporter.checking.polarity import require_right_masks
from lengthwise.exporter.device import as_served
from lengthwise.exporter.errors import ExportError, explained
from lengthwise.exporter.graph import runtime
from lengthwise.exporter.graph.findings import Finding
from lengthwise.exporter.passes.unrounding import vectors_of
from lengthwise.exporter.progress import note, step
from lengthwise.exporter.report import Layout, Mixing
from lengthwise.exporter.samples import check
from lengthwise.exporter.samples.answers import Question
from lengthwise.exporter.sources.adapter import Adapter
from lengthwise.exporter.sources.description import Description
from lengthwise.exporter.target import TOLERANCES, Target
from lengthwise.exporter.tracing.pruning import pruned
from lengthwise.exporter.tracing.study import study
from lengthwise.exporter.tracing.trace import trace


@dataclass(frozen=True)
class Plan:
    program: ExportedProgram
    annotation: Annotation
    # What the export must reproduce.
    cases: Sequence[check.Case]
    original: Original
    masked: bool = False
    notes: tuple[str, ...] = ()
    # What kept it from running packed, if that was tried.
    unpacked: Finding | None = None
    # More text files for the folder, by name.
    files: Mapping[str, str] = field(default_factory=dict)
    questions: Sequence[Question] = ()
    # If the program was cast to 16 bits, what its vectors were before.
    vectors: Mapping[str, Tensor] = field(default_factory=dict)

    @property
    def mixing(self) -> Mixing:
        return self.annotation.batching.mixing or "padded"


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


def plan(description: Description, target: Target, layout: Layout | None = None) -> Plan:
    """Judges the module at its own precision, where rounding hides the least."""
    runtime.require_runtime()
    with as_served(target):
        return _plan(description, target, layout)


def _plan(description: Description, target: Target, layout: Layout | None) -> Plan:
    module = description.module if description.is_published else _copy_of(description.module)
    module.eval().to(target.device)
    names = [tensor.name for tensor in description.annotation.inputs]
    adapter = Adapter(module, names, description.outputs)
    with step("Tracing"):
        found = study(adapter, description, target.device)
    with step("Comparing batches with lone rows"):
        if not description.is_published:
            require_right_masks(adapter.run, found.annotation, description.example, target.device)
        run = description.library or adapter.run
        original = Original(run, found.annotation, description.example, target.device)
        cases = original.usual_cases(found.awkward)
        tolerance = TOLERANCES[_precision_of(module)]
        trial = layouts.Trial(found.annotation, description.example, cases, target, tolerance)
        if description.library is not None:
            _require_library_answers(adapter, trial)
        questions.ask(
            adapter.run, found.annotation, description.questions, target.device, tolerance
        )
        choice = layouts.choose(found.graph, trial, layout)
    notes = (*found.notes, *filter(None, [choice.note]))
    for text in notes:
        note(text)
    arranged, example = choice.arranged, description.example
    vectors = {}
    if target.traced_dtype != _precision_of(module):
        vectors = vectors_of(adapter)
        with step(f"Tracing in {target.traced_dtype}"):
            cast = adapter.cast(getattr(torch, target.traced_dtype))
            program = trace(cast, found.annotation, target.device, example, found.reads)
            arranged = choice.arrange(pruned(program), trial)
    with step(f"Tracing for {arranged.annotation.layout} batches"):
        program = trace(arranged.module, arranged.annotation, target.device, example)
    masked = arranged.annotation.layout == "padded" and len(arranged.annotation.inputs) > len(names)
    return Plan(
        program,
        arranged.annotation,
        arranged.cases,
        original,
        masked,
        notes,
        choice.unpacked,
        description.files,
        [question for question in description.questions if question.line is not None],
        vectors,
    )


def _precision_of(module: nn.Module) -> str:
    dtypes = {str(weight.dtype).removeprefix("torch.") for weight in module.parameters()}
    return next((name for name in ("bfloat16", "float16") if name in dtypes), "float32")


def _copy_of(module: nn.Module) -> nn.Module:
    """A computed attribute, such as weight_norm's weight, can be copied only once detached."""
    computed = {
        id(value): value.detach().clone()
        for part in module.modules()
        for value in vars(part).values()
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    fix = "The export works on a copy. Leave locks, files and the like out of its attributes."
    with explained("the module cannot be copied", fix):
        return copy.deepcopy(module, computed)


def _require_library_answers(adapter: Adapter, trial: layouts.Trial) -> None:
    rows = [row for case in trial.cases[:-1] if case.is_mixed for row in case.alone()]
    rows = rows or trial.cases[0].alone()
    worst = check.compare(adapter.run, trial.annotation, rows, trial.tolerance)
    if worst.error > trial.tolerance:
        raise ExportError(
            f"the model's library prepares inputs in a way that the export cannot match: {worst}. "
            "Prepare them in your callers, and export the bare model with lengthwise.export."
        )
