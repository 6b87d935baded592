"""Where a packed export spends the GPU's time, for a full batch and for a lone request."""

from collections.abc import Callable

import torch
from torch.profiler import DeviceType, ProfilerActivity, profile

from comparison import workloads
from gpu.embedders import parse_arguments, require_export
from harness.random_models import WORDS
from harness.stored import StoredModule
from harness.table import format_table

ROWS = (256, 1)
RUNS = 10
LONGEST_NAME = 90


def kernel_table(run: Callable[[], object]) -> str:
    """Each kernel's launches and time in one run, the slowest first, and then their sums."""
    run()
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for _ in range(RUNS):
            run()
        torch.cuda.synchronize()
    times = [
        (event.device_time_total / RUNS, event.count // RUNS, event.key[:LONGEST_NAME])
        for event in profiler.key_averages()
        if event.device_type == DeviceType.CUDA
    ]
    whole = sum(time for time, _, _ in times)
    if not whole:
        return "There is no profile: this host does not let the profiler see kernels."
    times = [*sorted(times, reverse=True), (whole, sum(count for _, count, _ in times), "All")]
    rows = [
        [name, str(count), f"{time:,.0f}", f"{time / whole:.1%}"] for time, count, name in times
    ]
    return format_table([["Kernel", "Launches", "µs", "Share"], *rows])


def main() -> None:
    _, folder = parse_arguments(__doc__)
    require_export(folder)
    package = StoredModule(folder)
    for rows in ROWS:
        requests = workloads.requests("text", rows, WORDS)
        table = kernel_table(package.prepare([{"input_ids": ids} for ids in requests]))
        print(f"Rows: {rows}. Tokens: {sum(map(len, requests)):,}.\n\n{table}\n")


if __name__ == "__main__":
    main()
