"""Measures Lengthwise's batching policies and its peers on the same requests."""

import argparse
import dataclasses
import json
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from comparison import infinity, machine, offline, ours, plot, report, triton, workloads
from comparison.contender import Contender, UnavailableError
from comparison.method import EFFORTS, Method, Result, Traffic, measure
from comparison.subject import Subject
from harness.load import LoadError
from harness.paths import CACHE, program
from harness.server import ServerError
from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.target import TOLERANCES, Target

PEERS: dict[str, Callable[[Subject], Contender]] = {
    "triton": partial(triton.contender, bucketed=False),
    "triton-buckets": partial(triton.contender, bucketed=True),
    "infinity": infinity.contender,
    "offline": offline.contender,
}
CONTENDERS: dict[str, Callable[[Subject], Contender]] = {
    **{name: partial(ours.contender, name) for name in ours.POLICIES},
    **PEERS,
}


def say(message: str) -> None:
    print(f"==> {message}", file=sys.stderr, flush=True)


def prepare(names: Sequence[str], subject: Subject, run: report.Run) -> dict[str, Contender]:
    """Exports and installs first, so that none of that runs beside a measurement."""
    contenders = {}
    for name in names:
        say(f"Preparing {name}")
        try:
            contenders[name] = CONTENDERS[name](subject)
        except UnavailableError as error:
            run.notes.append(f"{name} was not measured: {error}")
    return contenders


def compare(
    name: str, contender: Contender, workload: str, subject: Subject, run: report.Run
) -> None:
    """Adds a result to `run`, or the reason why there is none."""
    traffic = Traffic(partial(workloads.requests, workload, words=subject.words), subject.expected)
    try:
        result = measure(contender, traffic, run.method)
    except UnavailableError as error:
        run.notes.append(f"{name} was not measured on `{workload}`: {error}")
        return
    except (LoadError, ServerError, subprocess.TimeoutExpired) as error:
        run.failures.append(f"{name} on `{workload}`: {error}")
        return
    run.results.setdefault(workload, {})[name] = result
    say(progress(result))
    if contender.tokenizes:
        seconds = subject.tokenizing_seconds(traffic.requests(500))
        run.notes.append(
            f"{contender.title} also tokenizes. On `{workload}` that takes {1e3 * seconds:.2f} ms "
            f"a request, or {seconds * result.peak / machine.cores():.1%} of the cores at its peak."
        )


def progress(result: Result) -> str:
    trials = "; ".join(f"{t.requests_per_second:,.0f} with {t.setting}" for t in result.trials)
    return f"  {result.peak:,.1f} requests/s (trials: {trials})"


def write(run: report.Run, output: Path) -> None:
    (output / "results.json").write_text(json.dumps(dataclasses.asdict(run), indent=1) + "\n")
    (output / "results.md").write_text(report.format_report(run))
    for workload, results in run.results.items():
        image = plot.draw(workload, list(results.values()), run.method.p99_limit_ms)
        (output / report.plot_name(workload)).write_text(image)


def run_all(arguments: argparse.Namespace, subject: Subject) -> report.Run:
    cpu = subject.on_cpu
    method = Method(
        effort=EFFORTS[arguments.effort],
        in_flight=arguments.in_flight or (128 if cpu else 1024),
        p99_limit_ms=arguments.p99_limit or (300 if cpu else 20),
        checked=40 if cpu else 1000,
        tolerance=TOLERANCES[subject.dtype],
    )
    model = "all-MiniLM-L6-v2" if cpu else "BERT-base"
    run = report.Run(
        command=shlex.join(["./run", "bench", *sys.argv[1:]]),
        model=f"{model}{'' if subject.trained else ' with random weights'} in {subject.dtype}",
        hardware=machine.describe(subject.device),
        on_cpu=cpu,
        method=method,
    )
    contenders = prepare(
        arguments.contenders or list(CONTENDERS if cpu else ours.POLICIES), subject, run
    )
    for workload in dict.fromkeys(arguments.workloads):
        for name, contender in contenders.items():
            if name not in PEERS or workload in arguments.peer_workloads:
                say(f"{workload}: {contender.title}")
                compare(name, contender, workload, subject, run)
                write(run, arguments.output)
    return run


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    add = parser.add_argument
    mixes = list(workloads.QUANTILES)
    add("--contenders", nargs="+", choices=CONTENDERS, help="default: all; on a GPU, no peers")
    add("--workloads", nargs="+", choices=mixes, default=mixes, help="default: all")
    add(
        "--peer-workloads",
        nargs="+",
        choices=mixes,
        help="those that peers run too (default: the first)",
    )
    add("--effort", choices=EFFORTS, default="standard", help="how long each measurement takes")
    add("--device", choices=("cpu", "cuda"), default="cpu", help="cuda runs BERT-base in float16")
    add("--in-flight", type=int, metavar="N", help="for the peak (default: 128; on a GPU, 1024)")
    add("--p99-limit", type=float, metavar="MS", help="for goodput (default: 300; on a GPU, 20)")
    add("--models", type=Path, metavar="DIR", help="keep the model and its exports here for reuse")
    add("--output", type=Path, metavar="DIR", default=CACHE / "bench", help="default: .cache/bench")
    arguments = parser.parse_args()
    arguments.peer_workloads = arguments.peer_workloads or arguments.workloads[:1]
    if arguments.in_flight is not None and not 2 <= arguments.in_flight <= 4096:
        parser.error(f"--in-flight must be from 2 to 4096, got {arguments.in_flight}")
    if arguments.p99_limit is not None and not 0 < arguments.p99_limit <= 1e6:
        parser.error(f"--p99-limit must be above 0 and at most 1e6, got {arguments.p99_limit}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    # Unwinding on SIGTERM too stops the servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        Target(arguments.device).require_device()
        program("lengthwise-client")
        arguments.output.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="lengthwise-bench-") as scratch:
            home = (arguments.models or Path(scratch)).resolve()
            run = run_all(arguments, Subject(arguments.device, home))
    except (OSError, ExportError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(f"interrupted; what was measured is in {arguments.output}")
    write(run, arguments.output)
    print(report.format_report(run))
    say(f"The table, the plots and every trial are in {arguments.output}")
    if run.failures or not run.results:
        sys.exit("error: not every measurement succeeded; see above")


if __name__ == "__main__":
    main()
