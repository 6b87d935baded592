"""Chooses how rows share a batch: packed, padded and masked, at equal lengths only, or not at all.

The graph decides, since a pass refuses any operation that it cannot make exact. Samples only
confirm: they would miss a leak that needs particular values.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import fx, nn

from lengthwise.exporter.annotation import BATCH, Annotation, Input
from lengthwise.exporter.checking.diagnosis import first_difference
from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.graph.findings import Finding, ObstacleError
from lengthwise.exporter.passes.masking.module import MaskedModule
from lengthwise.exporter.passes.packing.module import PackedModule
from lengthwise.exporter.report import Layout, Mixing
from lengthwise.exporter.samples import check
from lengthwise.exporter.samples.rows import Example, collate
from lengthwise.exporter.target import Target

_CONSEQUENCES = {
    "equal_lengths": "Only inputs of equal length will share a batch",
    "alone": "Each input will run alone",
}


@dataclass(frozen=True)
class Arranged:
    """A graph, wrapped to take batches as `annotation` lays them out."""

    module: nn.Module
    annotation: Annotation
    # The batches that the annotation allows.
    cases: Sequence[check.Case]


@dataclass(frozen=True)
class Trial:
    annotation: Annotation
    example: Example
    cases: Sequence[check.Case]
    target: Target
    tolerance: float


Arrange = Callable[[fx.GraphModule, Trial], Arranged]


@dataclass(frozen=True)
class Choice:
    arrange: Arrange
    arranged: Arranged
    # What stood in the way of packing, and of mixing rows freely.
    unpacked: Finding | None
    note: str | None


def choose(graph: fx.GraphModule, trial: Trial, layout: Layout | None) -> Choice:
    """The freest way that is exact. With no `layout`, packing comes first."""
    findings: dict[Arrange, Finding] = {}
    for arrange in (_packed, _padded, _at_equal_lengths, _alone)[layout == "padded" :]:
        try:
            arranged = arrange(graph, trial)
            _confirm(arranged, graph, trial)
        except ObstacleError as error:
            if layout == "packed":
                raise ExportError(
                    f"this model cannot run packed: {error}\n",
                    'Pass layout="padded", or none.',
                    "Pass --layout padded, or none.",
                ) from None
            findings[arrange] = error.finding
            continue
        mixing = arranged.annotation.batching.mixing
        cause = findings.get(_at_equal_lengths, findings.get(_padded))
        note = mixing and (
            f"Batching could change this model's answers: {cause}\n{_CONSEQUENCES[mixing]}, which "
            "is slower but right. To batch freely, write that step another way."
        )
        return Choice(arrange, arranged, findings.get(_packed), note)
    raise _differs_alone(findings[_alone])


def _differs_alone(finding: object) -> ExportError:
    return ExportError(
        f"even for one row, the traced graph differs from the module: {finding}. ",
        "Check any formula that you gave, and that forward() does the same each time.",
        "Try a lower --max-length.",
    )


def _packed(graph: fx.GraphModule, trial: Trial) -> Arranged:
    module = PackedModule(graph, trial.annotation, trial.example, trial.target)
    with torch.no_grad():
        module.run(collate(module.annotation, trial.cases[0].rows))
    return Arranged(module, module.annotation, trial.cases)


def _padded(graph: fx.GraphModule, trial: Trial) -> Arranged:
    module = MaskedModule(graph, trial.annotation)
    with torch.no_grad():
        module.run(collate(_with_lengths(trial.annotation, module), trial.cases[0].rows))
    module.drop_unread_lengths()
    return Arranged(module, _with_lengths(trial.annotation, module), trial.cases)


def _at_equal_lengths(graph: fx.GraphModule, trial: Trial) -> Arranged:
    """With no length to mask, the pass still keeps the rows apart."""
    annotation = _limited(trial, "equal_lengths")
    equal = [case for case in trial.cases if not case.is_mixed and len(case.rows) > 1]
    cases = [*equal, *_lone_rows(trial.cases)]
    return Arranged(MaskedModule(graph, annotation), annotation, cases)


def _alone(graph: fx.GraphModule, trial: Trial) -> Arranged:
    return Arranged(graph, _limited(trial, "alone"), _lone_rows(trial.cases))


def _confirm(arranged: Arranged, graph: fx.GraphModule, trial: Trial) -> None:
    module, annotation = arranged.module, arranged.annotation

    def run(batch: Sequence[torch.Tensor]) -> Any:
        return module(*batch)

    cases = [*arranged.cases, *check.at_several_scales(run, annotation, arranged.cases)]
    worst = check.compare(run, annotation, cases, trial.tolerance)
    if worst.error <= trial.tolerance:
        return
    # The next arrangement is tried on fewer rows, and might miss what batching did not cause.
    every_row = [row for case in trial.cases for row in case.alone()]
    alone = check.compare(lambda batch: graph(*batch), trial.annotation, every_row, trial.tolerance)
    if alone.error > trial.tolerance:
        raise _differs_alone(alone)
    finding = None
    if isinstance(module, MaskedModule):
        rows = worst.case.rows
        row = collate(trial.annotation, [rows[worst.row]])
        batch = collate(annotation, rows)
        finding = first_difference(module, batch, worst.row, row, trial.tolerance)
    raise ObstacleError(finding or Finding("", str(worst), ""))


def _lone_rows(cases: Sequence[check.Case]) -> list[check.Case]:
    """One of each size."""
    rows: dict[tuple[int, ...], check.Case] = {}
    for row in (row for case in cases for row in case.alone()):
        rows.setdefault(tuple(row.lengths[0].values()), row)
    return list(rows.values())


def _limited(trial: Trial, mixing: Mixing) -> Annotation:
    return replace(trial.annotation, batching=replace(trial.annotation.batching, mixing=mixing))


def _with_lengths(annotation: Annotation, module: MaskedModule) -> Annotation:
    counts = [
        Input(f"lengthwise_{label}", "int64", (BATCH,), derive="lengths", of=label)
        for label in module.labels
    ]
    return replace(annotation, inputs=(*annotation.inputs, *counts))
