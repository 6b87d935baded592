"""The Python half of gpu.sh. Its options let it be tried on the CPU with a small model."""

import argparse
import sys
import tempfile
from pathlib import Path

from harness import load
from harness.eager import EagerEmbedder, save_random_bert
from harness.server import Server, ServerError
from harness.table import format_results
from lengthwise.exporter.target import TOLERANCES

HEAD_WIDTH = 64
IN_FLIGHT = (1, 32, 128, 512)
# Few rows in flight are slow, so they send fewer requests.
MAX_ROUNDS = 500


def measure(
    server: Server, arguments: argparse.Namespace, in_flight: int, embed: EagerEmbedder
) -> tuple[load.Report, float]:
    """Times one run on `text`, and checks the answers of a shorter one, which also warms up."""
    model = arguments.model.resolve().name
    with tempfile.TemporaryDirectory() as scratch:
        requests, replies = Path(scratch, "requests.jsonl"), Path(scratch, "replies.jsonl")
        load.run_load(
            server,
            model,
            workload="text",
            concurrency=in_flight,
            count=arguments.checked,
            seed=in_flight,
            save_requests=requests,
            save_replies=replies,
        )
        answers = load.read_embeddings(replies, arguments.checked)
        sequences = load.read_requests(requests)
    count = min(arguments.count, in_flight * MAX_ROUNDS)
    report = load.run_load(server, model, workload="text", concurrency=in_flight, count=count)
    return report, load.worst_error(answers, [embed(ids) for ids in sequences])


def find_failures(arguments: argparse.Namespace) -> list[str]:
    """Serves the model, prints what it measured, and returns the requirements that it missed."""
    embed = EagerEmbedder(arguments.source, arguments.device)
    with Server(arguments.model, "--device", arguments.device) as server:
        graphs = server.metrics().sum("lengthwise_captured_graphs")
        results = {str(rows): measure(server, arguments, rows, embed) for rows in IN_FLIGHT}
    print(server.log(), file=sys.stderr)
    print(f"`text` on {arguments.device} in {arguments.dtype}, {graphs:.0f} captured graphs\n")
    print(format_results("In flight", results))

    peak = max(report.requests_per_second for report, _ in results.values())
    error = max(error for _, error in results.values())
    tolerance = TOLERANCES[arguments.dtype]
    failures = []
    if arguments.device != "cpu" and graphs <= 0:
        failures.append("no CUDA graph was captured; the server's log above says why")
    if error > tolerance:
        failures.append(f"the worst error is {error:.1e}, above {tolerance:.0e}")
    if peak < arguments.min_rate:
        failures.append(f"the peak is {peak:,.0f} requests/s, below {arguments.min_rate:,.0f}")
    return failures


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    weights = commands.add_parser("weights", help="save a random BERT, by default BERT-base")
    weights.add_argument("source", type=Path, help="the folder to write")
    weights.add_argument("--layers", type=int, default=12)
    weights.add_argument("--heads", type=int, default=12, help=f"each {HEAD_WIDTH} wide")

    serve = commands.add_parser("serve", help="serve its export, time it and check its answers")
    serve.add_argument("source", type=Path, help="the folder that `weights` wrote")
    serve.add_argument("model", type=Path, help="the model folder exported from it")
    serve.add_argument("--device", default="cuda")
    serve.add_argument("--dtype", default="float16", choices=TOLERANCES, help="as exported")
    serve.add_argument("--count", type=int, default=50_000, help="requests in a timed run")
    serve.add_argument("--checked", type=int, default=1024, help="requests in a checked run")
    serve.add_argument("--min-rate", type=float, default=12_000, help="requests/s to require")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    if arguments.command == "weights":
        heads = arguments.heads
        width = heads * HEAD_WIDTH
        save_random_bert(arguments.source, layers=arguments.layers, width=width, heads=heads)
        return
    try:
        failures = find_failures(arguments)
    except (FileNotFoundError, ServerError, load.LoadError) as error:
        failures = [str(error)]
    if failures:
        sys.exit("\n".join(f"error: {failure}" for failure in failures))


if __name__ == "__main__":
    main()
