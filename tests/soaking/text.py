"""Text through gRPC and HTTP at once: good, long, huge, malformed, abandoned and half sent."""

import contextlib
import gzip
import http.client
import json
import random
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

import lengthwise
from harness.server import Server
from soaking.findings import Finding, level_memory
from soaking.memory import capped
from soaking.models import LONGEST, Checksums, write_text_model
from tokenizing.families import FAMILIES
from tokenizing.texts import PROSE, awkward

_MODEL = "checksums"
_CALLERS = 16
_PATIENCE = 120
_SAMPLE_SECONDS = 0.25
_BOMB = gzip.compress(bytes(2**20)) * 64


def soak_text(scratch: Path, requests: int) -> list[Finding]:
    print(f"Sending {requests:,} requests of text", file=sys.stderr)
    tokenizer = FAMILIES["qwen"]()
    folder = write_text_model(scratch / _MODEL, Checksums(), tokenizer.to_str())
    tokenizer.enable_truncation(LONGEST)
    each, resident_mib = max(1, requests // _CALLERS), []
    with capped(folder) as server, ThreadPoolExecutor(_CALLERS) as pool:
        server.forget_peak_memory()
        began = time.monotonic()
        callers = [pool.submit(_Caller(server, tokenizer, n).send, each) for n in range(_CALLERS)]
        # The kernel's own record of the peak: samples catch a huge text's brief rise by luck.
        while wait(callers, _SAMPLE_SECONDS).not_done:
            resident_mib.append(server.memory_bytes("VmHWM") / 2**20)
        resident_mib.append(server.memory_bytes("VmHWM") / 2**20)
        outcomes = sum((caller.result() for caller in callers), Counter())
        print(f"{time.monotonic() - began:.0f} s: {dict(outcomes)}", file=sys.stderr)
        time.sleep(1)  # For the abandoned calls.
        queued = server.metrics().sum("lengthwise_queue_requests")
    wrong, status = outcomes["wrong"], server.process.returncode
    return [
        Finding("Text: no wrong value or status", f"{wrong} of {outcomes.total():,}", wrong == 0),
        Finding("Text: gauges back at zero", f"{queued:.0f} queued", queued == 0),
        Finding("Text: no call holds up the shutdown", f"exit status {status}", status == 0),
        level_memory("Text: memory level after warm-up", resident_mib),
    ]


class _Caller:
    """Each kind of call returns whether its outcome was right."""

    def __init__(self, server: Server, tokenizer: Tokenizer, seed: int) -> None:
        self._tokenizer = tokenizer
        self._random = random.Random(seed)
        self._grpc = lengthwise.Client(server.address, model=_MODEL, timeout=_PATIENCE, retries=0)
        self._http = http.client.HTTPConnection(server.http_address, timeout=_PATIENCE)

    def send(self, count: int) -> Counter[str]:
        weights: dict[Callable[[], bool], int] = {
            self._over_grpc: 250,
            self._tei: 250,
            self._openai: 200,
            self._rest: 150,
            self._malformed: 50,
            self._abandoned: 50,
            self._half_sent: 48,
            self._huge: 1,
            self._bomb: 1,
        }
        calls = self._random.choices(list(weights), list(weights.values()), k=count)
        with self._grpc, contextlib.closing(self._http):
            return Counter(call.__name__[1:] if call() else "wrong" for call in calls)

    def _over_grpc(self) -> bool:
        texts = self._texts()
        return np.array_equal(self._grpc.infer(texts)["embedding"], self._expected(texts))

    def _tei(self) -> bool:
        texts = self._texts()
        _, rows = self._post("/embed", {"inputs": texts, "normalize": False})
        return np.array_equal(rows, self._expected(texts))

    def _openai(self) -> bool:
        texts = self._texts()
        _, reply = self._post("/v1/embeddings", {"model": _MODEL, "input": texts})
        rows, expected = [row["embedding"] for row in reply["data"]], self._expected(texts)
        return np.allclose(rows, expected / np.linalg.norm(expected, axis=1, keepdims=True))

    def _rest(self) -> bool:
        texts = self._texts()
        tensor = {"name": "text", "datatype": "BYTES", "shape": [len(texts)], "data": texts}
        _, reply = self._post(f"/v2/models/{_MODEL}/infer", {"inputs": [tensor]})
        return np.array_equal(reply["outputs"][0]["data"], self._expected(texts).ravel())

    def _malformed(self) -> bool:
        bodies = (b'{"inputs": "\xff"}', b'{"inputs": "\\ud800"}', b'{"inputs": []}', b"[" * 999)
        return self._post("/embed", self._random.choice(bodies))[0] == http.client.BAD_REQUEST

    def _abandoned(self) -> bool:
        self._http.request("POST", "/embed", json.dumps({"inputs": self._texts()}))
        self._http.close()
        return self._tei()

    def _half_sent(self) -> bool:
        self._http.request("POST", "/embed", b'{"inputs": "', {"Content-Length": "99999"})
        self._http.close()
        return self._tei()

    def _huge(self) -> bool:
        word = self._random.choice(("word ", "\u4e2d\n", "1."))
        _, rows = self._post("/embed", {"inputs": word * 2**18, "normalize": False})
        return np.array_equal(rows, self._expected([word * 2 * LONGEST]))

    def _bomb(self) -> bool:
        status, _ = self._post("/embed", _BOMB, {"Content-Encoding": "gzip"})
        return status == http.client.REQUEST_ENTITY_TOO_LARGE

    def _texts(self) -> list[str]:
        rng = self._random
        return [
            " ".join([awkward(rng, ()), *rng.choices(PROSE, k=rng.choice((0, 0, 1, 4)))])
            for _ in range(rng.choice((1, 1, 1, 8)))
        ]

    def _expected(self, texts: list[str]) -> NDArray[np.float32]:
        return np.stack([Checksums.of(self._tokenizer.encode(text).ids) for text in texts])

    def _post(self, path: str, body: object, headers: Any = None) -> tuple[int, Any]:
        sent = body if isinstance(body, bytes) else json.dumps(body)
        self._http.request("POST", path, sent, headers or {})
        response = self._http.getresponse()
        return response.status, json.load(response)
