"""A run's results as Markdown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from comparison.method import Method, Result
from harness.table import format_table


@dataclass
class Run:
    command: str
    model: str
    hardware: str
    on_cpu: bool
    method: Method
    # By workload, then by the contender's name on the command line.
    results: dict[str, dict[str, Result]] = field(default_factory=dict)
    # Sentences about peers that could not run, that tokenize, and so on.
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


# How many times the peak of the best of these contenders `packed` should reach on `text`.
_CPU_RATIOS = (
    (("fifo",), 3.0),
    (("one-by-one",), 1.15),
    (("triton", "triton-buckets"), 1.5),
    (("infinity",), 1.0),
    (("offline",), 1.0),
)
_GPU_RATIOS = ((("fifo",), 5.0),)
_GPU_PEAK = 36_000
_GPU_LONE_MS = 1.3


def format_report(run: Run) -> str:
    parts = [
        f"`{run.command}`: {run.model} on {run.hardware}. Peak and goodput are in requests/s. "
        f"Peak has {run.method.in_flight} in flight, and goodput keeps p99 within "
        f"{run.method.p99_limit_ms:g} ms."
    ]
    for workload, results in run.results.items():
        parts += [f"### `{workload}`", format_table(_result_rows(list(results.values())))]
        if any(result.points for result in results.values()):
            parts += [f"![p99 latency against load on {workload}]({plot_name(workload)})"]
    if targets := target_rows(run.results.get("text", {}), run.on_cpu):
        heading = ["Packed, on `text`", "Measured", "Target", "Met"]
        parts += ["### Targets", format_table([heading, *targets])]
    parts += [*run.notes, *(f"FAILED: {failure}" for failure in run.failures)]
    return "\n\n".join(parts) + "\n"


def plot_name(workload: str) -> str:
    return f"latency-{workload}.svg"


def target_rows(results: Mapping[str, Result], on_cpu: bool) -> list[list[str]]:
    """One row for each target whose contenders were measured."""
    if (ours := results.get("packed")) is None:
        return []
    rows = []
    for names, wanted in _CPU_RATIOS if on_cpu else _GPU_RATIOS:
        if rivals := [results[name] for name in names if name in results]:
            rival = max(rivals, key=lambda result: result.peak)
            ratio = ours.peak / rival.peak
            rows += [(f"Peak over {rival.title}", f"{ratio:.2f}", f"{wanted:.2f}", ratio >= wanted)]
    if not on_cpu:
        rows += [
            ("Peak", f"{ours.peak:,.0f}", f"{_GPU_PEAK:,}", ours.peak >= _GPU_PEAK),
            ("Lone p50 ms", f"{ours.lone_ms:.2f}", f"{_GPU_LONE_MS}", ours.lone_ms <= _GPU_LONE_MS),
        ]
    return [[*cells, "yes" if met else "no"] for *cells, met in rows]


def _result_rows(results: Sequence[Result]) -> list[list[str]]:
    rows = [["Contender", "Peak", "Goodput", "Lone p50 ms", "Worst error", "Best setting"]]
    for result in results:
        figures = [f"{result.peak:,.1f}", _goodput(result), f"{result.lone_ms:.1f}"]
        rows.append([result.title, *figures, f"{result.error:.0e}", result.setting])
    return rows


def _goodput(result: Result) -> str:
    if result.goodput is None:
        return "-"
    return f"{result.goodput:,.0f}" if result.goodput else f"< {result.points[0].rate:,.0f}"
