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

from harness.load import LoadError, run_client
from harness.paths import program
from harness.server import Server
from harness.table import format_table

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10_000, help="requests in each round")
    parser.add_argument("--rounds", type=int, default=31, help="the servers take turns")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, requests = Path(scratch, "nothing"), Path(scratch, "text.jsonl")
        write_model(folder)
        with Server(folder) as server, echo_server() as echo:
            run_client(
                server.address, "nothing", workload="text", count=2000, save_requests=requests
            )
            rounds = [
                (
                    *measure(echo, requests, options.count),
                    *measure(server.address, requests, options.count),
                )
                for _ in range(options.rounds)
            ]
    echo_rate, echo_ms, rate, ms = map(statistics.median, zip(*rounds, strict=True))
    # Taken within each round, so that a host's drift cancels.
    low, ratio, high = statistics.quantiles(ours / bare for bare, _, ours, _ in rounds)
    rows = [
        ["Median of the rounds", "Requests/s", "Lone p50 ms"],
        ["Bare echo", f"{echo_rate:,.0f}", f"{echo_ms:.3f}"],
        ["Lengthwise", f"{rate:,.0f}", f"{ms:.3f}"],
        [
            "Beside the echo",
            f"{ratio:.0%} (quartiles {low:.0%}, {high:.0%})",
            f"{ms - echo_ms:+.3f}",
        ],
    ]
    print(format_table(rows))


if __name__ == "__main__":
    main()
