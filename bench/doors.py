"""The server's own processor time for a text at each door, and how that grows with the load.

The model has MiniLM's tokenizer and width, and computes next to nothing.
"""

import argparse
import contextlib
import http.client
import itertools
import json
import shutil
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

import lengthwise
from fairness import documents
from harness.minilm import export_minilm
from harness.server import Server
from harness.table import format_table

MODEL_YAML = """
source: {task: embedding}
text: {tokenizer: tokenizer.json}
inputs: [{name: input_ids, dtype: int64, shape: [b, l_tok], range: [0, 30521]}]
outputs: [{name: embedding, dtype: float32, shape: [b, 384]}]
lengths: {l_tok: {max: 512}}
"""
CALLERS = 8

# Sends one request, and returns its reply.
Send = Callable[[list[Any]], Any]


class Lookup(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table = torch.randn(30522, 384)

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        return self.table[input_ids[:, 0]]


def write_model(folder: Path) -> Path:
    (folder / "model.yaml").write_text(MODEL_YAML)
    shutil.copy(export_minilm().folder / "tokenizer.json", folder)
    with warnings.catch_warnings(action="ignore"):
        torch.jit.script(Lookup()).save(str(folder / "model.pt"))
    return folder


def over_grpc(server: Server, stack: contextlib.ExitStack) -> Send:
    return stack.enter_context(lengthwise.Client(server.address)).infer


def over_http(path: str, key: str, **more: Any) -> Callable[[Server, contextlib.ExitStack], Send]:
    def connect(server: Server, stack: contextlib.ExitStack) -> Send:
        connection = http.client.HTTPConnection(server.http_address)
        stack.callback(connection.close)

        def send(items: list[Any]) -> bytes:
            connection.request("POST", path, json.dumps({key: items, **more}).encode())
            response = connection.getresponse()
            body = response.read()
            if response.status != http.client.OK:
                raise RuntimeError(body)
            return body

        return send

    return connect


DOORS = {
    "gRPC": over_grpc,
    "/embed": over_http("/embed", "inputs"),
    "/v1/embeddings, base64": over_http("/v1/embeddings", "input", encoding_format="base64"),
}


def microseconds(server: Server, door: str, size: int, connections: int, seconds: float) -> float:
    """For each text, in requests of `size`. A few callers go round the connections."""
    texts = documents(max(size, 1024))
    requests = [texts[first : first + size] for first in range(0, len(texts), size)]

    def call(senders: list[Send]) -> int:
        turns = zip(itertools.cycle(senders), itertools.cycle(requests))
        sent = 0
        while time.monotonic() < end:
            send, request = next(turns)
            send(request)
            sent += len(request)
        return sent

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(CALLERS) as pool:
        senders = [DOORS[door](server, stack) for _ in range(connections)]
        for send in senders:
            send(texts[:1])
        before, end = server.cpu_seconds(), time.monotonic() + seconds
        sent = sum(pool.map(call, [senders[first::CALLERS] for first in range(CALLERS)]))
        return 1e6 * (server.cpu_seconds() - before) / sent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="for each figure")
    seconds = parser.parse_args().seconds
    rows = [["Microseconds a text", "In 1", "In 32", "10 times the texts", "the connections"]]
    with (
        tempfile.TemporaryDirectory() as scratch,
        Server(write_model(Path(scratch)), "--threads", "1") as server,
    ):
        for door in DOORS:
            one, some, many, most = (
                microseconds(server, door, size, CALLERS, seconds) for size in (1, 32, 1000, 10_000)
            )
            few, crowd = (microseconds(server, door, 1, count, seconds) for count in (80, 800))
            ratios = [f"{10 * ratio:.1f} times" for ratio in (most / many, crowd / few)]
            rows.append([door, f"{one:.0f}", f"{some:.0f}", *ratios])
    print(format_table(rows))


if __name__ == "__main__":
    main()
