"""The comparison of servers as Markdown."""

import math
from collections.abc import Mapping, Sequence
from statistics import median

from comparison.rounds import format_median
from comparison.served.method import Result
from comparison.served.traffic import Point
from harness.table import format_table

_GPU_OVER_FIFO = 5.0
_GPU_PEAK = 36_000
_GPU_LONE_MS = 1.3


def format_parts(results: Mapping[str, Result]) -> list[str]:
    heading = ["Contender", "Peak", "Goodput", "Lone p50 ms", "Worst error", "Best setting"]
    parts = [format_table([heading, *map(_row, results.values())])]
    for ours in ("packed", "text"):
        if ratios := ratio_rows(results, ours):
            heading = [f"{results[ours].title} over", "Peak", "Goodput", "Lone p50"]
            parts.append(format_table([heading, *ratios]))
    if rows := equal_rate_rows(list(results.values())):
        parts.append(format_table(rows))
    return parts


def ratio_rows(results: Mapping[str, Result], name: str = "packed") -> list[list[str]]:
    if (ours := results.get(name)) is None:
        return []
    return [
        [
            other.title,
            _ratio(ours.peaks, other.peaks),
            _ratio(ours.goodputs, other.goodputs),
            _ratio(ours.lone_ms, other.lone_ms),
        ]
        for other in results.values()
        if other is not ours
    ]


def equal_rate_rows(results: Sequence[Result]) -> list[list[str]]:
    """With a heading. A contender is not offered a rate above its peak."""
    curves = {r.title: {p.rate: p.p99_ms for p in medians(r.equal)} for r in results if r.equal}
    rates = sorted({rate for curve in curves.values() for rate in curve})
    rows = [
        [title, *(f"{curve[rate]:,.0f}" if rate in curve else "-" for rate in rates)]
        for title, curve in curves.items()
    ]
    return [["p99 ms at equal load", *(f"{rate:,.1f}/s" for rate in rates)], *rows] if rows else []


def gpu_target_rows(results: Mapping[str, Result]) -> list[list[str]]:
    """One row for each target whose contenders were measured."""
    if (ours := results.get("packed")) is None:
        return []
    lone_ms = median(ours.lone_ms)
    rows = [
        ("Peak", f"{ours.peak:,.0f}", f"{_GPU_PEAK:,}", ours.peak >= _GPU_PEAK),
        ("Lone p50 ms", f"{lone_ms:.2f}", f"{_GPU_LONE_MS}", lone_ms <= _GPU_LONE_MS),
    ]
    if fifo := results.get("fifo"):
        ratio, wanted = ours.peak / fifo.peak, _GPU_OVER_FIFO
        rows.append((f"Peak over {fifo.title}", f"{ratio:.2f}", f"{wanted:.2f}", ratio >= wanted))
    return [[*cells, "yes" if met else "no"] for *cells, met in rows]


def medians(points: Sequence[Point]) -> list[Point]:
    """One point for each rate, in order. A turn with errors counts as an infinite p99."""
    merged = []
    for rate in sorted({point.rate for point in points}):
        turns = [point for point in points if point.rate == rate]
        p99_ms = median(math.inf if turn.errors else turn.p99_ms for turn in turns)
        merged.append(Point(rate, turns[0].requests, median(t.p50_ms for t in turns), p99_ms))
    return merged


def _row(result: Result) -> list[str]:
    figures = [format_median(result.peaks), _goodput(result), format_median(result.lone_ms)]
    best = result.settings["peak"]
    others = [f"{purpose}: {title}" for purpose, title in result.settings.items() if title != best]
    return [result.title, *figures, f"{result.error:.0e}", "; ".join([best, *others])]


def _goodput(result: Result) -> str:
    if not result.goodputs:
        return "-"
    if not median(result.goodputs):
        return f"< {min(point.rate for point in result.searched):,.1f}"
    return format_median(result.goodputs)


def _ratio(ours: Sequence[float], theirs: Sequence[float]) -> str:
    return f"{median(ours) / median(theirs):.2f}" if theirs and median(theirs) else "-"
