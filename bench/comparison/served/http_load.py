"""Load for an OpenAI-style /embeddings endpoint on loopback, timed as `lengthwise-client` times it.

It speaks just enough HTTP/1.1 over kept-alive sockets, because it shares the server's cores and a
full client library would take a visible part of them.
"""

import asyncio
import base64
import itertools
import json
import math
import random
import re
import time
from collections.abc import Iterator, Sequence

import numpy as np

from comparison.contender import Load, Outcome

_REQUEST_SECONDS = 300
_CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
_LAST_REPLY = re.compile(rb"\r\nconnection: *close", re.IGNORECASE)


def send_texts(
    port: int, model: str, texts: Sequence[str], load: Load, route: str = "/v1/embeddings"
) -> Outcome:
    run = _Run(port, [_message(route, model, text) for text in texts])
    seconds = asyncio.run(run.send(load))
    errors = load.count - len(run.latencies)
    answers = None
    if load.keep_answers and not errors:
        answers = np.stack([_embedding(run.replies[index]) for index in range(len(texts))])
    p50, p99 = (1e3 * percentile(run.latencies, percent) for percent in (50, 99))
    return Outcome(len(run.latencies) / seconds, p50, p99, errors, answers)


def percentile(values: Sequence[float], percent: int) -> float:
    """By nearest rank. Infinite if there are no values."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1] if values else math.inf


def _message(route: str, model: str, text: str) -> bytes:
    body = json.dumps({"model": model, "input": [text], "encoding_format": "base64"}).encode()
    head = f"POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def _embedding(reply: bytes) -> np.typing.NDArray[np.float32]:
    return np.frombuffer(base64.b64decode(json.loads(reply)["data"][0]["embedding"]), np.float32)


class _Run:
    def __init__(self, port: int, messages: Sequence[bytes]) -> None:
        self._port = port
        self._messages = messages
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
        self.latencies: list[float] = []
        self.replies: dict[int, bytes] = {}

    async def send(self, load: Load) -> float:
        """Returns the seconds from the start to the last answer."""
        indices = itertools.islice(itertools.cycle(range(len(self._messages))), load.count)
        start = time.perf_counter()
        async with asyncio.TaskGroup() as tasks:
            if load.rate is None:
                for _ in range(load.in_flight):
                    tasks.create_task(self._one_after_another(indices))
            else:
                arrivals, due = random.Random(0), start
                for index in indices:
                    due += arrivals.expovariate(load.rate)
                    await asyncio.sleep(due - time.perf_counter())
                    tasks.create_task(self._request(index, due))
        seconds = time.perf_counter() - start
        for _, writer in self._idle:
            writer.close()
        return seconds

    async def _one_after_another(self, indices: Iterator[int]) -> None:
        for index in indices:
            await self._request(index, time.perf_counter())

    async def _request(self, index: int, due: float) -> None:
        """A request that fails leaves no latency."""
        try:
            async with asyncio.timeout(_REQUEST_SECONDS):
                reply = await self._exchange(self._messages[index])
        except (OSError, EOFError):
            return
        if reply is not None:
            self.latencies.append(time.perf_counter() - due)
            self.replies[index] = reply

    async def _exchange(self, message: bytes) -> bytes | None:
        # A server closes connections that stay idle, which is no failure of a request.
        while self._idle and self._idle[-1][0].at_eof():
            self._idle.pop()[1].close()
        reader, writer = (
            self._idle.pop()
            if self._idle
            else await asyncio.open_connection("127.0.0.1", self._port)
        )
        try:
            writer.write(message)
            head = await reader.readuntil(b"\r\n\r\n")
            length = _CONTENT_LENGTH.search(head)
            if length is None:
                raise ConnectionError("the reply has no Content-Length")
            body = await reader.readexactly(int(length[1]))
        except BaseException:
            writer.close()
            raise
        if _LAST_REPLY.search(head):
            writer.close()
        else:
            self._idle.append((reader, writer))
        return body if head.startswith(b"HTTP/1.1 200") else None
