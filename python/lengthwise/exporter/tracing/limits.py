"""Which lengths a model accepts, and for which of them its traced graph is right."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.export import ExportedProgram

from lengthwise.exporter.annotation import BATCH, Annotation
from lengthwise.exporter.checking.diagnosis import relative_error
from lengthwise.exporter.checking.samples import (
    Example,
    collate,
    example_sizes,
    format_sizes,
    random_rows,
)
from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.passes.masking.errors import NoRuleError
from lengthwise.exporter.passes.masking.module import is_size_assertion
from lengthwise.exporter.passes.masking.sizes import Symbols, evaluate, shape_of
from lengthwise.exporter.tracing import trace as tracing

_GRAPH_TOLERANCE = 1e-4
_MOST_SWEPT = 2**20
_LARGEST_UNPADDED_FACTOR = 4


@dataclass(frozen=True)
class Subject:
    """A module that takes flat tensors, and what is needed to make inputs for it."""

    module: nn.Module
    annotation: Annotation
    example: Example
    device: str

    def batch(self, sizes: Mapping[str, int], count: int) -> tuple[Tensor, ...]:
        rows = random_rows(self.annotation, [sizes] * count, self.device, self.example)
        return collate(self.annotation, rows)

    def run(self, sizes: Mapping[str, int], count: int = 1) -> Sequence[Tensor] | None:
        """None if the module refuses those sizes."""
        try:
            with torch.no_grad():
                outputs: Sequence[Tensor] = self.module(*self.batch(sizes, count))
        except (RuntimeError, ValueError, IndexError, AssertionError, ZeroDivisionError):
            return None
        return outputs

    def with_shortest(self, shortest: Mapping[str, int]) -> "Subject":
        lengths = dict(self.annotation.lengths)
        lengths |= {k: replace(lengths[k], min=size) for k, size in shortest.items() if size > 1}
        return replace(self, annotation=replace(self.annotation, lengths=lengths))


@dataclass(frozen=True)
class Breach:
    """The least and the greatest size of one label at which a guard does not hold."""

    guard: tracing.Guard
    label: str
    first: dict[str, int]
    last: dict[str, int]
    is_unbroken: bool


def shortest_lengths(subject: Subject) -> dict[str, int]:
    """For each length with no `min`: the least at which the module runs and gives no new NaN."""
    lengths, typical = (
        subject.annotation.lengths,
        example_sizes(subject.annotation, subject.example),
    )
    gives_nan = _has_nan(subject.run(typical) or ())

    def works(sizes: Mapping[str, int]) -> bool:
        outputs = subject.run(sizes)
        return outputs is not None and (gives_nan or not _has_nan(outputs))

    # Each search starts from the earlier results, so that all the shortest lengths work together.
    found = {label: limits.min for label, limits in lengths.items() if limits.min is not None}
    given = set(found)
    for label in (label for label in lengths if label not in given):
        fails, passes = 0, 1
        while passes < typical[label] and not works({**found, label: passes}):
            fails, passes = passes, min(2 * passes, typical[label])
        while passes - fails > 1:
            middle = (fails + passes) // 2
            fails, passes = (fails, middle) if works({**found, label: middle}) else (middle, passes)
        found[label] = passes
    return {label: size for label, size in found.items() if label not in given}


def review_guards(
    subject: Subject, program: ExportedProgram, adjustable: Sequence[str]
) -> tuple[Subject, list[dict[str, int]], list[str]]:
    """Tries the graph wherever one of its guards fails. Many only say that some size is not 1.

    If it is wrong only below some length that is `adjustable`, that becomes the `min`. Otherwise a
    wrong graph raises ExportError. Also returns the sizes that passed, and notes for the user.
    """
    symbols = Symbols.of(program.graph, subject.annotation.shapes)
    graph = program.module(check_guards=False)
    verdicts: dict[tuple[int, ...], tuple[dict[str, int], bool]] = {}

    def holds(sizes: dict[str, int]) -> bool:
        key = tuple(sizes.values())
        if key not in verdicts:
            verdicts[key] = sizes, _graph_holds(subject, graph, symbols, sizes)
        return verdicts[key][1]

    breaches = list(_breaches(subject, tracing.guards(program, symbols), symbols))
    wrong = [b for b in breaches if not holds(b.first) or not holds(b.last)]
    if not wrong:
        return subject, [sizes for sizes, _ in verdicts.values()], []
    # A harmless guard may fail at the same size as the guilty one, but hardly at both ends.
    breach = max(wrong, key=lambda b: (not holds(b.last), bool(b.guard.location), b.last[b.label]))
    limits = subject.annotation.lengths.get(breach.label)
    is_prefix = limits and breach.is_unbroken and breach.first[breach.label] == limits.shortest
    if not is_prefix or breach.label not in adjustable:
        raise ExportError(_branch_message(breach, symbols))
    shortest = {breach.label: breach.last[breach.label] + 1}
    note = (
        f"The model takes another path below {format_sizes(shortest)}, so that is its shortest "
        f"length.{_where(breach.guard)}"
    )
    subject, passed, notes = review_guards(subject.with_shortest(shortest), program, adjustable)
    return subject, passed, [note, *notes]


def _has_nan(outputs: Sequence[Tensor]) -> bool:
    return any(bool(output.isnan().any()) for output in outputs)


def _breaches(
    subject: Subject, guards: Sequence[tracing.Guard], symbols: Symbols
) -> Iterator[Breach]:
    traced = tracing.traced_sizes(subject.annotation, subject.example)
    for label, size in traced.items():
        limits = subject.annotation.lengths.get(label)
        ends = (limits.shortest, limits.max) if limits else (1, _LARGEST_UNPADDED_FACTOR * size)
        swept = torch.arange(ends[0], min(ends[1], ends[0] + _MOST_SWEPT) + 1)
        swept[-1] = ends[1]
        values: dict[Any, Any] = {symbols.by_label[other]: n for other, n in traced.items()}
        values |= {symbols.batch: tracing.TRACED_ROWS, symbols.by_label[label]: swept}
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
                is_unbroken = last - first + 1 == len(failing)
                yield Breach(
                    guard, label, traced | {label: first}, traced | {label: last}, is_unbroken
                )


def _graph_holds(
    subject: Subject, graph: nn.Module, symbols: Symbols, sizes: Mapping[str, int]
) -> bool:
    """Two rows, so that a batch of 1 plays no part."""
    expected = subject.run(sizes, 2)
    if expected is None:
        # The module itself refuses. For an unpadded size there are no bounds to blame.
        typical = example_sizes(subject.annotation, subject.example)
        return any(n != typical[k] for k, n in sizes.items() if k not in subject.annotation.lengths)
    values = {symbols.by_label[label]: size for label, size in {**sizes, BATCH: 2}.items()}
    try:
        with torch.no_grad():
            checker = _ShapeChecker(graph, values)
            actual = checker.run(*subject.batch(sizes, 2), enable_io_processing=False)
    except (RuntimeError, ValueError, IndexError):
        return False
    pairs = zip(actual, expected, strict=True)
    return all(relative_error(a.flatten(), e.flatten()) <= _GRAPH_TOLERANCE for a, e in pairs)


class _ShapeChecker(fx.Interpreter):
    """The compiler and the masking pass trust the traced shapes, so those must be right too.

    `x[:, :8]` may be traced as having 8 columns, which the eager operation would not notice.
    """

    def __init__(self, graph: nn.Module, values: Mapping[Any, int]) -> None:
        super().__init__(graph)
        self._values = values

    def run_node(self, n: fx.Node) -> Any:
        if is_size_assertion(n):
            return None
        value, traced = super().run_node(n), n.meta.get("val")
        if isinstance(value, Tensor) and isinstance(traced, Tensor):
            shape = shape_of(traced)
            if all(size.free_symbols <= self._values.keys() for size in shape):
                value = value.reshape([evaluate(size, self._values) for size in shape])
        return value


def _where(guard: tracing.Guard) -> str:
    return f"\n  {guard.location}" if guard.location else ""


def _branch_message(breach: Breach, symbols: Symbols) -> str:
    names = {
        symbol: type(symbol)(label)
        for label, symbol in symbols.by_label.items()
        if symbol.is_Symbol
    }
    first, last = breach.first[breach.label], breach.last[breach.label]
    failing = f"{first} to {last}" if breach.is_unbroken and first < last else f"{first}"
    return (
        f"the traced graph holds only while {breach.guard.condition.xreplace(names)}. At "
        f"{breach.label}={failing} the model takes another path, or fails.{_where(breach.guard)}\n"
        f"Narrow the `min` and `max` of {breach.label}, or compute without a branch on its size."
    )
