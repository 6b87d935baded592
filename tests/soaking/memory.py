"""Callers who would fill the server's memory: a burst of large requests, and one that freezes."""

import contextlib
import json
import resource
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import grpc
import numpy as np
from tritonclient.grpc import service_pb2

from harness.load import run_client
from harness.paths import program
from harness.server import Server
from soaking.findings import Finding
from soaking.models import First, Wide, write_model

MIB = 2**20
REQUEST_BYTES = 8 * MIB

_INFER = "/inference.GRPCInferenceService/ModelInfer"
_CONNECTIONS = 50
_PATIENCE = 300
_BUDGET = 384 * MIB
_CAP = 1024 * MIB
_MOST_GROWTH = 1.1


def write_large_requests(folder: Path) -> Path:
    batching = "max_request_rows: 1, max_rows: 2"
    return write_model(folder, First(), output="b", longest=REQUEST_BYTES // 4, batching=batching)


def write_large_replies(folder: Path) -> Path:
    """Its largest reply has 2 MiB."""
    return write_model(folder, Wide(), output="b, l_t, 1024", longest=512, batching="max_rows: 8")


def send_burst(server: Server, model: str, requests: int) -> Counter[str]:
    """Sends requests of REQUEST_BYTES that all arrive at once. Returns each status's count."""
    message = service_pb2.ModelInferRequest(model_name=model)
    message.inputs.add(name="x", datatype="FP32", shape=[REQUEST_BYTES // 4])
    message.raw_input_contents.append(np.ones(REQUEST_BYTES // 4, np.float32).tobytes())
    encoded = message.SerializeToString()
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    with contextlib.ExitStack() as stack:
        stubs = []
        for _ in range(_CONNECTIONS):
            channel = stack.enter_context(grpc.insecure_channel(server.address, options))
            grpc.channel_ready_future(channel).result(_PATIENCE)
            stubs.append(channel.unary_unary(_INFER))
        server.process.send_signal(signal.SIGSTOP)
        try:
            calls = [stubs[i % len(stubs)].future(encoded, _PATIENCE) for i in range(requests)]
        finally:
            server.process.send_signal(signal.SIGCONT)
        return Counter(call.code().name for call in calls)


@contextlib.contextmanager
def frozen_caller(server: Server, model: str, calls: int, scratch: Path) -> Iterator[None]:
    """A client with so many calls for the largest reply under way, which has stopped reading.

    The block begins once the server has done all that it will for them.
    """
    (scratch / "request").write_text(json.dumps({"x": [1] * 512}))
    command = [str(program("lengthwise-client")), "bench", "--address", server.address]
    command += ["--model", model, "--requests", str(scratch / "request")]
    command += ["--concurrency", str(calls), "--count", str(10 * calls)]

    def answered() -> float:
        return server.metrics().sum("lengthwise_requests_total", model=model)

    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as client:
        try:
            while answered() < calls and client.poll() is None:
                time.sleep(0.01)
            client.send_signal(signal.SIGSTOP)
            before = 0.0
            while before < (before := answered()):
                time.sleep(1)
            yield
        finally:
            client.kill()


def crowd(scratch: Path, burst: int) -> list[Finding]:
    write_large_requests(scratch / "large_requests")
    write_large_replies(scratch / "large_replies")
    findings, peaks = [], []
    for requests in (burst, 4 * burst):
        print(f"Sending {requests} large requests at once", file=sys.stderr)
        with capped(scratch) as server:
            idle = server.memory_bytes()
            statuses = send_burst(server, "large_requests", requests)
            peaks.append(server.memory_bytes("VmHWM"))
        findings += [
            Finding(
                f"{requests} x 8 MiB: each answered, or told to retry",
                ", ".join(f"{count} {status}" for status, count in statuses.most_common()),
                statuses.keys() <= {"OK", "UNAVAILABLE"} and server.process.returncode == 0,
            ),
            _within_budget(f"{requests} x 8 MiB", peaks[-1] - idle),
        ]
    same = Finding(
        "The same peak for both",
        f"{peaks[0] // MIB} and {peaks[1] // MIB} MiB",
        peaks[1] <= _MOST_GROWTH * peaks[0],
    )
    return [*findings, same, *_freeze(scratch)]


def _freeze(scratch: Path) -> list[Finding]:
    print("Freezing a caller that is owed 1.2 GiB", file=sys.stderr)
    with capped(scratch) as server:
        idle = server.memory_bytes()
        with frozen_caller(server, "large_replies", 600, scratch):
            other = run_client(
                server.address, "large_replies", requests=scratch / "request", count=100
            )
            added = server.memory_bytes("VmHWM") - idle
    return [
        Finding(
            "A frozen caller holds up no other",
            f"{other['errors']} errors in {other['requests']}",
            other["errors"] == 0 and server.process.returncode == 0,
        ),
        _within_budget("A frozen caller", added),
    ]


@contextlib.contextmanager
def capped(models: Path) -> Iterator[Server]:
    """A server that dies, or fails its calls, if it takes far more than its budget."""
    with Server(models, "--threads", "1", "--memory-budget", str(_BUDGET)) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (_CAP, _CAP))
        yield server


def _within_budget(case: str, added: int) -> Finding:
    return Finding(
        f"{case}: within the budget",
        f"{added // MIB} MiB added, of {_BUDGET // MIB}",
        added <= _BUDGET,
    )
