"""What Lengthwise itself costs: a model that does nothing, beside a bare gRPC echo server."""

import argparse
import statistics
import subprocess
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from harness.collector import Collector
from harness.load import LoadError, run_client
from harness.paths import program
from harness.server import Server
from harness.table import format_table

ECHO, PLAIN, TRACED = "Bare echo", "Lengthwise", "Lengthwise, tracing every request"

MODEL_YAML = """
inputs: [{name: input_ids, dtype: int64, shape: [b, l_tok], range: [0, 30521]}]
outputs: [{name: same, dtype: int64, shape: [b, l_tok]}]
lengths: {l_tok: {max: 512}}
"""


@contextmanager
def echo_server() -> Iterator[str]:
    with subprocess.Popen([program("echo_server")], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        try:
            yield f"127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.kill()


def write_model(folder: Path) -> None:
    folder.mkdir()
    (folder / "model.yaml").write_text(MODEL_YAML)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        torch.jit.script(torch.nn.Identity()).save(str(folder / "model.pt"))


def measure(address: str, requests: Path, count: int) -> tuple[float, float]:
    """Requests per second with 128 in flight, and the median milliseconds of a lone request."""
    peak = run_client(
        address, "nothing", requests=requests, concurrency=128, count=count, warmup=1000
    )
    lone = run_client(
        address, "nothing", requests=requests, concurrency=1, count=count // 10, warmup=100
    )
    if peak["errors"] or lone["errors"]:
        raise LoadError(peak["stderr"] + lone["stderr"])
    return peak["requests_per_second"], lone["p50_ms"]


def measure_all(count: int, rounds: int) -> tuple[dict[str, list[tuple[float, float]]], float]:
    """Each server's rounds, and the share of the traced requests that reached the collector."""
    with tempfile.TemporaryDirectory() as scratch, echo_server() as echo, Collector() as collector:
        folder, requests = Path(scratch, "nothing"), Path(scratch, "text.jsonl")
        write_model(folder)
        with Server(folder) as server, Server(folder, env=collector.variables) as traced:
            run_client(
                server.address, "nothing", workload="text", count=2000, save_requests=requests
            )
            addresses = {ECHO: echo, PLAIN: server.address, TRACED: traced.address}
            figures: dict[str, list[tuple[float, float]]] = {name: [] for name in addresses}
            for _ in range(rounds):
                for name, address in addresses.items():
                    figures[name].append(measure(address, requests, count))
            sent = traced.metrics().sum("lengthwise_requests_total")
        return figures, sum(span.kind == span.SPAN_KIND_SERVER for span in collector.spans()) / sent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10_000, help="requests in each round")
    parser.add_argument("--rounds", type=int, default=31, help="the servers take turns")
    options = parser.parse_args()
    figures, exported = measure_all(options.count, options.rounds)
    rows = [["Median of the rounds", "Requests/s", "Lone p50 ms", "Of the row above (quartiles)"]]
    above: list[tuple[float, float]] = []
    for name, own in figures.items():
        rate, ms = map(statistics.median, zip(*own, strict=True))
        rows.append([name, f"{rate:,.0f}", f"{ms:.3f}", share_of(above, own) if above else ""])
        above = own
    print(format_table(rows))
    print(f"\nThe collector got the spans of {exported:.1%} of the traced requests.")


def share_of(base: list[tuple[float, float]], other: list[tuple[float, float]]) -> str:
    """Taken within each round, so that a host's drift cancels."""
    low, middle, high = statistics.quantiles(b[0] / a[0] for a, b in zip(base, other, strict=True))
    return f"{middle:.0%} ({low:.0%}, {high:.0%})"


if __name__ == "__main__":
    main()
