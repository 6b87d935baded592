"""Lengthwise beside ONNX Runtime and OpenVINO on many architectures, in float32 on one core.

The peers' conversions and our exports are made on first use, and kept in .cache/.
"""

import argparse
import dataclasses
import json
import sys
from pathlib import Path

import architectures
from comparison import machine
from comparison.contender import UnavailableError
from comparison.progress import say
from comparison.wide import forms, method, report, row
from harness.paths import CACHE
from lengthwise.exporter.errors import ExportError


def parse() -> argparse.Namespace:
    known = [*architectures.ARCHITECTURES, *architectures.UNTUNED]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", choices=known, metavar="NAME", help=f"of {', '.join(known)}")
    add("--all", action="store_true", help="also those that nothing is tuned to")
    add("--effort", choices=method.EFFORTS, default="standard", help="how long each one takes")
    add("--prepare", action="store_true", help="export and convert, but measure nothing")
    add("--models", type=Path, metavar="DIR", help="keep exports here, whatever the exporter does")
    add("--output", type=Path, metavar="DIR", default=CACHE / "bench", help="default: .cache/bench")
    arguments = parser.parse_args()
    arguments.names = arguments.names or (known if arguments.all else architectures.ARCHITECTURES)
    return arguments


def write(rows: list[report.Row], output: Path) -> None:
    """After each row, so that a run that is stopped keeps what it measured."""
    output.mkdir(parents=True, exist_ok=True)
    (output / "wide.md").write_text(report.format_report(rows, machine.describe("cpu")))
    (output / "wide.svg").write_text(report.draw(rows))
    (output / "wide.json").write_text(json.dumps(list(map(dataclasses.asdict, rows)), indent=1))


def main() -> None:
    arguments, rows, failed = parse(), [], []
    for name in dict.fromkeys(arguments.names):
        try:
            architecture = architectures.build(name)
            entries = forms.entries(name, architecture, arguments.models)
            if not arguments.prepare:
                results = row.measure(architecture, entries, method.EFFORTS[arguments.effort])
                rows.append(report.Row(name, name in architectures.ARCHITECTURES, results))
                say(f"{name}: {rows[-1].lead:.2f} times {rows[-1].rival}")
                write(rows, arguments.output)
        except (UnavailableError, ExportError) as error:
            say(f"{name}: {error}")
            failed.append(name)
    if rows:
        print((arguments.output / "wide.md").read_text())
        say(f"The table, the plot and every turn are in {arguments.output}")
    if failed:
        sys.exit(f"error: the table lacks {', '.join(failed)}; see above")


if __name__ == "__main__":
    main()
