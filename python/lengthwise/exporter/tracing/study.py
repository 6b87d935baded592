"""Traces a module, and completes its annotation from what the graph shows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import fx

from lengthwise.exporter.annotation import BATCH, Annotation
from lengthwise.exporter.errors import ExportError, explained
from lengthwise.exporter.graph.sizes import Symbols
from lengthwise.exporter.samples.check import relative_error
from lengthwise.exporter.samples.rows import format_sizes
from lengthwise.exporter.sources.adapter import Adapter
from lengthwise.exporter.sources.description import Description
from lengthwise.exporter.sources.state import integers_of
from lengthwise.exporter.tracing import limits
from lengthwise.exporter.tracing.idioms import rewritten
from lengthwise.exporter.tracing.outputs import with_outputs
from lengthwise.exporter.tracing.pruning import pruned
from lengthwise.exporter.tracing.ranges import with_ranges
from lengthwise.exporter.tracing.reads import Reads, Recording, ValueNeeded
from lengthwise.exporter.tracing.time_limit import time_limit
from lengthwise.exporter.tracing.trace import FixedSizeError, guards, trace, traced_sizes

_REPEAT_TOLERANCE = 1e-5
# A threshold shows at the shortest or the longest length, and a remainder within this many.
_UNBROKEN_LENGTHS = 33


@dataclass(frozen=True)
class Study:
    annotation: Annotation
    # Pruned, and right at every length that the annotation allows.
    graph: fx.GraphModule
    reads: Reads | None
    # The sizes at which one of the tracer's conditions fails, although the graph holds.
    awkward: Sequence[dict[str, int]]
    notes: Sequence[str]


def study(adapter: Adapter, description: Description, device: str) -> Study:
    subject = limits.Subject(adapter, description.annotation, description.example, device)
    names = _first_runs(subject, adapter, description)
    shortest = limits.shortest_lengths(subject)
    subject = subject.with_shortest(shortest)
    limits.require_traceable_size(subject)
    adjustable = list(subject.annotation.lengths if description.is_published else shortest)
    try:
        return _study(subject, description, names, adjustable)
    except (FixedSizeError, limits.BranchError):
        if not _moves_cache(subject, adapter):
            raise
    return _study(subject, description, names, adjustable)


def _study(
    subject: limits.Subject, description: Description, names: list[str], adjustable: list[str]
) -> Study:
    module, device, reads = subject.module, subject.device, None
    try:
        program = trace(module, subject.annotation, device, subject.example)
    except (ValueNeeded, FixedSizeError):
        reads = _record(subject)
        program = trace(module, subject.annotation, device, subject.example, reads)
    conditions = guards(program, Symbols.of(program.graph, subject.annotation))
    with time_limit(), explained("the traced graph cannot be simplified", ""):
        graph = pruned(program)
    annotation = with_ranges(subject.annotation, graph.graph)
    annotation = with_outputs(annotation, graph.graph, names, description.outputs)
    subject = replace(subject, annotation=annotation)
    subject, awkward, notes = limits.review_guards(subject, graph, conditions, adjustable)
    limits.review_flags(subject, graph, reads.doubts if reads else ())
    return Study(subject.annotation, graph, reads, awkward, notes)


def _first_runs(subject: limits.Subject, adapter: Adapter, description: Description) -> list[str]:
    """Returns the outputs' names. From here on, no call changes the module."""
    fix = "It gets a batch: check `inputs`, and the example's shapes and dtypes."
    problem = "the module fails on a batch like the example"
    with torch.no_grad(), explained(problem, fix, "Check --task, --max-length and --multiple-of."):
        first = adapter.first_call(subject.batch({}, 2))
        again = adapter.run(subject.batch({}, 2))
    if not _repeats(again, first.values()):
        raise ExportError(
            "the module does not repeat its own answers. Remove randomness and state from "
            "forward()."
        )
    if not description.is_published:
        # A cache that only grows, such as a table of positions, is traced at its full size.
        longest = {label: ends.max for label, ends in subject.annotation.lengths.items()}
        if subject.run(longest) is not None and not _repeats(subject.run({}, 2), first.values()):
            raise ExportError(
                f"after an input with {format_sizes(longest)}, the module gives other answers "
                "than before. Lower `max`, or remove that state from forward()."
            )
    adapter.keep_state()
    return list(first)


def _moves_cache(subject: limits.Subject, adapter: Adapter) -> bool:
    """Leaves the module remembering another length than the traced one, if that does no harm.

    A table that is kept for the last length would be traced as a constant of that length. With
    another length remembered, the trace computes the table.
    """
    traced = traced_sizes(subject.annotation, subject.example)
    lengths = subject.annotation.lengths.items()
    answers, remembered = subject.run({}, 2), integers_of(adapter)
    with adapter.changing_state():
        subject.run({label: ends.nearest(traced[label] // 2) for label, ends in lengths})
    return integers_of(adapter) != remembered and _repeats(subject.run({}, 2), answers or ())


def _repeats(outputs: Sequence[torch.Tensor] | None, first: Iterable[torch.Tensor]) -> bool:
    return outputs is not None and all(
        relative_error(*pair) <= _REPEAT_TOLERANCE for pair in zip(outputs, first, strict=True)
    )


def _record(subject: limits.Subject) -> Reads:
    """Batches without padding, since the graph need only be right for a row alone."""
    annotation = subject.annotation
    traced = traced_sizes(annotation, subject.example)
    picks = [traced]
    for label, ends in annotation.lengths.items():
        step = ends.multiple_of or 1
        unbroken = range(ends.shortest, ends.shortest + _UNBROKEN_LENGTHS * step, step)
        tried = (*unbroken, traced[label] - step, traced[label] - 2 * step, ends.max)
        picks += [traced | {label: size} for size in dict.fromkeys(map(ends.nearest, tried))]
    runs = []
    for number, sizes in enumerate([*picks, traced]):
        count = 3 if number == len(picks) else 2
        batch = subject.batch(sizes, count)
        sent = [x for x, tensor in zip(batch, annotation.inputs, strict=True) if not tensor.derive]
        with (
            torch.no_grad(),
            explained(f"the module fails with {format_sizes(sizes)}", *limits.NARROWING),
            rewritten(subject.module, with_builtins=True),
            Recording(sent) as recording,
        ):
            subject.module(*batch)
        runs.append(({**sizes, BATCH: count}, recording.values))
    return Reads.of(runs)
