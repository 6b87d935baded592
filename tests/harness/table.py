"""Results as a Markdown table that also lines up in a terminal."""

from collections.abc import Mapping, Sequence

from harness.load import Report


def format_results(heading: str, results: Mapping[str, tuple[Report, float]]) -> str:
    """One line per name, from its report and its worst error. `heading` is above the names."""
    rows = [[heading, "Requests/s", "p50 ms", "p99 ms", "Padding", "Worst error"]]
    rows += [[name, *_figures(report), f"{error:.1e}"] for name, (report, error) in results.items()]
    return format_table(rows)


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the heading. Every column but the first is aligned to the right."""
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [[name.ljust(first), *map(str.rjust, cells, others)] for name, *cells in rows]
    lines.insert(1, ["-" * first, *(":".rjust(width, "-") for width in others)])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _figures(report: Report) -> list[str]:
    figures = (report.requests_per_second, report.p50_ms, report.p99_ms)
    return [*(f"{figure:,.1f}" for figure in figures), f"{report.padding_share:.0%}"]
