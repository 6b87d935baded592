"""Which lengths a model accepts, and for which of them its traced graph is right."""

import linecache
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, fx, nn

from lengthwise.exporter.annotation import BATCH, Annotation
from lengthwise.exporter.errors import ExportError, explained
from lengthwise.exporter.graph.sizes import Symbols, evaluate, shape_of
from lengthwise.exporter.samples.check import relative_error
from lengthwise.exporter.samples.rows import (
    Example,
    collate,
    example_sizes,
    format_sizes,
    random_rows,
)
from lengthwise.exporter.tracing.breaches import LARGEST_MULTIPLE, Breach, find_breaches
from lengthwise.exporter.tracing.reads import Site, Sizes
from lengthwise.exporter.tracing.trace import Guard, traced_sizes

NARROWING = "Narrow `lengths` to the sizes that it takes.", "Lower --max-length."

_GRAPH_TOLERANCE = 1e-4


class BranchError(ExportError):
    """At some legal size, the module takes a path that the graph does not have."""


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
        for label, size in shortest.items():
            if size > lengths[label].shortest:
                lengths[label] = replace(lengths[label], min=lengths[label].nearest(size))
        return replace(self, annotation=replace(self.annotation, lengths=lengths))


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


def require_traceable_size(subject: Subject) -> None:
    """The traced lengths are odd ones, which a model that halves a length may not take."""
    traced = traced_sizes(subject.annotation, subject.example)
    if subject.run(traced) is not None:
        return
    fixes = NARROWING
    for step in range(2, LARGEST_MULTIPLE + 1):
        multiples = [
            {label: (size // step - fewer) * step for label, size in traced.items()}
            for fewer in (0, 1)
        ]
        if min(multiples[1].values(), default=0) > 0 and all(map(subject.run, multiples)):
            fixes = _multiples_only(step)
            break
    with torch.no_grad(), explained(f"the module fails with {format_sizes(traced)}", *fixes):
        subject.module(*subject.batch(traced, 1))


def review_flags(
    subject: Subject, graph: fx.GraphModule, doubts: Sequence[tuple[Sizes, Site]]
) -> None:
    """Tries the graph wherever a flag that it has read from a tensor comes out the other way."""
    symbols = Symbols.of(graph.graph, subject.annotation)
    for given, (file, line, _) in {tuple(d[0].items()): d for d in doubts}.values():
        sizes = {label: size for label, size in given.items() if label != BATCH}
        lengths = subject.annotation.lengths.items()
        is_legal = all(sizes[label] >= ends.shortest for label, ends in lengths)
        if is_legal and not _graph_holds(subject, graph, symbols, sizes):
            code = linecache.getline(file, line).strip()
            raise ExportError(
                f"with {format_sizes(sizes)} the model takes another path than the one that was "
                f"traced.\n  {file}:{line}: {code}\n",
                *NARROWING,
            )


def review_guards(
    subject: Subject, graph: fx.GraphModule, guards: Sequence[Guard], adjustable: Sequence[str]
) -> tuple[Subject, list[dict[str, int]], list[str]]:
    """Tries the graph wherever one of its guards fails. Many only say that some size is not 1.

    If it is wrong only below some length that is `adjustable`, that becomes the `min`. Otherwise a
    wrong graph raises BranchError. Also returns the sizes that passed, and notes for the user.
    """
    symbols = Symbols.of(graph.graph, subject.annotation)
    verdicts: dict[tuple[int, ...], tuple[dict[str, int], bool]] = {}

    def holds(sizes: dict[str, int]) -> bool:
        key = tuple(sizes.values())
        if key not in verdicts:
            verdicts[key] = sizes, _graph_holds(subject, graph, symbols, sizes)
        return verdicts[key][1]

    breaches = find_breaches(subject.annotation, subject.example, guards, symbols)
    wrong = [b for b in breaches if not holds(b.first) or not holds(b.last)]
    if not wrong:
        return subject, [sizes for sizes, _ in verdicts.values()], []
    # A harmless guard may fail at the same size as the guilty one, but hardly at both ends.
    breach = max(wrong, key=lambda b: (not holds(b.last), bool(b.guard.location), b.last[b.label]))
    limits = subject.annotation.lengths.get(breach.label)
    is_prefix = limits and breach.is_unbroken and breach.first[breach.label] == limits.shortest
    if not is_prefix or breach.label not in adjustable:
        raise BranchError(_branch_message(breach, symbols), *_branch_fixes(breach))
    shortest = {breach.label: breach.last[breach.label] + 1}
    note = (
        f"The model takes another path below {format_sizes(shortest)}, so that is its shortest "
        f"length.{_where(breach.guard)}"
    )
    subject, passed, notes = review_guards(
        subject.with_shortest(shortest), graph, guards, adjustable
    )
    return subject, passed, [note, *notes]


def _has_nan(outputs: Sequence[Tensor]) -> bool:
    return any(bool(output.isnan().any()) for output in outputs)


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
            actual = checker.run(*subject.batch(sizes, 2))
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
        value, traced = super().run_node(n), n.meta.get("val")
        if isinstance(value, Tensor) and isinstance(traced, Tensor):
            shape = shape_of(traced)
            if all(size.free_symbols <= self._values.keys() for size in shape):
                value = value.reshape([evaluate(size, self._values) for size in shape])
        return value


def _where(guard: Guard) -> str:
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
    )


def _branch_fixes(breach: Breach) -> tuple[str, str]:
    if breach.multiple and not breach.is_unbroken:
        return _multiples_only(breach.multiple)
    return (
        f"Narrow the `min` and `max` of {breach.label}, or compute without a branch on its size.",
        f"Pass --max-length {breach.first[breach.label] - 1}.",
    )


def _multiples_only(step: int) -> tuple[str, str]:
    return (
        f'If multiples of {step} will do, give the length "multiple_of": {step}.',
        f"If multiples of {step} will do, pass --multiple-of {step}.",
    )
