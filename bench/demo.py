"""Serves all-MiniLM-L6-v2 under three batching policies and sends each the same requests."""

import argparse
import hashlib
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml
from numpy.typing import NDArray

from demo_texts import sentence_requests
from harness import load
from harness.minilm import NO_HUB_NOTICE, Export, export_minilm
from harness.paths import program
from harness.server import Server, ServerError
from harness.table import format_results

IN_FLIGHT = 128
WARMUP_REQUESTS = 16
TOLERANCE = 1e-4


@dataclass(frozen=True)
class Policy:
    model: str
    title: str
    batching: dict[str, str | int]


ADAPTIVE = Policy("adaptive", "Adaptive (default)", {})
BASELINES = (
    Policy("fifo", "FIFO batches of 32", {"grouper": "fifo", "max_rows": 32}),
    Policy("one-by-one", "One by one", {"grouper": "fifo", "max_rows": 1}),
)
POLICIES = (ADAPTIVE, *BASELINES)


def say(message: str) -> None:
    print(f"==> {message}", file=sys.stderr, flush=True)


def write_model_folders(export: Export, repository: Path) -> None:
    """One folder per policy, all naming the same module file."""
    annotation = yaml.safe_load((export.folder / "model.yaml").read_text())
    for policy in POLICIES:
        folder = repository / policy.model
        folder.mkdir(parents=True)
        module = os.path.relpath(export.folder / annotation["module"], folder)
        changed = {**annotation, "module": module, "batching": policy.batching}
        (folder / "model.yaml").write_text(yaml.safe_dump(changed, sort_keys=False))


def eager_embeddings(export: Export, requests: Path) -> NDArray[np.float32]:
    digest = hashlib.sha256(requests.read_bytes()).hexdigest()[:16]
    cached = export.home / f"eager-{digest}.npy"
    if not cached.exists():
        say("Running each request alone in eager PyTorch, to check the answers")
        from harness.eager import EagerEmbedder

        embed = EagerEmbedder(export.source)
        partial = cached.with_suffix(f".{os.getpid()}.npy")
        np.save(partial, np.stack([embed(ids) for ids in load.read_requests(requests)]))
        partial.replace(cached)
    return np.asarray(np.load(cached), dtype=np.float32)


def run_demo(workload: str | None, count: int, scratch: Path) -> bool:
    """Prints the results, and returns whether every answer was right."""
    for name in ("lengthwise", "lengthwise-client"):
        program(name)
    say("Preparing all-MiniLM-L6-v2")
    export = export_minilm("padded")
    if not export.trained:
        print(NO_HUB_NOTICE)
    write_model_folders(export, scratch / "models")

    requests = scratch / "requests.jsonl"
    traffic: dict[str, str | Path]
    if workload:
        # The client's seed is fixed, so each policy gets the same requests.
        traffic = {"workload": workload, "save_requests": requests}
    else:
        load.write_requests(requests, sentence_requests(export, count))
        traffic = {"requests": requests}

    say("Starting the server")
    reports = {}
    with Server(scratch / "models", "--device", "cpu") as server:
        for policy in POLICIES:
            say(f"{policy.title}: sending {count} requests")
            load.run_load(server, policy.model, count=WARMUP_REQUESTS, concurrency=8, **traffic)
            reports[policy.title] = load.run_load(
                server,
                policy.model,
                count=count,
                concurrency=IN_FLIGHT,
                save_replies=scratch / f"{policy.model}.jsonl",
                **traffic,
            )

    expected = eager_embeddings(export, requests)
    results = {}
    for policy in POLICIES:
        answers = load.read_embeddings(scratch / f"{policy.model}.jsonl", count)
        results[policy.title] = (reports[policy.title], load.worst_error(answers, expected))
    print_results(workload, requests, results)
    return all(error <= TOLERANCE for _, error in results.values())


def print_results(
    workload: str | None, requests: Path, results: dict[str, tuple[load.Report, float]]
) -> None:
    lengths = [len(ids) for ids in load.read_requests(requests)]
    kind = f"`{workload}` requests" if workload else "texts"
    print(
        f"\n{len(lengths)} {kind} of {min(lengths)} to {max(lengths)} tokens "
        f"(mean {np.mean(lengths):.0f}), {IN_FLIGHT} in flight, on the CPU\n"
    )
    print(format_results("Batching", results), end="\n\n")
    adaptive = results[ADAPTIVE.title][0].requests_per_second
    for policy in BASELINES:
        ratio = adaptive / results[policy.title][0].requests_per_second
        print(f"Adaptive / {policy.title}: {ratio:.2f} times the requests/s")
    print("Errors are against eager PyTorch on each request alone, over its largest magnitude.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--workload", choices=load.WORKLOADS, help="random tokens of these lengths, not sentences"
    )
    parser.add_argument("--count", type=int, default=512, help="requests per policy (default: 512)")
    arguments = parser.parse_args()
    if not 1 <= arguments.count <= 20_000:
        parser.error(f"--count must be from 1 to 20000, got {arguments.count}")
    try:
        with tempfile.TemporaryDirectory(prefix="lengthwise-demo-") as scratch:
            right = run_demo(arguments.workload, arguments.count, Path(scratch).resolve())
    except (FileNotFoundError, ServerError, load.LoadError, subprocess.SubprocessError) as error:
        sys.exit(f"error: {error}")
    if not right:
        sys.exit(f"error: an answer differs from eager PyTorch by more than {TOLERANCE:.0e}")


if __name__ == "__main__":
    main()
