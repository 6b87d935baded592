"""A run's results as Markdown, JSON and plots."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path

from comparison.contender import Remarks
from comparison.per_core import report as per_core_report
from comparison.served import plot
from comparison.served import report as served_report
from comparison.served.method import Result
from harness.table import format_table


@dataclass
class Run:
    command: str
    model: str
    hardware: str
    dtype: str
    on_cpu: bool
    in_flight: int
    p99_limit_ms: float
    per_core: per_core_report.Comparison | None = None
    # By workload, then by the contender's name on the command line.
    served: dict[str, dict[str, Result]] = field(default_factory=dict)
    remarks: Remarks = field(default_factory=Remarks)


def format_report(run: Run) -> str:
    parts = [
        f"`{run.command}`: {run.model} on {run.hardware}. Figures are medians, ± half the range "
        "of their turns."
    ]
    if run.per_core:
        parts += per_core_report.format_parts(run.per_core)
    for workload, results in run.served.items():
        parts += [
            f"### Served, `{workload}`",
            f"In {run.dtype}. Peak and goodput are in requests/s. Peak has up to {run.in_flight} "
            f"in flight, and goodput keeps p99 within {run.p99_limit_ms:,g} ms.",
            *served_report.format_parts(results),
        ]
        if any(result.searched for result in results.values()):
            parts += [f"![p99 latency against load on {workload}]({_plot_name(workload)})"]
    if not run.on_cpu and (targets := served_report.gpu_target_rows(run.served.get("text", {}))):
        heading = ["Packed, on `text`", "Measured", "Target", "Met"]
        parts += ["### Targets", format_table([heading, *targets])]
    parts += [*run.remarks.notes, *(f"FAILED: {failure}" for failure in run.remarks.failures)]
    return "\n\n".join(parts) + "\n"


def write(run: Run, output: Path) -> None:
    (output / "results.json").write_text(json.dumps(dataclasses.asdict(run), indent=1) + "\n")
    (output / "results.md").write_text(format_report(run))
    for workload, results in run.served.items():
        curves = {r.title: served_report.medians(r.equal or r.searched) for r in results.values()}
        (output / _plot_name(workload)).write_text(plot.draw(workload, curves, run.p99_limit_ms))


def _plot_name(workload: str) -> str:
    return f"latency-{workload}.svg"
