"""A causal reranker on one core: a request whose rows begin alike, over one whose rows do not.

The model has Qwen3-0.6B's width and random weights. Times are the processor's, in the process that
runs it.
"""

import argparse
import contextlib
import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch import Tensor

import architectures
import doors
import lengthwise
from comparison import machine
from comparison.rounds import ratios, spread, take_turns
from comparison.wide import forms
from harness.server import Server
from harness.table import format_table
from lengthwise.exporter.samples.check import relative_error
from lengthwise.exporter.target import TOLERANCES

# The scores of a request's rows, and the process that computes them.
Door = tuple[Callable[[Tensor], Any], int]


def requests(architecture: architectures.Architecture, rows: int, tokens: int) -> list[Tensor]:
    """Rows that share nothing, and the same rows with the first half of the first of them."""
    apart = torch.stack([architecture.item(tokens)["input_ids"] for _ in range(rows)])
    alike = apart.clone()
    alike[:, : tokens // 2] = apart[0, : tokens // 2]
    return [apart, alike]


def open_doors(folder: Path, stack: contextlib.ExitStack) -> dict[str, Door]:
    with machine.one_core():
        local = stack.enter_context(lengthwise.load(folder, threads=1))
        server = stack.enter_context(Server(folder, "--threads", "1"))
    client = stack.enter_context(lengthwise.Client(server.address))
    post = doors.over_http(f"/v2/models/{folder.name}/infer", "inputs")(server, stack)

    def over_http(ids: Tensor) -> Any:
        tensor = {
            "name": "input_ids",
            "datatype": "INT64",
            "shape": ids.shape,
            "data": ids.tolist(),
        }
        return json.loads(post([tensor]))["outputs"][0]["data"]

    return {
        "Python": (lambda ids: next(iter(local.infer(ids).values())), 0),
        "gRPC": (lambda ids: next(iter(client.infer(ids).values())), server.process.pid),
        "HTTP": (over_http, server.process.pid),
    }


def measure(
    architecture: architectures.Architecture, folder: Path, sent: list[Tensor], rounds: int
) -> list[list[str]]:
    with torch.no_grad():
        expected = torch.cat([architecture.module(ids).flatten() for ids in sent])
    table = [["Door", "Rows/s, sharing nothing", "Sharing half", "Ratio", "Worst error"]]
    with contextlib.ExitStack() as stack:
        for title, (score, process) in open_doors(folder, stack).items():
            scores = torch.cat([torch.as_tensor(score(ids)).flatten() for ids in sent])
            if (error := relative_error(scores, expected)) > TOLERANCES["float32"]:
                sys.exit(f"error: through {title}, the scores are off by {error:.1e}")
            calls = [partial(machine.processor_seconds, partial(score, x), process) for x in sent]
            apart, alike = take_turns(dict(enumerate(calls)), rounds).values()
            rates = [f"{len(sent[0]) / median(seconds):.1f}" for seconds in (apart, alike)]
            gains = ratios(apart, alike)
            table.append(
                [title, *rates, f"{median(gains):.2f} ± {spread(gains):.0%}", f"{error:.0e}"]
            )
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--layers", type=int, default=4)
    add("--rows", type=int, default=16, help="in a request")
    add("--tokens", type=int, default=128, help="in a row")
    add("--rounds", type=int, default=5)
    add("--models", type=Path, metavar="DIR", help="keep exports here, whatever the exporter does")
    options = parser.parse_args()
    architecture = architectures.causal_reranker(options.layers)
    sent = requests(architecture, options.rows, options.tokens)
    folder = forms.export(f"causal-reranker-{options.layers}", architecture, options.models)
    table = measure(architecture, folder, sent, options.rounds)
    print(
        f"{options.layers} layers, {options.rows} rows of {options.tokens} tokens in a request, "
        f"on one of {machine.describe('cpu')}.\n\n{format_table(table)}"
    )


if __name__ == "__main__":
    main()
