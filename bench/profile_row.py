"""Lengthwise alone on one row of wide.py: its rate with each batching, and where the time goes.

It needs no peer, and checks no answer. The profile is of the fastest batching, and needs `perf`.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import architectures
from comparison import machine
from comparison.rounds import format_median, take_turns
from comparison.wide import forms, items
from harness.paths import CACHE
from peers.tensor_worker import Worker

_SYMBOLS = 25
_NAMESPACES = re.compile(r"lengthwise::(kernels::)?|\(anonymous namespace\)::")


def turns(architecture: architectures.Architecture, folder: Path) -> dict[str, Callable[[], float]]:
    """For each batching, a call that does a turn and returns its items a second."""
    turn = items.turn(architecture)
    worker = Worker("lengthwise", items.values(architecture, turn), static=False)

    def rate(batches: list[list[int]]) -> float:
        return len(turn) / worker.run(str(folder), batches)

    return {
        batching.title: partial(rate, items.indices(batching, turn))
        for batching in items.our_batchings(architecture, folder)
    }


def profile(call: Callable[[], object], seconds: float, data: Path) -> str:
    """The costliest symbols. Only this loop is recorded, and not the imports or the export."""
    data.parent.mkdir(parents=True, exist_ok=True)
    record = ["perf", "record", "--quiet", "-o", str(data), "-p", str(os.getpid())]
    with subprocess.Popen([*record, "--", "sleep", str(seconds)]) as recorder:
        while recorder.poll() is None:
            call()
    report = ["perf", "report", "--stdio", "--quiet", "-i", str(data), "--sort", "dso,symbol"]
    lines = _NAMESPACES.sub("", subprocess.check_output(report, text=True)).splitlines()
    return "\n".join(line[:160].rstrip() for line in lines[:_SYMBOLS])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("name", choices=[*architectures.ARCHITECTURES, *architectures.UNTUNED], metavar="NAME")
    add("--rounds", type=int, default=5)
    add("--perf", type=float, metavar="SECONDS", help="also profile it for this long")
    add("--models", type=Path, metavar="DIR", help="keep exports here, whatever the exporter does")
    options = parser.parse_args()
    if options.perf and not shutil.which("perf"):
        sys.exit("error: --perf needs the program perf")
    architecture = architectures.build(options.name)
    folder = forms.export(options.name, architecture, options.models)
    print(folder)
    with machine.one_core():
        calls = turns(architecture, folder)
        rates = take_turns(calls, options.rounds)
        for title, figures in rates.items():
            print(f"{format_median(figures)} items/s with {title}")
        if options.perf:
            data = CACHE / "bench" / f"{options.name}.perf"
            fastest = max(rates, key=lambda title: median(rates[title]))
            print(profile(calls[fastest], options.perf, data), f"The rest is in {data}", sep="\n")


if __name__ == "__main__":
    main()
