"""Unchanged third-party clients against the real server. `tests/clients/run` runs these."""

import base64
import csv
import json
import subprocess
from pathlib import Path

import pytest
from serving import PATIENCE, Served, write_model
from toy_models import SUMS, floats, sums

from harness.paths import CACHE

CLIENTS = CACHE / "clients"
LIBC = CLIENTS / "x86_64-conda-linux-gnu" / "sysroot" / "lib64"
COMMANDS = {
    "grpcurl": [CLIENTS / "bin" / "grpcurl"],
    "python": [CLIENTS / "bin" / "python"],
    "perf_analyzer": [
        *(LIBC / "ld-linux-x86-64.so.2", "--library-path", f"{LIBC}:{CLIENTS / 'lib'}"),
        CLIENTS / "perf" / "perf_analyzer" / "bin" / "perf_analyzer",
    ],
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = write_model(tmp_path_factory.mktemp("models") / "sums", sums, SUMS)
    with Served(folder, "--repository-calls", "on") as server:
        yield server


def run(name: str, *arguments) -> str:
    command = [*COMMANDS[name], *map(str, arguments)]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def test_grpcurl_finds_the_service_by_reflection_and_infers(server):
    assert "inference.GRPCInferenceService" in run("grpcurl", "-plaintext", server.address, "list")
    tensor = {
        "name": "x",
        "datatype": "FP32",
        "shape": [3],
        "contents": {"fp32_contents": [1, 2, 3]},
    }
    request = json.dumps({"model_name": "sums", "inputs": [tensor]})
    method = "inference.GRPCInferenceService/ModelInfer"
    reply = json.loads(run("grpcurl", "-plaintext", "-d", request, server.address, method))
    assert base64.b64decode(reply["raw_output_contents"][0]) == floats(1, 3, 6).tobytes()


def test_grpcurl_asks_whether_the_server_is_ready(server):
    method = "inference.GRPCInferenceService/ServerReady"
    assert json.loads(run("grpcurl", "-plaintext", server.address, method)) == {"ready": True}
    health = run("grpcurl", "-plaintext", server.address, "grpc.health.v1.Health/Check")
    assert json.loads(health) == {"status": "SERVING"}


def test_grpcurl_unloads_and_loads_a_model(server):
    for call, ready in (("Unload", False), ("Load", True)):
        method = f"inference.GRPCInferenceService/RepositoryModel{call}"
        run("grpcurl", "-plaintext", "-d", '{"model_name": "sums"}', server.address, method)
        assert server.client.is_model_ready("sums") == ready


def test_kserve_infers_with_raw_and_typed_tensors(server):
    found = json.loads(run("python", Path(__file__).with_name("kserve_call.py"), server.address))
    answer = {"sums": [[1, 3, 6]], "mean": [2]}
    assert found == {
        "live": True,
        "ready": True,
        "model_ready": True,
        "raw": answer,
        "typed": answer,
    }


@pytest.mark.parametrize(
    "flags",
    [
        "-i grpc --concurrency-range 4",
        "-i grpc --concurrency-range 4 --streaming",
        "-i grpc --request-rate-range 200 --request-distribution poisson --async",
        "-i http --concurrency-range 4",
        "-i http --concurrency-range 4 --input-tensor-format json --output-tensor-format json",
        "-i http --request-rate-range 200 --request-distribution poisson --async",
    ],
)
def test_perf_analyzer_measures_mixed_lengths(server, tmp_path, flags):
    samples = [{"x": {"content": [1.0] * length, "shape": [length]}} for length in (2, 9, 30)]
    (tmp_path / "data.json").write_text(json.dumps({"data": samples}))
    before = server.count("requests_total", "sums", code="OK")
    address = server.address if "grpc" in flags else server.http_address
    run(
        "perf_analyzer",
        *("-m", "sums", "-u", address, "--request-count", 200),
        *("--input-data", tmp_path / "data.json", "-f", tmp_path / "report.csv", *flags.split()),
    )
    (report,) = csv.DictReader((tmp_path / "report.csv").read_text().splitlines())
    assert float(report["Inferences/Second"]) > 0
    assert server.count("requests_total", "sums", code="OK") >= before + 200
