"""Exports, serves and checks published models. Exits 0 only if every check passes."""

import argparse
import subprocess
import sys
from collections.abc import Sequence

import transformers

from harness.table import format_table
from zoo.items import require_synthesiser
from zoo.masking_cost import BATCHES, measure_cost
from zoo.models import Model, chosen
from zoo.trial import measure_accuracy, measure_throughput

_MOST_MASKING_COST = 0.15
_HEADINGS = {
    "accuracy": ["Model", "Inputs", "Padding", "Error", "Error of plain padding", "Passed"],
    "throughput": ["Model", "One by one", "Together", "Gain"],
    "masking": ["Model", "Unmasked ms", "Masked ms", "Cost", "Passed"],
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run zoo", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help="part of a name (default: all)")
    parser.add_argument("--reuse", action="store_true", help="keep folders that were exported")
    parser.add_argument("--only", choices=_HEADINGS, help="print just this table")
    arguments = parser.parse_args()
    models = chosen(arguments.models)
    if any(model.task.startswith("speech") for model in models):
        require_synthesiser()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    makers = {"accuracy": _accuracy_row, "throughput": _throughput_row, "masking": _masking_row}
    tables: dict[str, list[Sequence[str]]] = {t: [] for t in makers if arguments.only in (None, t)}
    for model in models:
        print(f"==> {model.source}", file=sys.stderr)
        try:
            model.export(reuse=arguments.reuse)
        except subprocess.CalledProcessError as error:
            return error.returncode
        for table, rows in tables.items():
            if cells := makers[table](model):
                rows.append([model.name, *cells])
                print(f"{table}: {' | '.join(cells)}", file=sys.stderr)
    for table, rows in tables.items():
        if rows:
            print(f"\n{format_table([_HEADINGS[table], *rows])}")
    return int(any(row[-1] == "NO" for rows in tables.values() for row in rows))


def _verdict(passed: bool) -> str:
    return "yes" if passed else "NO"


def _accuracy_row(model: Model) -> list[str]:
    found = measure_accuracy(model)
    errors = [f"{found.error:.1e}", "" if found.plain_error is None else f"{found.plain_error:.1e}"]
    if found.library_error is not None:
        errors[0] += f" from float64 (the library: {found.library_error:.1e})"
    if found.changed_transcripts is not None:
        pairs = zip(errors, found.changed_transcripts, strict=True)
        errors = [f"{error}; {count} transcripts change" for error, count in pairs]
    padding = "packed" if found.padding_share is None else f"{found.padding_share:.0%}"
    return [str(model.count), padding, *errors, _verdict(found.passed)]


def _throughput_row(model: Model) -> list[str]:
    rates = measure_throughput(model)
    cells = [f"{rate:.3g}" for rate in (rates.one_by_one, rates.together)]
    return [*cells, f"{rates.together / rates.one_by_one:.2f}x"]


def _masking_row(model: Model) -> list[str]:
    if model.task not in BATCHES:
        return []
    cost = measure_cost(model)
    share = cost.masked / cost.plain - 1
    times = [f"{1000 * seconds:,.0f}" for seconds in (cost.plain, cost.masked)]
    return [*times, f"{share:+.1%}", _verdict(share <= _MOST_MASKING_COST)]


if __name__ == "__main__":
    sys.exit(main())
