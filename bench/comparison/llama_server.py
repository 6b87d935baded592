"""Runs llama.cpp's server for embeddings."""

import http.client
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from comparison import peers
from comparison.contender import UnavailableError
from comparison.workloads import LONGEST

WAIT_SECONDS = 180


@contextmanager
def running(prefix: Path, model: Path, threads: int, slots: int) -> Iterator[int]:
    """Gives its port once it has loaded. `slots` is the most rows that it joins."""
    port = peers.free_port()
    flags = {
        "model": model,
        "host": "127.0.0.1",
        "port": port,
        "threads": threads,
        "threads-batch": threads,
        "parallel": slots,
        "ctx-size": slots * LONGEST,
        "batch-size": LONGEST,
        "ubatch-size": LONGEST,
        "cache-ram": 0,
        "flash-attn": "off",
        "verbosity": 1,
    }
    command = [str(prefix / "bin" / "llama-server"), "--embeddings", "--offline", "--no-webui"]
    for name, value in flags.items():
        command += [f"--{name}", str(value)]
    env = dict.fromkeys(peers.ONE_THREAD, str(threads))
    with peers.running(command, env, port, cwd=model.parent):
        try:
            _wait_until_loaded(port)
        except (OSError, http.client.HTTPException) as error:
            raise UnavailableError(f"it failed while loading: {error!r}") from error
        yield port


def _wait_until_loaded(port: int) -> None:
    """It listens before it has loaded the model."""
    deadline = time.monotonic() + WAIT_SECONDS
    with closing(http.client.HTTPConnection("127.0.0.1", port, WAIT_SECONDS)) as connection:
        while time.monotonic() < deadline:
            connection.request("GET", "/health")
            response = connection.getresponse()
            response.read()
            if response.status == http.client.OK:
                return
            time.sleep(0.1)
    raise UnavailableError(f"it did not load the model within {WAIT_SECONDS} s")
