"""Serves an export through gRPC on the `text` workload, times it and checks its answers."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpu.embedders import DTYPE, parse_arguments, require_export
from harness import load
from harness.eager import EagerEmbedder
from harness.server import Server, ServerError
from harness.table import format_table
from lengthwise.exporter.target import TOLERANCES

IN_FLIGHT = (1, 32, 128, 512, 1024)
CHECKED = 256
SECONDS = 4
# One connection has one thread to read it, which a GPU can outrun.
CONNECTIONS = 8


@contextmanager
def on_gpu(folder: Path, *flags: str, **variables: str) -> Iterator[Server]:
    """Passes the server's log on, and exits if it or its load fails."""
    require_export(folder)
    try:
        with Server(folder, "--device", "cuda:0", *flags, env=variables) as server:
            try:
                yield server
            finally:
                print(server.log(), file=sys.stderr)
    except (FileNotFoundError, ServerError, load.LoadError) as error:
        sys.exit(f"error: {error}")


def require_right(error: float, dtype: str = DTYPE) -> None:
    if error > TOLERANCES[dtype]:
        sys.exit(f"error: answers are off by {error:.1e}, above {TOLERANCES[dtype]:.0e}")


def check(server: Server, model: str, in_flight: int, embed: EagerEmbedder) -> float:
    """The worst error against each request alone, in eager PyTorch and float32."""
    with tempfile.TemporaryDirectory() as scratch:
        requests, replies = Path(scratch, "requests.jsonl"), Path(scratch, "replies.jsonl")
        files = {"save_requests": requests, "save_replies": replies}
        load.run_load(server, model, concurrency=in_flight, count=CHECKED, **files)
        expected = [embed(ids) for ids in load.read_requests(requests)]
        return load.worst_error(load.read_embeddings(replies, CHECKED), expected)


def measure(server: Server, model: str, in_flight: int) -> list[str]:
    def spent() -> tuple[float, float, float]:
        batches = server.metrics().sum("lengthwise_batches_total")
        workers = server.cpu_seconds(thread="worker")
        return batches, workers, server.cpu_seconds() - workers

    before = spent()
    flags = {"concurrency": in_flight, "connections": min(in_flight, CONNECTIONS)}
    report = load.run_load(server, model, duration=f"{SECONDS}s", **flags)
    batches, *seconds = (after - start for after, start in zip(spent(), before, strict=True))
    return [
        str(in_flight),
        f"{report.requests_per_second:,.0f}",
        f"{report.p50_ms:.2f}",
        f"{report.p99_ms:.2f}",
        f"{report.requests / batches:.0f}",
        f"{report.padding_share:.1%}",
        *(f"{1e6 * each / report.requests:.1f}" for each in seconds),
    ]


def main() -> None:
    embedder, folder = parse_arguments(__doc__)
    with on_gpu(folder) as server:
        embed = EagerEmbedder(embedder.source, "cuda", embedder.pooling)
        error = max(check(server, folder.name, in_flight, embed) for in_flight in (1, CHECKED))
        metrics = server.metrics()
        graphs = metrics.sum("lengthwise_captured_graphs")
        held = metrics.sum("lengthwise_graph_memory_bytes") / 2**20
        print(f"{graphs:.0f} graphs hold {held:,.0f} MiB. The worst error is {error:.1e}.\n")
        heading = ["In flight", "Requests/s", "p50 ms", "p99 ms", "Rows", "Padding"]
        heading += ["Workers' µs", "Other threads' µs"]
        print(format_table([heading, *(measure(server, folder.name, n) for n in IN_FLIGHT)]))
    if metrics.sum("lengthwise_capture_incomplete"):
        sys.exit("error: some shapes have no CUDA graph; the server's log says why")
    if not metrics.sum("lengthwise_mixing", mode="padded"):
        sys.exit("error: the server's check has stopped it batching freely; its log says why")
    require_right(error)


if __name__ == "__main__":
    main()
