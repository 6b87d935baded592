"""Keeps the promise that an int8 answer does not depend on its batch.

The kernels give a row the same bits in any company, but PyTorch's own operations may round another
way in a batch. In float32 that stays in the last place. Before an int8 layer it can become a step.
"""

from dataclasses import replace

from lengthwise.exporter.checking.planning import Plan
from lengthwise.exporter.progress import note
from lengthwise.exporter.samples import check
from lengthwise.exporter.target import TOLERANCES


def independent_of_batches(plan: Plan, run: check.Run) -> Plan:
    """Its cases expect the graph's own lone answers. If batches differ, rows run alone."""
    annotation, limit = plan.annotation, TOLERANCES["float32"]
    cases = check.against_itself(run, annotation, plan.cases)
    worst = check.compare(run, annotation, cases, limit)
    if worst.error <= limit:
        return replace(plan, cases=cases)
    text = (
        f"Each input runs alone, because in int8 a batch would change the answers: {worst}. On a "
        "CPU this costs little speed."
    )
    note(text)
    return replace(
        plan,
        annotation=replace(annotation, batching=replace(annotation.batching, mixing="alone")),
        cases=[row for case in cases for row in case.alone()],
        notes=(*plan.notes, text),
    )
