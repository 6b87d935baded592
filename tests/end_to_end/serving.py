"""Writing model folders, and calling the real program as its users do."""

import os
import re
import subprocess
import textwrap
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

import grpc
import numpy as np
import pytest
import torch
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from harness.paths import program
from harness.server import Server

# How long anything may take before a test calls it a hang. Nothing that passes waits this long.
PATIENCE = 120

Tensors = Mapping[str, np.ndarray]

os.environ["no_grpc_proxy"] = "127.0.0.1,localhost"  # noqa: SIM112 - gRPC's own spelling


def write_model(folder: Path, module, annotation: str, *, trace=None) -> Path:
    """Saves a function or a module as TorchScript: scripted, or traced on the inputs `trace`."""
    folder.mkdir(parents=True)
    with warnings.catch_warnings(action="ignore"):
        if trace is None:
            compiled = torch.jit.script(module)
        else:
            compiled = torch.jit.trace(module, trace, check_trace=False)
        compiled.save(str(folder / "model.pt"))
    (folder / "model.yaml").write_text(textwrap.dedent(annotation).lstrip())
    return folder


def in_batches_of(rows: int) -> str:
    """The line of model.yaml that holds every batch until it has exactly `rows`."""
    return f"\nbatching: {{grouper: fifo, max_rows: {rows}, max_wait: 1h}}\n"


def run_program(
    *arguments, name="lengthwise", env=None, memory_mib=None, **options
) -> subprocess.CompletedProcess[str]:
    command = [str(program(name)), *map(str, arguments)]
    if memory_mib:
        command = ["sh", "-c", f'ulimit -d {memory_mib * 1024} && exec "$@"', "sh", *command]
    return subprocess.run(
        command,
        env={**os.environ, "LENGTHWISE_THREADS": "1", **(env or {})},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        **options,
    )


def check_folders(models: Path, *flags: str, **options) -> dict[str, str]:
    """What one `lengthwise check` prints about each model, by name."""
    finished = run_program("check", models, *flags, **options)
    entries = re.findall(r"^(?:ok|FAIL) .*(?:\n  .*)*", finished.stdout, re.MULTILINE)
    assert len(entries) == len(list(models.iterdir())), finished.stdout + finished.stderr
    assert finished.returncode == any(entry.startswith("FAIL") for entry in entries)
    return {re.search(r"model '(.*?)'", entry)[1]: entry for entry in entries}


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)


def as_inputs(tensors: Tensors) -> list[triton.InferInput]:
    inputs = []
    for name, array in tensors.items():
        inputs.append(triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)))
        inputs[-1].set_data_from_numpy(array)
    return inputs


def as_tensors(result: triton.InferResult) -> dict[str, np.ndarray]:
    return {output.name: result.as_numpy(output.name) for output in result.get_response().outputs}


def as_message(model: str, tensors: Tensors) -> service_pb2.ModelInferRequest:
    """For requests that tritonclient refuses to form: spoil this, and send it with `stub`."""
    message = service_pb2.ModelInferRequest(model_name=model)
    for name, array in tensors.items():
        message.inputs.add(name=name, datatype=np_to_triton_dtype(array.dtype), shape=array.shape)
        message.raw_input_contents.append(array.tobytes())
    return message


@contextmanager
def fails_with(code: str, *fragments: str) -> Iterator[None]:
    """The block must raise this gRPC status, with each of `fragments` in its message."""
    with pytest.raises((InferenceServerException, grpc.RpcError)) as caught:
        yield
    error = caught.value
    raw = isinstance(error, grpc.RpcError)
    status, message = (error.code(), error.details()) if raw else (error.status(), error.message())
    assert str(status) == f"StatusCode.{code}", message
    for fragment in fragments:
        assert fragment in message


def assert_close(actual: np.ndarray, expected) -> None:
    """The product's promise for float32: the worst error is 1e-4 of the largest magnitude."""
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    allowed = 1e-4 * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=allowed, equal_nan=False)


class Pending:
    """A call in flight."""

    def __init__(self, client: triton.InferenceServerClient, model: str, tensors, options) -> None:
        self._future = Future()
        self.cancel = client.async_infer(model, as_inputs(tensors), self._settle, **options).cancel

    def result(self) -> dict[str, np.ndarray]:
        return as_tensors(self._future.result(PATIENCE))

    def done(self) -> bool:
        return self._future.done()

    def _settle(self, result, error) -> None:
        if error is None:
            self._future.set_result(result)
        else:
            self._future.set_exception(error)


class Served(Server):
    """A server with one thread for each model, and clients that are connected to it."""

    def __init__(self, models: Path, *flags, env=None) -> None:
        super().__init__(models, *map(str, flags), env={"LENGTHWISE_THREADS": "1", **(env or {})})

    def __enter__(self):
        super().__enter__()
        self.client = triton.InferenceServerClient(self.address)
        self.channel = grpc.insecure_channel(self.address)
        self.stub = service_pb2_grpc.GRPCInferenceServiceStub(self.channel)
        return self

    def __exit__(self, *error) -> None:
        try:
            self.stop()
        finally:
            self.client.close()
            self.channel.close()

    def send(self, model: str, tensors: Tensors, **options) -> Pending:
        return Pending(self.client, model, tensors, options)

    def infer(self, model: str, tensors: Tensors, **options) -> dict[str, np.ndarray]:
        return self.send(model, tensors, **options).result()

    def infer_all(self, model: str, requests: Sequence[Tensors]) -> list[dict[str, np.ndarray]]:
        """Sends all the requests before it waits for any."""
        return [call.result() for call in [self.send(model, tensors) for tensors in requests]]

    def count(self, metric: str, model: str, **labels: str) -> float:
        return self.metrics().sum(f"lengthwise_{metric}", model=model, **labels)

    def wait_for_queue(self, model: str, requests: int) -> None:
        wait_until(lambda: self.count("queue_requests", model) == requests)

    def properties(self, model: str) -> dict[str, str]:
        parameters = self.client.get_model_config(model).config.parameters
        return {key: value.string_value for key, value in parameters.items()}
