"""Measures Lengthwise and its peers on the same requests: on one core, and as servers."""

import argparse
import shlex
import signal
import subprocess
import sys
from collections.abc import Mapping
from functools import partial

from comparison import arguments as command_line
from comparison import machine, report, workloads
from comparison.contender import Contender
from comparison.effort import EFFORTS
from comparison.models import GPU_SIZES
from comparison.per_core import part as per_core
from comparison.progress import say
from comparison.served import method
from comparison.served import part as served
from comparison.served.traffic import Traffic
from comparison.subject import Subject, find_subject
from harness.paths import program
from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.target import TOLERANCES, Target


def compare_servers(
    contenders: Mapping[str, Contender],
    subject: Subject,
    arguments: argparse.Namespace,
    run: report.Run,
) -> None:
    effort = EFFORTS[arguments.effort]
    sizes = effort.scale(subject.model.sizes if subject.on_cpu else GPU_SIZES)
    plan = method.Method(run.p99_limit_ms, TOLERANCES[subject.dtype], effort.trial_passes)
    for workload in dict.fromkeys(arguments.workloads):
        say(f"Serving `{workload}`")
        with_peers = workload in arguments.peer_workloads
        entered = {n: c for n, c in contenders.items() if with_peers or n not in served.PEERS}
        requests = partial(workloads.requests, workload, words=subject.words)
        traffic = Traffic(requests, subject.expected, sizes, run.in_flight)
        if results := method.measure(entered, traffic, plan, run.remarks):
            run.served[workload] = results
            run.remarks.notes += served.tokenizing_notes(entered, results, subject, traffic)
        report.write(run, arguments.output)


def run_all(arguments: argparse.Namespace) -> report.Run:
    subject = find_subject(arguments.model, arguments.device, arguments.models)
    run = report.Run(
        command=shlex.join(["./run", "bench", *sys.argv[1:]]),
        model=f"{subject.model.title}{'' if subject.trained else ' with random weights'}",
        hardware=machine.describe(subject.device),
        dtype=subject.dtype,
        on_cpu=subject.on_cpu,
        in_flight=arguments.in_flight,
        p99_limit_ms=arguments.p99_limit,
    )
    # All exports and installs come first, so that none runs beside a measurement.
    runtimes = per_core.prepare(arguments.runtimes, arguments.precisions, subject, run.remarks)
    servers = served.prepare(arguments.contenders, subject, run.remarks)
    if arguments.prepare:
        return run
    arguments.output.mkdir(parents=True, exist_ok=True)
    if runtimes:
        run.per_core = per_core.compare(runtimes, subject, EFFORTS[arguments.effort], run.remarks)
    report.write(run, arguments.output)
    if servers:
        compare_servers(servers, subject, arguments, run)
    say(f"The tables, the plots and every turn are in {arguments.output}")
    return run


def main() -> None:
    arguments = command_line.parse(sys.argv[1:], __doc__)
    # Unwinding on SIGTERM too stops the servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        Target(arguments.device).require_device()
        if arguments.runtimes and not arguments.prepare:
            program("arithmetic_rate")
        if arguments.contenders and not arguments.prepare:
            program("lengthwise-client")
        run = run_all(arguments)
    except (OSError, ExportError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(f"interrupted; the parts that were finished are in {arguments.output}")
    print(report.format_report(run))
    if run.remarks.failures or not (arguments.prepare or run.per_core or run.served):
        sys.exit("error: not everything succeeded; see above")


if __name__ == "__main__":
    main()
