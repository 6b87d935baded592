"""Lets a graph share its rows' prefixes, if on rows that begin alike that saves what it should."""

from dataclasses import replace

import torch
from torch.fx import Graph

from lengthwise.exporter.annotation import BATCH, Annotation, Input, is_length
from lengthwise.exporter.checking.planning import Plan
from lengthwise.exporter.graph.calls import arguments, calls_of
from lengthwise.exporter.graph.runtime import load_graph
from lengthwise.exporter.graph.serializing import serialize
from lengthwise.exporter.passes.skipping.prefixes import sharing_prefixes
from lengthwise.exporter.progress import step
from lengthwise.exporter.samples import check
from lengthwise.exporter.samples.rows import Batch, collate, random_rows, row_inputs
from lengthwise.exporter.target import Target

# Each row's length, and how much of it is the last row's. One goes on from a row that has itself
# parted from another, one ends where the next goes on, and one is all its own.
_ROWS = ((40, 0), (23, 0.5), (70, 0.8), (9, 1), (33, 1), (12, 0), (12, 0.5))


def with_shared_prefixes(plan: Plan, graph: Graph, target: Target) -> tuple[Plan, Graph]:
    """Both as they were, or with one more input, which the plan's program then lacks."""
    original = plan.original
    # An index into its own row need not be legal in another.
    has_indices = any(
        isinstance(x.range, tuple) and isinstance(x.range[1], str) for x in plan.annotation.inputs
    )
    # A GPU's package has the same model.yaml, and could not take the input.
    has_package = target.device != "cpu"
    if plan.annotation.layout != "packed" or plan.mixing != "padded" or has_indices or has_package:
        return plan, graph
    if (sharing := sharing_prefixes(graph)) is None:
        return plan, graph
    [label] = plan.annotation.lengths
    shared = Input("lengthwise_shared", "int32", (BATCH,), derive="shared", of=label)
    annotation = replace(plan.annotation, inputs=(*plan.annotation.inputs, shared))
    with step("Trying rows that begin alike"):
        rows = random_rows(original.annotation, [n for n, _ in _ROWS], "cpu", original.example)
        for index, (_, part) in enumerate(_ROWS):
            if part:
                rows[index] = _grafted(original.annotation, rows[index - 1], rows[index], part)
        if not _saves_exactly(sharing, collate(annotation, rows), target):
            return plan, graph
        case = check.case_of(original.run, original.annotation, rows)
    return replace(plan, annotation=annotation, cases=[*plan.cases, case]), sharing


def _grafted(annotation: Annotation, start: Batch, rest: Batch, part: float) -> Batch:
    """`rest`, beginning as `start` does for `part` of the shorter one."""
    row = []
    for tensor, first, own in zip(row_inputs(annotation), start, rest, strict=True):
        if any(map(is_length, tensor.shape)):
            cells = int(part * min(first.shape[1], own.shape[1]))
            row.append(torch.cat([first[:, :cells], own[:, cells:]], 1))
        else:
            row.append(first)
    return tuple(row)


def _saves_exactly(graph: Graph, batch: Batch, target: Target) -> bool:
    """The server plans a batch's time by what may be shared, so all of that has to be."""
    [call] = calls_of(graph, "distinct_cells")
    [kept] = (result for result in call.users if arguments(result)["index"] == 0)
    outputs = [*graph.output_node().args[0], kept]  # type: ignore[misc]
    positions, *others, shared = batch
    try:
        run = load_graph(serialize(graph, target.dtype, outputs))
        *together, cells = run(batch)
        *apart, _ = run((positions, *others, torch.zeros_like(shared)))
    except RuntimeError:
        return False
    worst = max(map(check.relative_error, together, apart))
    limit = 0 if target.dtype == "int8" else target.check_limit
    return len(cells) == len(positions) - int(shared.sum()) and worst <= limit
