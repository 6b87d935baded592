"""Compares batches through a package with the original module on each row alone."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch.utils._pytree import tree_leaves

from lengthwise.exporter.annotation import BATCH, Annotation, Output
from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.samples import Batch, collate, pack, random_rows


@dataclass(frozen=True)
class Case:
    """Rows that run as one batch, and for each the outputs that it gets alone."""

    lengths: Sequence[int]
    rows: Sequence[Batch]
    expected: Sequence[Sequence[torch.Tensor]]


def reference_cases(module: torch.nn.Module, annotation: Annotation, device: str) -> list[Case]:
    """Runs the module eagerly at the sizes where compiled code tends to go wrong."""
    longest = max(length.max for length in annotation.lengths.values())
    batches = [
        [1],
        [1, 1, 1],
        [9],
        [16, 15],  # One step of padding.
        [2, 37, 5, 1, 23, 12, 30],
        [longest, 3],
    ]
    cases = []
    for wanted in batches:
        lengths = [min(length, longest) for length in wanted]
        rows = random_rows(annotation, lengths, device)
        with torch.no_grad():
            cases.append(Case(lengths, rows, [tree_leaves(module(*row)) for row in rows]))
    return cases


def verify(
    run: Callable[[Batch], Sequence[torch.Tensor]],
    annotation: Annotation,
    cases: Sequence[Case],
    tolerance: float,
) -> float:
    """Returns the worst relative error, or raises ExportError if it is above `tolerance`."""
    worst = 0.0
    for case, results in _runs(run, annotation, cases):
        for index, (output, result) in enumerate(zip(annotation.outputs, results, strict=True)):
            error = _worst_row_error(output, result, [alone[index] for alone in case.expected])
            if error > tolerance:
                raise ExportError(
                    f"output '{output.name}' of a batch with lengths {list(case.lengths)} differs "
                    f"from the original model by {error:.1e}, above the limit of {tolerance:.0e}, "
                    "so nothing was written. If you chose a 16-bit dtype, try float32."
                )
            worst = max(worst, error)
    return worst


def _runs(
    run: Callable[[Batch], Sequence[torch.Tensor]], annotation: Annotation, cases: Sequence[Case]
) -> Iterator[tuple[Case, Sequence[torch.Tensor]]]:
    """Each case as it is, and again with the spare rows and cells that its annotation allows."""
    for case in cases:
        yield case, run(collate(annotation, case.rows))
        if annotation.batching.spare_rows:
            for cells in (0, 11):
                results = run(pack(annotation, case.rows, spare_rows=3, spare_cells=cells))
                yield case, [result[: len(case.rows)] for result in results]


def _worst_row_error(
    output: Output, batched: torch.Tensor, expected: Sequence[torch.Tensor]
) -> float:
    rows = batched.split(1, dim=output.shape.index(BATCH))
    if [row.shape for row in rows] != [alone.shape for alone in expected]:
        return math.inf
    return max(_relative_error(row, alone) for row, alone in zip(rows, expected, strict=True))


def _relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    scale = expected.abs().max().clamp(min=torch.finfo(torch.float32).tiny)
    error = float((actual - expected).abs().max() / scale)
    # NaN would pass every comparison with the tolerance.
    return math.inf if math.isnan(error) else error
