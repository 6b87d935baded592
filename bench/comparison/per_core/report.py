"""The comparison on one core as Markdown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from comparison.per_core.arithmetic import Limit
from comparison.per_core.contender import PRECISIONS
from comparison.per_core.method import Result
from comparison.rounds import format_median, ratios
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
        f"the core's rate in a bare loop, in billions a second: {limits}. A kernel that "
        "trades multiplications for additions can pass it, where the core has separate adders.",
    ]
    if leads := ratio_rows(results):
        heading = [
            "Precision",
            "Worst error; mean cosine",
            "Best peer",
            "Its error; cosine",
            "Lead",
        ]
        parts.append(format_table([heading, *leads]))
    return parts


def ratio_rows(results: Sequence[Result]) -> list[list[str]]:
    """A peer at a more exact precision counts too: nobody would give it up for a slower one.

    float16 has a second row, for the peers' bfloat16, which is their nearest offer. A lead is the
    median of those within a round.
    """
    rows = []
    for index, precision in enumerate(PRECISIONS):
        ours = _fastest([r for r in results if r.ours and r.precision == precision])
        for rivals in (PRECISIONS[: index + 1], ("bfloat16",) if precision == "float16" else ()):
            rival = _fastest([r for r in results if not r.ours and r.precision in rivals])
            if ours and rival:
                peer = f"{rival.title}, {rival.precision}"
                lead = median(ratios(ours.rates, rival.rates))
                rows.append([precision, _loss(ours), peer, _loss(rival), f"{lead:.2f}"])
    return rows


def _loss(result: Result) -> str:
    return f"{result.accuracy.error:.1e}; {result.accuracy.mean_cosine:.4f}"


def _fastest(results: Sequence[Result]) -> Result | None:
    return max(results, key=lambda result: median(result.rates), default=None)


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
