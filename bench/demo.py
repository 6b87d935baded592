"""Serves all-MiniLM-L6-v2 in float32 and in int8, and sends each the same requests."""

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
from harness.table import format_table

IN_FLIGHT = 128
WARMUP_REQUESTS = 16
TOLERANCE = 1e-4
LEAST_INT8_COSINE = 0.998


@dataclass(frozen=True, eq=False)
class Policy:
    model: str
    title: str
    dtype: str
    batching: dict[str, str | int]


DEFAULT = Policy("float32", "float32 (default)", "float32", {})
POLICIES = (
    DEFAULT,
    Policy("one-by-one", "float32, one by one", "float32", {"max_rows": 1}),
    Policy("int8", "int8", "int8", {}),
)


@dataclass(frozen=True)
class Result:
    report: load.Report
    error: float
    mean_cosine: float


def say(message: str) -> None:
    print(f"==> {message}", file=sys.stderr, flush=True)


def write_model_folders(exports: dict[str, Export], repository: Path) -> None:
    """One folder per policy, which names its export's module file."""
    for policy in POLICIES:
        exported, folder = exports[policy.dtype].folder, repository / policy.model
        annotation = yaml.safe_load((exported / "model.yaml").read_text())
        annotation["module"] = os.path.relpath(exported / annotation["module"], folder)
        annotation["batching"] |= policy.batching
        annotation.pop("text", None)  # Its files stay behind, and the demo sends ids.
        folder.mkdir(parents=True)
        (folder / "model.yaml").write_text(yaml.safe_dump(annotation, sort_keys=False))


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
    say("Preparing all-MiniLM-L6-v2 in float32 and int8")
    exports = {dtype: export_minilm(dtype) for dtype in ("float32", "int8")}
    export = exports[DEFAULT.dtype]
    if not export.trained:
        print(NO_HUB_NOTICE)
    write_model_folders(exports, scratch / "models")

    requests = scratch / "requests.jsonl"
    traffic: dict[str, str | Path]
    if workload:
        # The client's seed is fixed, so each policy gets the same requests.
        traffic = {"workload": workload, "save_requests": requests}
    else:
        load.write_requests(requests, sentence_requests(export, count))
        traffic = {"requests": requests}

    reports = {}
    for policy in POLICIES:
        say(f"{policy.title}: sending {count} requests")
        # A server each, since models that share one cut their batches short for each other.
        with Server(scratch / "models" / policy.model, "--device", "cpu") as server:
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
        cosine = float(np.mean(np.sum(answers * expected, axis=1)))  # Both are of unit length.
        results[policy] = Result(reports[policy.title], load.worst_error(answers, expected), cosine)
    print_results(workload, requests, results)
    return all(
        result.mean_cosine >= LEAST_INT8_COSINE
        if policy.dtype == "int8"
        else result.error <= TOLERANCE
        for policy, result in results.items()
    )


def print_results(workload: str | None, requests: Path, results: dict[Policy, Result]) -> None:
    lengths = [len(ids) for ids in load.read_requests(requests)]
    kind = f"`{workload}` requests" if workload else "texts"
    print(
        f"\n{len(lengths)} {kind} of {min(lengths)} to {max(lengths)} tokens "
        f"(mean {np.mean(lengths):.0f}), {IN_FLIGHT} in flight, on the CPU\n"
    )
    rows = [["Model", "Requests/s", "p50 ms", "p99 ms", "Worst error", "Mean cosine"]]
    for policy, result in results.items():
        report = result.report
        speed = [f"{x:,.1f}" for x in (report.requests_per_second, report.p50_ms, report.p99_ms)]
        rows.append([policy.title, *speed, f"{result.error:.1e}", f"{result.mean_cosine:.5f}"])
    print(format_table(rows), end="\n\n")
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
        sys.exit(
            f"error: float32 is off by more than {TOLERANCE:.0e}, or int8 has a mean cosine below "
            f"{LEAST_INT8_COSINE}"
        )


if __name__ == "__main__":
    main()
