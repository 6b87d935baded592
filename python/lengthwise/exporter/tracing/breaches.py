"""The sizes at which a condition that the tracer or the compiler relied on does not hold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram

from lengthwise.exporter.annotation import Annotation, is_length
from lengthwise.exporter.checking.samples import Example
from lengthwise.exporter.tracing.findings import NoRuleError
from lengthwise.exporter.tracing.sizes import Symbols, evaluate
from lengthwise.exporter.tracing.trace import TRACED_ROWS, Guard, guards, symbols_of, traced_sizes

LARGEST_MULTIPLE = 256

_MOST_SWEPT = 2**20
_LARGEST_UNPADDED_FACTOR = 4


@dataclass(frozen=True)
class Breach:
    """The least and the greatest size of one label at which a guard does not hold."""

    guard: Guard
    label: str
    first: dict[str, int]
    last: dict[str, int]
    is_unbroken: bool
    # The least number at whose multiples it always holds or always fails, if there is one.
    multiple: int | None


def unguarded_lengths(
    program: ExportedProgram, annotation: Annotation, example: Example
) -> list[dict[str, int]]:
    """Where a package is most likely to be wrong, once `program` has been compiled.

    Inductor adds guards of its own, such as that a pool's last window is whole. A package does
    not test them.
    """
    symbols = symbols_of(program, annotation)
    found = {}
    for breach in find_breaches(annotation, example, guards(program, symbols), symbols):
        for sizes in (breach.first, breach.last) if is_length(breach.label) else ():
            found[tuple(sizes.values())] = {label: sizes[label] for label in annotation.lengths}
    return list(found.values())


def find_breaches(
    annotation: Annotation, example: Example, guards: Sequence[Guard], symbols: Symbols
) -> Iterator[Breach]:
    """Tries every size of one label at a time, with the others as traced."""
    traced = traced_sizes(annotation, example)
    for label, size in traced.items():
        limits = annotation.lengths.get(label)
        ends = (limits.shortest, limits.max) if limits else (1, _LARGEST_UNPADDED_FACTOR * size)
        step = (limits and limits.multiple_of) or 1
        swept = torch.arange(ends[0], min(ends[1], ends[0] + _MOST_SWEPT) + 1, step)
        swept[-1] = ends[1]
        values: dict[Any, Any] = {symbols.by_label[other]: n for other, n in traced.items()}
        values |= {symbols.batch: TRACED_ROWS, symbols.by_label[label]: swept}
        for guard in guards:
            if symbols.by_label[label] not in guard.condition.free_symbols:
                continue
            try:
                failing = swept[~evaluate(guard.condition, values)]
            except (NoRuleError, RuntimeError):
                # The condition cannot be evaluated here, so assume the worst.
                failing = swept
            if len(failing):
                first, last = int(failing[0]), int(failing[-1])
                yield Breach(
                    guard,
                    label,
                    traced | {label: first},
                    traced | {label: last},
                    is_unbroken=(last - first) // step + 1 == len(failing),
                    multiple=_multiple_among(swept, failing),
                )


def _multiple_among(swept: Tensor, failing: Tensor) -> int | None:
    """The least number whose multiples all fall on one side, so that one trace serves them."""
    for step in range(2, min(LARGEST_MULTIPLE, int(swept[-1]) // 2) + 1):
        if int((failing % step == 0).sum()) in (0, int((swept % step == 0).sum())):
            return step
    return None
