"""A model in process, beside `lengthwise run`, sentence-transformers and eager PyTorch."""

import argparse
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from sentence_transformers import SentenceTransformer
from torch import Tensor
from torch.nn.utils.rnn import pack_sequence, pad_packed_sequence, pad_sequence

import lengthwise
from fairness import QUERY, documents
from harness.minilm import export_minilm
from harness.paths import program
from harness.server import Server
from harness.table import format_table
from soaking.models import First, write_model

# Each does the work once, and may return the seconds that count.
Contenders = Mapping[str, Callable[[], object]]

_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stderr=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
_IMAP = """
import lengthwise, sys
count = int(sys.argv[2])
replies = lengthwise.load(sys.argv[1]).imap([number, 0] for number in range(count))
assert sum(reply["y"] == number for number, reply in enumerate(replies)) == count
"""


class Tagger(torch.nn.Module):
    """As in examples/bilstm.py."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = torch.nn.LSTM(6, 16, bidirectional=True, batch_first=True)

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        steps, (last, _) = self.lstm(frames)
        return steps, last


class PairScorer(torch.nn.Module):
    """As in examples/protein_ligand.py."""

    def forward(self, protein: dict[str, Tensor], ligand: dict[str, Tensor]) -> Tensor:
        offsets = ligand["position"][:, None] - protein["position"][:, :, None]
        local: Tensor = offsets @ protein["rotation"]
        return protein["features"] @ ligand["features"].mT - local[..., 0].abs()


def compare(title: str, count: int, contenders: Contenders, rounds: int) -> None:
    """They take turns, in an order that reverses. Ratios are to the first, within each round."""
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for turn in range(rounds + 1):
        for name in list(contenders)[:: -1 if turn % 2 else 1]:
            time.sleep(0.25)  # The last one's OpenMP threads spin for 200 ms.
            began = time.perf_counter()
            seconds = contenders[name]()
            seconds = seconds if isinstance(seconds, float) else time.perf_counter() - began
            rates[name] += [count / seconds] if turn else []
    first = next(iter(rates.values()))
    rows = [[title, "Items/s", "The first over it"]]
    for name, own in rates.items():
        lead = statistics.median(ours / theirs for ours, theirs in zip(first, own, strict=True))
        rows.append([name, f"{statistics.median(own):,.0f}", f"{lead:.2f}"])
    print(format_table(rows), end="\n\n", flush=True)


def embedding(rounds: int, title: str, texts: list[str]) -> None:
    export, count = export_minilm(), len(texts)
    ours, library = lengthwise.load(export.folder), SentenceTransformer(export.source)
    with tempfile.NamedTemporaryFile("w") as file:
        file.writelines(json.dumps(text) + "\n" for text in texts)
        file.flush()

        def run() -> float:
            """By its own count, which leaves the load out."""
            command = [str(program("lengthwise")), "run", str(export.folder), file.name]
            log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
            return count / float(re.findall(r"lines, (\d+)/s", log)[-1])

        contenders: dict[str, Callable[[], object]] = {
            "encode": lambda: ours.encode(texts),
            "map": lambda: ours.map(texts),
            "lengthwise run": run,
        }
        for size in (8, 32, 128):
            name = f"sentence-transformers, batches of {size}"
            contenders[name] = lambda size=size: library.encode(texts, batch_size=size)  # type: ignore[misc]
        compare(f"MiniLM on {title}", count, contenders, rounds)


def lone_call(calls: int) -> None:
    """The model's own time is what a server measures round it."""
    folder = export_minilm().folder
    ours, added = lengthwise.load(folder), []
    with Server(folder) as server, lengthwise.Client(server.address) as client:
        for _ in range(10):
            before = server.metrics()
            for _ in range(calls):
                client.infer(QUERY)
            after = server.metrics()
            name = "lengthwise_compute_seconds_sum"
            inside = (after.sum(name) - before.sum(name)) / calls
            began = time.perf_counter()
            for _ in range(calls):
                ours.encode(QUERY)
            added.append(((time.perf_counter() - began) / calls - inside, inside))
    more, inside = (1e3 * statistics.median(each) for each in zip(*added, strict=True))
    print(f"A lone encode adds {more:.3f} ms to the model's {inside:.3f} ms.\n", flush=True)


def in_sorted_batches(
    items: Sequence[Any],
    size: int,
    key: Callable[[Any], int],
    run: Callable[[list[Any]], list[Any]],
) -> list[Any]:
    order = sorted(range(len(items)), key=lambda index: key(items[index]))
    results: list[Any] = [None] * len(items)
    for first in range(0, len(order), size):
        indices = order[first : first + size]
        for index, result in zip(indices, run([items[i] for i in indices]), strict=True):
            results[index] = result
    return results


