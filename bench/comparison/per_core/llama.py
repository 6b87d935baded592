"""llama.cpp's server on one thread. It takes token ids over HTTP, so its time includes that."""

import base64
import http.client
import json
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from comparison import machine, peers
from comparison.contender import UnavailableError
from comparison.per_core.batching import Batches
from comparison.per_core.contender import Runner, Turn
from comparison.workloads import LONGEST

# The most rows that it joins.
_SLOTS = 8
_WAIT_SECONDS = 180


@contextmanager
def start(prefix: Path, model: Path) -> Iterator[Runner]:
    port = peers.free_port()
    flags = {
        "model": model,
        "host": "127.0.0.1",
        "port": port,
        "threads": 1,
        "threads-batch": 1,
        "parallel": _SLOTS,
        "ctx-size": _SLOTS * LONGEST,
        "batch-size": LONGEST,
        "ubatch-size": LONGEST,
        "cache-ram": 0,
        "flash-attn": "off",
        "verbosity": 1,
    }
    command = [str(prefix / "bin" / "llama-server"), "--embeddings", "--offline", "--no-webui"]
    for name, value in flags.items():
        command += [f"--{name}", str(value)]
    with ExitStack() as stack:
        with machine.one_core():
            stack.enter_context(peers.running(command, peers.ONE_THREAD, port, cwd=model.parent))
        yield partial(_run, port)


def _run(port: int, batches: Batches) -> Turn:
    bodies = [json.dumps({"input": batch, "encoding_format": "base64"}) for batch in batches]
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", port, _WAIT_SECONDS)) as connection:
            _wait_until_loaded(connection)
            start = time.perf_counter()
            replies = [_embed(connection, body) for body in bodies]
            seconds = time.perf_counter() - start
    except (OSError, http.client.HTTPException) as error:
        raise UnavailableError(f"a call failed: {error!r}") from error
    rows = [base64.b64decode(row["embedding"]) for r in replies for row in json.loads(r)["data"]]
    return Turn(seconds, np.stack([np.frombuffer(row, np.float32) for row in rows]))


def _wait_until_loaded(connection: http.client.HTTPConnection) -> None:
    """It listens before it has loaded the model."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while time.monotonic() < deadline:
        connection.request("GET", "/health")
        response = connection.getresponse()
        response.read()
        if response.status == http.client.OK:
            return
        time.sleep(0.1)
    raise UnavailableError(f"it did not load the model within {_WAIT_SECONDS} s")


def _embed(connection: http.client.HTTPConnection, body: str) -> bytes:
    connection.request("POST", "/v1/embeddings", body.encode())
    response = connection.getresponse()
    reply = response.read()
    if response.status != http.client.OK:
        raise UnavailableError(f"it answered {response.status}: {reply.decode(errors='replace')}")
    return reply
