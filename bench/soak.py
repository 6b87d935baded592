"""Soaks, overloads and shares the real server. Fails unless all conditions hold."""

import argparse
import sys
import tempfile
from pathlib import Path

from harness.table import format_table
from soaking.findings import Finding
from soaking.mixed import soak
from soaking.overload import overload
from soaking.sharing import share


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run soak", description=__doc__)
    parser.add_argument(
        "--only", choices=["mixed", "overload", "sharing"], help="run one experiment"
    )
    parser.add_argument("--requests", type=int, default=1_000_000, help="how many to mix")
    parser.add_argument("--seconds", type=float, default=5, help="the length of each burst")
    arguments = parser.parse_args()

    findings: list[Finding] = []
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.only in (None, "mixed"):
            findings += soak(Path(scratch), arguments.requests)
        if arguments.only in (None, "overload"):
            findings += overload(Path(scratch), arguments.seconds)
        if arguments.only in (None, "sharing"):
            findings += share(Path(scratch), arguments.seconds)
    rows = [[f.condition, f.measured, "yes" if f.holds else "NO"] for f in findings]
    print(format_table([["Condition", "Measured", "Holds"], *rows]))
    return 0 if all(finding.holds for finding in findings) else 1


if __name__ == "__main__":
    sys.exit(main())
