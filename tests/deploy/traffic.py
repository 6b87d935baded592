"""A model whose answers show its version, and callers that check every one."""

import http.client
import itertools
import json
import signal
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import grpc
import numpy as np
import torch
from serving import PATIENCE, as_message, assert_close, wait_until, write_model
from torch import Tensor
from toy_models import noise
from tritonclient.grpc import service_pb2_grpc

import lengthwise

MODEL = "totals"

# The longest that the manual lets a frozen replica delay a call. Tests make it the calls' timeout.
FREEZE_SECONDS = 15

# The wait keeps calls in flight at every moment, at little cost in CPU.
ANNOTATION = """
format: 1
inputs:
  - {name: x, dtype: float32, shape: [b, l_t]}
outputs:
  - {name: y, dtype: float32, shape: [b, l_t]}
lengths:
  l_t: {max: 32}
batching: {grouper: fifo, max_rows: 64, max_wait: 20ms}
"""

# Takes x. Returns y and the version that answered.
Call = Callable[[np.ndarray], tuple[np.ndarray, int]]


class Totals(torch.nn.Module):
    def __init__(self, version: int) -> None:
        super().__init__()
        self.version = version

    def forward(self, x: Tensor) -> Tensor:
        return self.version * x.cumsum(1)


def write_version(models: Path, version: int) -> Path:
    return write_model(models / MODEL / str(version), Totals(version), ANNOTATION)


def read_response(response) -> tuple[np.ndarray, int]:
    return np.frombuffer(response.raw_output_contents[0], np.float32), int(response.model_version)


def assert_right(x: np.ndarray, y: np.ndarray, version: int) -> None:
    assert_close(y, version * x.cumsum())


def assert_answers(call: Call, count: int) -> None:
    for seed in range(count):
        x = noise(1 + seed % 32, seed=seed)
        assert_right(x, *call(x))


@contextmanager
def one_channel(address: str, *, transparent_retries: bool = False) -> Iterator:
    """A stub on one connection. By default gRPC repeats not even a call that was never sent."""
    options = [
        ("grpc.enable_retries", int(transparent_retries)),
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.enable_http_proxy", 0),
    ]
    with grpc.insecure_channel(address, options) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


def through_stub(stub) -> Call:
    return lambda x: read_response(stub.ModelInfer(as_message(MODEL, {"x": x}), timeout=PATIENCE))


def through_client(client: lengthwise.Client) -> Call:
    def call(x):
        reply = client.infer({"x": x})
        return reply["y"], int(reply.version)

    return call


def through_http(address: str, headers=None, **tls) -> Call:
    """Each thread keeps one connection, and repeats no call."""
    kept = threading.local()
    kind = http.client.HTTPSConnection if tls else http.client.HTTPConnection

    def call(x):
        if not hasattr(kept, "connection"):
            kept.connection = kind(address, timeout=PATIENCE, **tls)
        tensor = {"name": "x", "datatype": "FP32", "shape": x.shape, "data": x.tolist()}
        body = json.dumps({"inputs": [tensor]})
        kept.connection.request("POST", f"/v2/models/{MODEL}/infer", body, headers or {})
        reply = json.load(kept.connection.getresponse())
        return np.float32(reply["outputs"][0]["data"]), int(reply["model_version"])

    return call


def our_client(address, timeout=PATIENCE, **options) -> lengthwise.Client:
    return lengthwise.Client(address, model=MODEL, timeout=timeout, **options)


@contextmanager
def frozen(replica) -> Iterator[None]:
    replica.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        replica.process.send_signal(signal.SIGCONT)


class Load:
    """Keeps CALLERS calls in flight, from before a `with` block until after it.

    Leaving the block fails if any call failed or was answered wrongly, unless `may_fail`.
    """

    CALLERS = 8

    def __init__(self, call: Call, *, may_fail: bool = False) -> None:
        self.failures: list[Exception] = []
        self._versions: list[int] = []
        self._call = call
        self._may_fail = may_fail
        self._seeds = itertools.count()
        self._stop = threading.Event()
        self._callers = [threading.Thread(target=self._keep_calling) for _ in range(self.CALLERS)]

    def __enter__(self):
        for caller in self._callers:
            caller.start()
        try:
            self.wait_for_calls(50)
        except BaseException:
            self._finish()
            raise
        return self

    def __exit__(self, error_type, *_) -> None:
        try:
            if error_type is None:
                self.wait_for_calls(100)
        finally:
            self._finish()
        print(f"Right answers by version: {dict(self.by_version())}. Failed: {len(self.failures)}.")
        assert self._may_fail or not self.failures, self.failures[0]

    def by_version(self) -> Counter:
        return Counter(self._versions.copy())

    def wait_for_calls(self, more: int) -> None:
        goal = self._finished() + more
        wait_until(lambda: self._finished() >= goal)

    def _finished(self) -> int:
        return len(self._versions) + len(self.failures)

    def _finish(self) -> None:
        self._stop.set()
        for caller in self._callers:
            caller.join()

    def _keep_calling(self) -> None:
        while not self._stop.is_set():
            seed = next(self._seeds)
            x = noise(1 + seed % 32, seed=seed)
            try:
                y, version = self._call(x)
                assert_right(x, y, version)
                self._versions.append(version)
            except Exception as failure:
                self.failures.append(failure)
                self._stop.wait(0.01)