def tagging(rounds: int, count: int) -> None:
    module, draw = Tagger().eval(), random.Random(0)
    items = [torch.randn(draw.randint(1, 400), 6) for _ in range(count)]

    def padded(batch: list[Tensor]) -> list[Any]:
        steps, last = module(pad_sequence(batch, batch_first=True))
        return [(steps[row, : len(x)], last[:, row]) for row, x in enumerate(batch)]

    def packed(batch: list[Tensor]) -> list[Any]:
        steps, (last, _) = module.lstm(pack_sequence(batch, enforce_sorted=False))
        steps = pad_packed_sequence(steps, batch_first=True)[0]
        return [(steps[row, : len(x)], last[:, row]) for row, x in enumerate(batch)]

    contenders = {
        "lengthwise.map": lambda: lengthwise.map(module, items),
        "Eager, one by one": lambda: [module(x[None]) for x in items],
        "Eager, sorted and padded, which is wrong": lambda: in_sorted_batches(
            items, 64, len, padded
        ),
        "Eager, sorted and packed": lambda: in_sorted_batches(items, 64, len, packed),
    }
    compare("BiLSTM", count, contenders, rounds)


def scoring(rounds: int, count: int) -> None:
    module, draw = PairScorer(), random.Random(0)
    shapes: dict[str, dict[str, tuple[int, ...]]] = {
        "protein": {"features": (8,), "rotation": (3, 3), "position": (3,)},
        "ligand": {"features": (8,), "position": (3,)},
    }
    items = [
        {
            part: {name: torch.randn(size, *shape) for name, shape in shapes[part].items()}
            for part, size in (("protein", draw.randint(20, 300)), ("ligand", draw.randint(3, 60)))
        }
        for _ in range(count)
    ]

    def size(item: Any, part: str = "protein") -> int:
        return len(item[part]["position"])

    def padded(batch: list[Any]) -> list[Any]:
        scores = module(
            **{
                part: {
                    n: pad_sequence([x[part][n] for x in batch], batch_first=True) for n in names
                }
                for part, names in shapes.items()
            }
        )
        return [scores[row, : size(x), : size(x, "ligand")] for row, x in enumerate(batch)]

    def alone(item: Any) -> Any:
        return module(**{part: {n: x[None] for n, x in item[part].items()} for part in item})[0]

    contenders = {
        "lengthwise.map": lambda: lengthwise.map(module, items),
        "Eager, one by one": lambda: list(map(alone, items)),
        "Eager, sorted and padded": lambda: in_sorted_batches(items, 32, size, padded),
    }
    compare("Protein and ligand", count, contenders, rounds)


def peak_mib(*command: object) -> str:
    """Of the largest process among the command's."""
    # A small process starts it, since a child's peak begins at its parent's size.
    measure = [sys.executable, "-S", "-c", _MEASURE, *map(str, command)]
    return f"{int(subprocess.check_output(measure)) / 1024:.0f}"


def memory(counts: Sequence[int]) -> None:
    """With a model that costs nothing."""
    rows = [["Peak MiB", "imap", "run, JSON Lines", "run, CSV into Parquet"]]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        folder = write_model(scratch / "first", First(), output="b")
        for count in counts:
            lines, table = scratch / "in.jsonl", scratch / "in.csv"
            with lines.open("w") as first, table.open("w") as second:
                second.write("id,x\n")
                for number in range(count):
                    first.write(f'{{"id": {number}, "x": [{number}, 0]}}\n')
                    second.write(f'{number},"[{number}, 0]"\n')
            run = (program("lengthwise"), "run", folder)
            rows.append(
                [
                    f"{count:,} rows",
                    peak_mib(sys.executable, "-c", _IMAP, folder, count),
                    peak_mib(*run, lines, "--output", scratch / f"{count}.jsonl"),
                    peak_mib(*run, table, "--output", scratch / f"{count}.parquet"),
                ]
            )
    print(format_table(rows), end="\n\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ("embedding", "lone", "bilstm", "protein", "memory")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts[:-1])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--items", type=int, default=2000)
    options = parser.parse_args()
    if "embedding" in options.parts:
        embedding(options.rounds, "paragraphs", documents(options.items // 4))
        embedding(options.rounds, "sentences", documents(options.items, words=(3, 20)))
    if "lone" in options.parts:
        lone_call(options.items // 10)
    torch.manual_seed(0)
    with torch.no_grad():
        if "bilstm" in options.parts:
            tagging(options.rounds, options.items)
        if "protein" in options.parts:
            scoring(options.rounds, options.items)
    if "memory" in options.parts:
        memory((10_000, 10_000_000))


if __name__ == "__main__":
    main()
