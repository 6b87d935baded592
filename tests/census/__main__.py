"""Exports, serves and checks tiny, unchanged architectures. Exits 0 if all are served rightly."""

import argparse
import contextlib
import logging
import multiprocessing
import os
import sys
import warnings
from collections import Counter
from functools import cache
from multiprocessing.connection import Connection, wait
from typing import TYPE_CHECKING, Any

import torch

from census.libraries import make_importable
from census.subject import Catalogue, at_trained_scale
from harness.table import format_table

if TYPE_CHECKING:
    from census.trial import Outcome

# A library, and the name of one of its architectures.
Entry = tuple[str, str]

# Those that batch only equal lengths, or not at all.
_MOST_LIMITED = 4
# Fewer mean that more are packed.
_MOST_PADDED = 38
_COLUMNS = ("packed", "padded", "equal lengths", "alone", "refused")


@cache
def _catalogues() -> dict[str, Catalogue]:
    make_importable()
    # All that a trial needs is imported now, so that no fork can copy a lock on an import.
    from census import from_others, from_torch, from_transformers, trial  # noqa: F401

    return {
        "transformers": from_transformers.CATALOGUE,
        "timm": from_others.TIMM,
        "torchvision": from_others.TORCHVISION,
        "torchaudio": from_others.TORCHAUDIO,
        "torch.nn": from_torch.CATALOGUE,
    }


def _try(entry: Entry) -> "Outcome":
    from census.trial import try_subject

    torch.manual_seed(0)
    subject = _catalogues()[entry[0]][entry[1]]()
    at_trained_scale(subject.module)
    outcome = try_subject(subject)
    verdict = "WRONG" if outcome.is_wrong else f"{outcome.error:.0e}"
    print(
        f"{entry[1]}: {outcome.batches}, {verdict}. {outcome.remark}", file=sys.stderr, flush=True
    )
    return outcome


def _try_each(entries: list[Entry]) -> "dict[Entry, Outcome]":
    """In a process for each, so that none can leave a trace in another, or end it by crashing."""
    from census.trial import Outcome

    def report(entry: Entry, pipe: Connection) -> None:
        pipe.send(_try(entry))

    outcomes = {entry: Outcome("refused", is_wrong=True) for entry in entries}
    waiting, running = entries[::-1], dict[Any, Entry]()
    while waiting or running:
        if waiting and len(running) < len(os.sched_getaffinity(0)):
            ours, theirs = multiprocessing.Pipe()
            running[ours] = waiting.pop()
            with theirs:
                multiprocessing.get_context("fork").Process(
                    None, report, args=(running[ours], theirs)
                ).start()
            continue
        pipe: Any = wait(running)[0]
        entry = running.pop(pipe)
        with pipe, contextlib.suppress(EOFError):
            outcomes[entry] = pipe.recv()
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run census", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="part of a name or a library's")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    entries = [
        (library, name)
        for library, catalogue in _catalogues().items()
        for name in catalogue
        if not arguments.names or any(word in f"{library} {name}" for word in arguments.names)
    ]
    if not entries:
        parser.error("no architecture has such a name")
    outcomes = _try_each(entries)
    return _report(outcomes)


def _report(outcomes: "dict[Entry, Outcome]") -> int:
    rows = [["Library", *map(str.capitalize, _COLUMNS), "Wrong"]]
    for library in (*dict.fromkeys(library for library, _ in outcomes), "All"):
        own = [outcome for (at, _), outcome in outcomes.items() if library in (at, "All")]
        counts, wrong = Counter(x.batches for x in own), sum(x.is_wrong for x in own)
        rows.append([library, *(str(counts[column]) for column in _COLUMNS), str(wrong)])
    free, served = sum(x.is_free for x in outcomes.values()), len(outcomes) - counts["refused"]
    print(format_table(rows))
    print(f"\nOf {len(outcomes)}, {free} batch freely and {served} are served.")
    batches_worse = served - free > _MOST_LIMITED or counts["padded"] > _MOST_PADDED
    return int(wrong > 0 or served < len(outcomes) or batches_worse)


if __name__ == "__main__":
    sys.exit(main())
