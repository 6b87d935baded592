"""The comparison on one core as Markdown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from comparison.per_core.arithmetic import Limit
from comparison.per_core.contender import PRECISIONS
from comparison.per_core.method import Result
from comparison.rounds import format_median
from harness.table import format_table


@dataclass(frozen=True)
class Comparison:
    results: Sequence[Result]
    # By precision.
    limits: Mapping[str, Limit]
    # Of the mean request.
    operations: float


def format_parts(comparison: Comparison) -> list[str]:
    results = sorted(
        comparison.results, key=lambda r: (PRECISIONS.index(r.precision), -median(r.rates))
    )
    heading = ["Contender", "Precision", "Requests/s", "Of the limit", "Worst error"]
    heading += ["Cosine: mean, least", "Change with batch", "Best setting"]
    limits = "; ".join(_limit(*item) for item in comparison.limits.items())
    parts = [
        "### One core, `text`",
        format_table([heading, *(_row(result, comparison) for result in results)]),
        f"A mean request takes {comparison.operations / 1e9:.2f} billion operations. The limit is "
        f"the core's rate in a bare loop, in billions a second: {limits}.",
    ]
    if ratios := ratio_rows(results):
        parts.append(format_table([["Precision", "Best peer", "Lengthwise over it"], *ratios]))
    return parts


def ratio_rows(results: Sequence[Result]) -> list[list[str]]:
    """A peer at a more exact precision counts too: nobody would give it up for a slower one."""
    rows = []
    for index, precision in enumerate(PRECISIONS):
        ours = [r for r in results if r.ours and r.precision == precision]
        rivals = [r for r in results if not r.ours and r.precision in PRECISIONS[: index + 1]]
        if ours and rivals:
            best, rival = (max(group, key=lambda r: median(r.rates)) for group in (ours, rivals))
            ratio = median(best.rates) / median(rival.rates)
            rows.append([precision, f"{rival.title}, {rival.precision}", f"{ratio:.2f}"])
    return rows


def _row(result: Result, comparison: Comparison) -> list[str]:
    limit, found = comparison.limits[result.precision], result.accuracy
    share = median(result.rates) * comparison.operations / limit.operations_per_second
    return [
        result.title,
        result.precision,
        format_median(result.rates),
        f"{share:.0%}",
        f"{found.error:.0e}",
        f"{found.mean_cosine:.4f}, {found.least_cosine:.4f}",
        f"{found.batch_change:.0e}" if found.batch_change else "none",
        result.setting,
    ]


def _limit(precision: str, limit: Limit) -> str:
    rate = f"{limit.operations_per_second / 1e9:,.0f}"
    if limit.native:
        return f"{rate} in {precision} ({limit.instruction})"
    return f"float32's in {precision}, which has no faster instruction here"
