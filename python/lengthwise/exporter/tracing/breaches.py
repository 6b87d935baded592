"""The sizes at which a condition that the tracer or the compiler relied on does not hold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram

from lengthwise.exporter.annotation import Annotation, is_length
from lengthwise.exporter.graph.findings import NoRuleError
from lengthwise.exporter.graph.sizes import Symbols, evaluate
from lengthwise.exporter.samples.rows import Example
from lengthwise.exporter.tracing.trace import TRACED_ROWS, Guard, guards, symbols_of, traced_sizes

LARGEST_MULTIPLE = 256

_MOST_SWEPT = 2**20
_PERIODS = 16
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
        values[symbols.batch] = TRACED_ROWS
        symbol = symbols.by_label[label]
        # These go past `max`, since the few multiples within it may all agree by chance.
        periods = torch.arange(ends[0], ends[0] + _PERIODS * LARGEST_MULTIPLE, step)
        for guard in guards:
            if symbol not in guard.condition.free_symbols:
                continue
            failing = swept[~_holds(guard, values, symbol, swept)]
            if len(failing):
                first, last = int(failing[0]), int(failing[-1])
                yield Breach(
                    guard,
                    label,
                    traced | {label: first},
                    traced | {label: last},
                    is_unbroken=(last - first) // step + 1 == len(failing),
                    multiple=_multiple_among(
                        periods, _holds(guard, values, symbol, periods), step, ends[1] // 2
                    ),
                )


def _holds(guard: Guard, values: dict[Any, Any], symbol: Any, sizes: Tensor) -> Tensor:
    try:
        holds: Tensor = evaluate(guard.condition, values | {symbol: sizes})
    except (NoRuleError, RuntimeError):
        # The condition cannot be evaluated here, so assume the worst.
        return torch.zeros_like(sizes, dtype=torch.bool)
    return holds


def _multiple_among(sizes: Tensor, holds: Tensor, step: int, most: int) -> int | None:
    """The least multiple of `step` whose own multiples fall on one side: one trace serves them."""
    for multiple in range(2 * step, min(LARGEST_MULTIPLE, most) + 1, step):
        if len(holds[sizes % multiple == 0].unique()) == 1:
            return multiple
    return None
