"""Soaks, overloads and shares the real server. Fails unless all conditions hold."""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from harness.table import format_table
from soaking.backlog import drain, run_long_file
from soaking.bulk import mix_bulk_and_short
from soaking.findings import Finding
from soaking.memory import crowd
from soaking.mixed import soak
from soaking.overload import overload
from soaking.sharing import share
from soaking.text import soak_text

_EXPERIMENTS: dict[str, Callable[[Path, argparse.Namespace], list[Finding]]] = {
    "mixed": lambda scratch, arguments: soak(scratch, arguments.requests),
    "text": lambda scratch, arguments: soak_text(scratch, arguments.texts),
    "overload": lambda scratch, arguments: overload(scratch, arguments.seconds),
    "sharing": lambda scratch, arguments: share(scratch, arguments.seconds),
    "bulk": lambda scratch, arguments: mix_bulk_and_short(scratch, arguments.seconds),
    "memory": lambda scratch, arguments: crowd(scratch, arguments.burst),
    "backlog": lambda scratch, _: drain(scratch),
    "file": lambda scratch, arguments: run_long_file(scratch, arguments.lines),
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run soak", description=__doc__)
    parser.add_argument("--only", choices=_EXPERIMENTS, help="run one experiment")
    parser.add_argument("--requests", type=int, default=1_000_000, help="how many to mix")
    parser.add_argument("--texts", type=int, default=50_000, help="requests of text, and HTTP")
    parser.add_argument("--seconds", type=float, default=5, help="the length of each burst")
    parser.add_argument(
        "--burst",
        type=int,
        default=300,
        help="requests of 8 MiB sent at once; four times as many follow, and the sender holds all",
    )
    parser.add_argument("--lines", type=int, default=5_000_000, help="for lengthwise run")
    arguments = parser.parse_args()

    findings: list[Finding] = []
    for name in [arguments.only] if arguments.only else _EXPERIMENTS:
        with tempfile.TemporaryDirectory() as scratch:
            findings += _EXPERIMENTS[name](Path(scratch), arguments)
    rows = [[f.condition, f.measured, "yes" if f.holds else "NO"] for f in findings]
    print(format_table([["Condition", "Measured", "Holds"], *rows]))
    return 0 if all(finding.holds for finding in findings) else 1


if __name__ == "__main__":
    sys.exit(main())
