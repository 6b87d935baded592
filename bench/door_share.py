"""How much of the bare runtime's rate is left through each door, with the model on one core.

Callers send text with the lengths of `text`, and the bare runtime gets its ids, already in batches.
Times are the processor's, for every thread of the server or, through Python, of this process.
"""

import argparse
import contextlib
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer

import doors
import lengthwise
from comparison import machine, subject, workloads
from comparison.contender import UnavailableError
from comparison.per_core.batching import Packed
from comparison.progress import say
from comparison.rounds import race, ratios, take_turns
from fairness import QUERY
from harness.server import Server
from harness.stored import StoredModule
from harness.table import format_table
from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.samples.check import relative_error
from lengthwise.exporter.target import TOLERANCES

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
MODELS = ("float32", "float16", "int8", "reranker")
BARE = "Bare, items/s"

_TEXTS, _CALLERS = 96, 32
_REQUEST_SIZES = (1, 32)


@dataclass(frozen=True)
class Way:
    """`run` does a turn and returns its replies, and `read` makes one of them into rows."""

    run: Callable[[], list[Any]]
    read: Callable[[Any], Any]
    process: int = 0

    def seconds(self) -> float:
        """Callers leave the model's core to the server."""
        with contextlib.nullcontext() if self.process else machine.one_core():
            return machine.processor_seconds(self.run, self.process)

    def answers(self) -> torch.Tensor:
        return torch.from_numpy(np.concatenate([np.ravel(self.read(x)) for x in self.run()]))


def bare(folder: Path, items: Sequence[Any]) -> Way:
    """In whichever of the server's two sizes of batch is faster."""
    tokenizer, module = Tokenizer.from_file(str(folder / "tokenizer.json")), StoredModule(folder)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    encoded = tokenizer.encode_batch(list(items))

    def way(tokens: int) -> Way:
        calls = [
            module.prepare([{"input_ids": x.ids, "token_type_ids": x.type_ids} for x in batch])
            for batch in Packed(tokens)(encoded)
        ]
        return Way(lambda: [call() for call in calls], lambda outputs: outputs[0].numpy())

    rates = race([way(256), way(512)], lambda way: 1 / way.seconds(), passes=3)
    return max(rates, key=rates.__getitem__)


def _scores(reply: bytes) -> list[float]:
    return [row["score"] for row in sorted(json.loads(reply), key=lambda row: row["index"])]


def call_all(
    pool: ThreadPoolExecutor, senders: Sequence[doors.Send], items: Sequence[Any], size: int
) -> list[Any]:
    """Each caller has a sender, and a run of requests that it sends one after another."""
    requests = [list(items[first : first + size]) for first in range(0, len(items), size)]
    each = -(-len(requests) // len(senders))
    runs = [requests[first : first + each] for first in range(0, len(requests), each)]
    replies = pool.map(lambda send, run: list(map(send, run)), senders, runs)
    return [reply for run in replies for reply in run]


@contextlib.contextmanager
def ways(folder: Path, texts: list[str], *, reranks: bool) -> Iterator[dict[str, Way]]:
    items: list[Any] = [(QUERY, text) for text in texts] if reranks else texts
    over_http = doors.over_http("/embed", "inputs")
    if reranks:
        over_http = doors.over_http("/rerank", "texts", query=QUERY, raw_scores=True)
    with contextlib.ExitStack() as stack:
        with machine.one_core():
            server = stack.enter_context(Server(folder, "--threads", "1"))
            local = stack.enter_context(lengthwise.load(folder, threads=1))
        pool, found = stack.enter_context(ThreadPoolExecutor(_CALLERS)), {BARE: bare(folder, items)}
        served: list[tuple[str, Any, list[Any], Callable[[Any], Any]]] = [
            ("gRPC", doors.over_grpc, items, lambda reply: next(iter(reply.values()))),
            ("HTTP", over_http, texts, _scores if reranks else json.loads),
        ]
        for door, connect, sent, read in served:
            senders = [connect(server, stack) for _ in range(_CALLERS)]
            for size in _REQUEST_SIZES:
                run = partial(call_all, pool, senders, sent, size)
                found[f"{door}, in {size}"] = Way(run, read, server.process.pid)
        method = local.predict if reranks else local.encode
        found["Python"] = Way(lambda: [method(items, show_progress_bar=False)], np.asarray)
        yield found


def measure(found: dict[str, Way], count: int, tolerance: float, rounds: int) -> dict[str, str]:
    """The bare rate, and each door's share of it: the median of those within a round."""
    expected = found[BARE].answers()
    for title, way in found.items():
        if (error := relative_error(way.answers(), expected)) > tolerance:
            raise UnavailableError(f"the answers of {title} are off by {error:.1e}")
    seconds = take_turns({title: way.seconds for title, way in found.items()}, rounds)
    cells = {title: f"{median(ratios(seconds[BARE], own)):.1%}" for title, own in seconds.items()}
    return cells | {BARE: f"{count / median(seconds[BARE]):.1f}"}


def measure_model(name: str, kept: Path | None, rounds: int) -> dict[str, str]:
    minilm, reranks = subject.find_subject("minilm", "cpu", kept), name == "reranker"
    minilm.require_trained_on_cpu()
    dtype = "float32" if reranks else name
    folder = (
        subject.export(RERANKER, minilm.exports / name)
        if reranks
        else minilm.folder("packed", name)
    )
    texts = minilm.texts(workloads.requests("text", _TEXTS, minilm.words))
    with ways(folder, texts, reranks=reranks) as found:
        title = "Its reranker, float32" if reranks else f"MiniLM, {dtype}"
        return {"Model": title, **measure(found, len(texts), TOLERANCES[dtype], rounds)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", choices=MODELS, metavar="NAME", help=f"of {', '.join(MODELS)}")
    add("--rounds", type=int, default=9)
    add("--models", type=Path, metavar="DIR", help="keep exports here, whatever the exporter does")
    options, rows = parser.parse_args(), []
    torch.set_num_threads(1)
    try:
        for name in options.names or MODELS:
            rows.append(measure_model(name, options.models, options.rounds))
            say(", ".join(rows[-1].values()))
    except (UnavailableError, ExportError) as error:
        sys.exit(f"error: {error}")
    table = format_table([list(rows[0]), *(list(row.values()) for row in rows)])
    print(f"On one of {machine.describe('cpu')}.\n\n{table}")


if __name__ == "__main__":
    main()
