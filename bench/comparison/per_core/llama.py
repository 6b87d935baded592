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

from comparison import llama_server, machine
from comparison.contender import UnavailableError
from comparison.per_core.batching import Batches
from comparison.per_core.contender import Runner, Turn

_SLOTS = 8


@contextmanager
def start(prefix: Path, model: Path) -> Iterator[Runner]:
    with ExitStack() as stack:
        with machine.one_core():
            port = stack.enter_context(llama_server.running(prefix, model, 1, _SLOTS))
        yield partial(_run, port)


def _run(port: int, batches: Batches) -> Turn:
    bodies = [json.dumps({"input": batch, "encoding_format": "base64"}) for batch in batches]
    try:
        with closing(
            http.client.HTTPConnection("127.0.0.1", port, llama_server.WAIT_SECONDS)
        ) as connection:
            start = time.perf_counter()
            replies = [_embed(connection, body) for body in bodies]
            seconds = time.perf_counter() - start
    except (OSError, http.client.HTTPException) as error:
        raise UnavailableError(f"a call failed: {error!r}") from error
    rows = [base64.b64decode(row["embedding"]) for r in replies for row in json.loads(r)["data"]]
    return Turn(seconds, np.stack([np.frombuffer(row, np.float32) for row in rows]))


def _embed(connection: http.client.HTTPConnection, body: str) -> bytes:
    connection.request("POST", "/v1/embeddings", body.encode())
    response = connection.getresponse()
    reply = response.read()
    if response.status != http.client.OK:
        raise UnavailableError(f"it answered {response.status}: {reply.decode(errors='replace')}")
    return reply
