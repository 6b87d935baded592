"""The wide comparison as Markdown and as a plot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median

from matplotlib.figure import Figure

from comparison import plots
from comparison.rounds import ratios, spread
from comparison.wide.forms import OURS, PEERS
from comparison.wide.method import Result
from harness.table import format_table


@dataclass(frozen=True)
class Row:
    name: str
    is_tuned: bool
    # By contender.
    results: Mapping[str, Result]

    @property
    def title(self) -> str:
        return self.name if self.is_tuned else f"{self.name} (untuned)"

    @property
    def rival(self) -> str:
        """The peer that we lead by less."""
        return min(PEERS, key=lambda peer: median(self._over(peer)))

    @property
    def leads(self) -> list[float]:
        """Our rate over the rival's, within each round."""
        return self._over(self.rival)

    @property
    def lead(self) -> float:
        return median(self.leads)

    def _over(self, peer: str) -> list[float]:
        return ratios(self.results[OURS].rates, self.results[peer].rates)


def format_report(rows: Sequence[Row], hardware: str) -> str:
    heading = ["Model", OURS, *PEERS, "Lead", "Our error"]
    heading += [f"{title}'s setting" for title in (OURS, *PEERS)]
    parts = [
        f"Items a second of processor time, in float32 on one of {hardware}. The lead is over the "
        "better peer within a round: the median, ± half the range.",
        format_table([heading, *map(_cells, rows)]),
        summary(rows),
    ]
    if (tuned := [row for row in rows if row.is_tuned]) and len(tuned) < len(rows):
        untuned = [row for row in rows if not row.is_tuned]
        parts += [f"Tuned to: {summary(tuned)}", f"Not tuned to: {summary(untuned)}"]
    parts += [
        f"On {row.name}, {title} could not use {setting}: {why}"
        for row in rows
        for title, result in row.results.items()
        for setting, why in result.refused.items()
    ]
    return "\n\n".join(parts) + "\n"


def summary(rows: Sequence[Row]) -> str:
    worst, best = (pick(rows, key=lambda row: row.lead) for pick in (min, max))
    return (
        f"The geometric mean of {len(rows)} is {geometric_mean(row.lead for row in rows):.2f}. "
        f"The worst is {worst.name} at {worst.lead:.2f}, "
        f"and the best is {best.name} at {best.lead:.2f}."
    )


def _cells(row: Row) -> list[str]:
    results = [row.results[title] for title in (OURS, *PEERS)]
    return [
        row.title,
        *(f"{result.rate:,.1f}" for result in results),
        f"{row.lead:.2f} ± {spread(row.leads):.0%}",
        f"{results[0].error:.0e}",
        *(result.setting for result in results),
    ]


def draw(rows: Sequence[Row]) -> str:
    """A bar for each lead, in its rival's colour, with the range of its rounds."""
    ordered = sorted(rows, key=lambda row: row.lead)
    figure = Figure(figsize=(9, 1.2 + 0.26 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for peer, colour in zip(PEERS, plots.COLOURS, strict=False):
        if bars := {place: row.lead for place, row in enumerate(ordered) if row.rival == peer}:
            axes.barh(list(bars), list(bars.values()), 0.7, color=colour, label=f"over {peer}")
    for place, row in enumerate(ordered):
        axes.hlines(place, min(row.leads), max(row.leads), color="#000000", linewidth=1)
        axes.text(0.02, place, f"{row.lead:.2f}", color="#ffffff", va="center_baseline")
    mean = geometric_mean(row.lead for row in rows)
    axes.axvline(1, color="#444444", label="the peer")
    axes.axvline(mean, color="#444444", linestyle="--", label=f"geometric mean, {mean:.2f}")

    axes.set_title("float32 on one core: Lengthwise's rate over the better peer's", loc="left")
    axes.set_yticks(range(len(rows)), [row.title for row in ordered])
    axes.set(ylim=(-0.6, len(rows) - 0.4), axisbelow=True)
    axes.grid(axis="x", color="#e5e5e5")
    figure.legend(loc="outside right upper", frameon=False)
    return plots.as_svg(figure)
