"""Times today's graph beside the package that the latest release compiles.

    ./run exec python bench/against_release.py [NAME...] [--dtype int8]

Both run in this process on one thread, in turns, on the same batches: a lone row of 8 tokens, and
full batches of rows whose lengths are log-normal. The release's exporter needs g++, and takes about
half a minute for each model. Its folders are kept in .cache/.
"""

import argparse
import contextlib
import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

import architectures
from harness.paths import CACHE
from harness.release import RELEASES, unpack_release
from harness.stored import StoredModule
from harness.table import format_table
from lengthwise.exporter.target import TOLERANCES

_HOME = CACHE / "releases" / RELEASES[-1]
_FULL_CELLS, _FULL_BATCHES = 512, 6
_FULL_PHOTOS_OR_CLIPS = (40, 44, 50, 56)
_LONE_CELLS = 8
_MEDIAN_LENGTH, _LOG_SPREAD = 48, 0.9
_ROUNDS, _ROUND_SECONDS = 21, 0.04

Items = list[dict[str, torch.Tensor]]


def released_folder(name: str, dtype: str) -> Path:
    folder = _HOME / "models" / f"{name}-{dtype}"
    if not folder.exists():
        paths = [str(unpack_release(_HOME, "python") / "python"), os.environ["PYTHONPATH"]]
        script = f"import architectures; architectures.export({name!r}, {dtype!r}, {str(folder)!r})"
        subprocess.run(
            [sys.executable, "-c", script],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
            stderr=subprocess.DEVNULL,
            check=True,
        )
    return folder


def full_batches(architecture: architectures.Architecture, *, is_packed: bool) -> list[Items]:
    """Padded rows are sorted first, as the server's Grouper would have them."""
    if not architecture.is_text:
        return [list(map(architecture.item, _FULL_PHOTOS_OR_CLIPS))]
    drawn = _MEDIAN_LENGTH * torch.randn(_FULL_BATCHES * 7).mul(_LOG_SPREAD).exp()
    lengths = drawn.clamp(4, _FULL_CELLS).int().tolist()
    batches: list[list[int]] = [[]]
    for length in lengths if is_packed else sorted(lengths):
        cells = sum(batches[-1]) + length if is_packed else (len(batches[-1]) + 1) * length
        batches += [[]] * (cells > _FULL_CELLS)
        batches[-1].append(length)
    return [list(map(architecture.item, batch)) for batch in batches]


def compare(old: StoredModule, new: StoredModule, batches: Sequence[Items]) -> list[str]:
    """The medians in milliseconds, and the median of the rounds' ratios."""
    runs = [[side.prepare(items) for items in side.allowed(batches)] for side in (old, new)]

    def seconds(calls: Sequence[Callable[[], Any]], repeats: int) -> float:
        calls[-1]()
        start = time.perf_counter()
        for _ in range(repeats):
            for call in calls:
                call()
        return (time.perf_counter() - start) / repeats

    repeats = max(1, round(_ROUND_SECONDS / max(seconds(calls, 1) for calls in runs)))
    rounds = [[seconds(calls, repeats) for calls in runs] for _ in range(_ROUNDS)]
    medians = [f"{1e3 * statistics.median(times):.3g}" for times in zip(*rounds, strict=True)]
    return [*medians, f"{statistics.median(after / before for before, after in rounds):.2f}"]


def measure(name: str, dtype: str) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stderr(io.StringIO()):
        old = StoredModule(released_folder(name, dtype))
        architecture = architectures.export(name, dtype, scratch)
        new = StoredModule(Path(scratch))
    lone = [[architecture.item(_LONE_CELLS)]]
    full = full_batches(architecture, is_packed=new.annotation.layout == "packed")
    return [name, dtype, *compare(old, new, lone), *compare(old, new, full)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", choices=architectures.ARCHITECTURES, metavar="NAME")
    parser.add_argument("--dtype", choices=TOLERANCES, help="(default: float32 and int8)")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    rows = [
        ["Model", "Type", "Lone: package, ms", "Graph", "Ratio", "Full: package", "Graph", "Ratio"]
    ]
    for dtype in [arguments.dtype] if arguments.dtype else ["float32", "int8"]:
        for name in arguments.names or architectures.ARCHITECTURES:
            rows.append(measure(name, dtype))
            print(*rows[-1], file=sys.stderr)
    print(format_table(rows))


if __name__ == "__main__":
    main()
