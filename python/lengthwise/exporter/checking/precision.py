"""What 16 bits mean for a model on each device, and the tolerances that follow.

A CPU narrows only the weights and the inputs of products. A GPU rounds after every operator.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from lengthwise.exporter.annotation import Annotation
from lengthwise.exporter.checking.planning import Plan
from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.graph import runtime
from lengthwise.exporter.samples import check
from lengthwise.exporter.target import TOLERANCES, Target

SIXTEEN_BITS = ("float16", "bfloat16")
# The server tries other rows than the export has, which may differ by this many times as much.
_ROOM_FOR_OTHER_ROWS = 4
_MOST_LOSS_OVER_FLOATS = 2
_FIX = "Export it in float32, or in the other 16-bit type."


def with_tolerances(annotation: Annotation, target: Target) -> Annotation:
    """The server would otherwise go by the outputs' types."""
    if target.dtype == "float32":
        return annotation
    tolerance = target.check_limit if target.dtype == "int8" else None
    return replace(annotation, tolerance=tolerance, reference_tolerance=target.tolerance)


def tolerance_on_cpu(
    run: check.Run, annotation: Annotation, cases: Sequence[check.Case], target: Target
) -> float:
    """A batch is much closer to its own lone rows than to float32, so a leak must not hide in that.

    A GPU chooses kernels by a batch's shape, so there the two are alike.
    """
    short = [case for case in cases if len(case.rows) > 2] or cases[:1]
    error = check.compare(
        run, annotation, check.against_itself(run, annotation, short), math.inf
    ).error
    least = _least_tolerance(target.dtype)
    return min(target.check_limit, float(f"{max(_ROOM_FOR_OTHER_ROWS * error, least):.1e}"))


def trouble_in_int16(
    graph: Path, annotation: Annotation, cases: Sequence[check.Case]
) -> str | None:
    """For float16. An outlier costs the rest of its row bits in integers, but none in floats."""

    def worst(*, uses_int16: bool) -> check.Difference:
        run = runtime.open_graph(graph, uses_int16=uses_int16)
        return check.compare(run, annotation, cases, math.inf)

    integers = worst(uses_int16=True)
    if integers.error <= _least_tolerance("float16"):
        return None
    floats = worst(uses_int16=False).error
    if integers.error <= min(_MOST_LOSS_OVER_FLOATS * floats, TOLERANCES["float16"]):
        return None
    return (
        f"A CPU will multiply this model in float32, at about half the speed. In 16-bit integers, "
        f"{integers}, where the worst in float32 is {floats:.1e}."
    )


def is_delicate(run: check.Run, annotation: Annotation, cases: Sequence[check.Case]) -> bool:
    """For float32: whether it lacks room for products in pairs, whose error is larger."""
    half = TOLERANCES["float32"] / 2
    return check.compare(run, annotation, cases, half).error > half


def _least_tolerance(dtype: str) -> float:
    return 2 * torch.finfo(getattr(torch, dtype)).eps


def trouble_on_gpu(
    plain: check.Run, annotation: Annotation, rows: Sequence[check.Case], target: Target
) -> str | None:
    """`plain` rounds as a GPU does, and `rows` are those that a server tries at load."""
    try:
        worst = check.compare(plain, annotation, rows, target.tolerance)
    except RuntimeError:
        # ATen lacks some 16-bit operators on a CPU alone, so nothing is known against a GPU.
        return None
    if worst.error <= target.tolerance:
        return None
    return (
        f"This folder is right on a CPU, but a GPU may refuse it: rounded to {target.dtype} at "
        f"each step, {worst}. {_FIX} Or serve it with --device cpu."
    )


def require_fit(plan: Plan, run: check.Run, target: Target) -> None:
    """For a GPU, whose export would otherwise go on to compile the model twice."""
    if target.dtype not in SIXTEEN_BITS:
        return
    try:
        check.verify(run, plan.annotation, plan.cases, target.check_limit)
    except ExportError as error:
        raise ExportError(
            f"in {target.dtype}, even before it is compiled, {error.cause}. ", _FIX
        ) from None
