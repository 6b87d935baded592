"""lengthwise-client against the real server, behind TLS, mutual TLS and a bearer token."""

import asyncio
import json
import re
import subprocess
import warnings
from collections.abc import Iterator
from pathlib import Path

import pytest
import torch

import lengthwise
from harness.paths import program
from harness.server import Server

ANNOTATION = """
inputs: [{name: x, dtype: float32, shape: [b, l_t]}]
outputs: [{name: y, dtype: float32, shape: [b, l_t]}]
lengths: {l_t: {max: 8}}
"""
TRUST = "--tls-ca ca.pem"
IDENTITY = "--tls-cert client.pem --tls-key client.key"
TOKEN = "--token-file token"
EVERYTHING = f"{TRUST} {IDENTITY} {TOKEN}"


def double(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


@pytest.fixture(scope="module")
def home(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A model, two tokens, an authority, certificates that it signed and one that it did not."""
    home = tmp_path_factory.mktemp("security")
    signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
    for name, options in {
        "ca": "-addext basicConstraints=CA:TRUE",
        "stranger": "",
        "server": f"{signed} -addext subjectAltName=IP:127.0.0.1",
        "client": signed,
    }.items():
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "
            f"-subj /CN={name} -keyout {name}.key -out {name}.pem {options}"
        )
        subprocess.run(command.split(), cwd=home, check=True, capture_output=True)
    (home / "token").write_text("the-right-token\n")
    (home / "wrong").write_text("the-wrong-token\n")
    (home / "double").mkdir()
    (home / "double/model.yaml").write_text(ANNOTATION)
    with warnings.catch_warnings(action="ignore"):
        torch.jit.script(double).save(str(home / "double/model.pt"))
    return home


def serve(home: Path, *flags: str) -> Server:
    tls = [f"--tls-cert={home}/server.pem", f"--tls-key={home}/server.key"]
    return Server(home / "double", "--threads=1", *tls, *flags)


@pytest.fixture(scope="module")
def encrypted(home: Path) -> Iterator[str]:
    with serve(home) as server:
        yield server.address


@pytest.fixture(scope="module")
def guarded(home: Path) -> Iterator[str]:
    with serve(home, f"--tls-client-ca={home}/ca.pem", f"--token-file={home}/token") as server:
        yield server.address


def client(home: Path, arguments: str) -> subprocess.CompletedProcess[str]:
    command = [program("lengthwise-client"), *arguments.split()]
    return subprocess.run(command, cwd=home, capture_output=True, text=True, timeout=60)


def infer(home: Path, address: str, flags: str) -> subprocess.CompletedProcess[str]:
    return client(home, f'infer --address {address} {flags} --data {{"x":[1,2]}}')


def test_tls_needs_only_the_authority(home: Path, encrypted: str) -> None:
    assert json.loads(infer(home, encrypted, TRUST).stdout) == {"y": [2, 4]}


def test_mutual_tls_with_a_token_and_a_priority(home: Path, guarded: str) -> None:
    assert json.loads(infer(home, guarded, f"{EVERYTHING} --priority 1").stdout) == {"y": [2, 4]}


def assert_names_each_reason(message: str) -> None:
    """Nothing listens at ::1, and that must not hide the certificate's error."""
    assert re.search(r"127\.0\.0\.1[^;]*(hostname|peer name)", message, re.IGNORECASE), message
    assert "::1" in message


@pytest.mark.parametrize("command", ['infer --data {"x":[1,2]}', "status"])
def test_a_certificate_for_another_name_is_refused(home: Path, encrypted: str, command) -> None:
    address = encrypted.replace("127.0.0.1", "localhost")
    finished = client(home, f"{command} --address {address} {TRUST}")
    assert finished.returncode == 1
    assert_names_each_reason(finished.stdout + finished.stderr)


def test_the_python_clients_name_that_certificate_too(home: Path, encrypted: str) -> None:
    address = encrypted.replace("127.0.0.1", "localhost")
    options = {"tls_ca": home / "ca.pem", "retries": 0}

    def blocking() -> None:
        with lengthwise.Client(address, **options) as caller:
            caller.info()

    async def awaiting() -> None:
        async with lengthwise.AsyncClient(address, **options) as caller:
            await caller.info()

    for call in (blocking, lambda: asyncio.run(awaiting())):
        with pytest.raises(lengthwise.InferenceError) as caught:
            call()
        assert_names_each_reason(caught.value.message)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (TOKEN, "agree on TLS"),
        (f"{IDENTITY} {TOKEN}", "certificate verify failed"),
        (f"--tls-ca stranger.pem {IDENTITY} {TOKEN}", "certificate verify failed"),
        (f"{TRUST} {TOKEN}", "UNAVAILABLE"),
        (f"{TRUST} --tls-cert stranger.pem --tls-key stranger.key {TOKEN}", "UNAVAILABLE"),
        (f"{TRUST} --tls-cert client.pem --tls-key stranger.key", "not the unencrypted key"),
        (f"{TRUST} {IDENTITY}", "UNAUTHENTICATED"),
        (f"{TRUST} {IDENTITY} --token-file wrong", "UNAUTHENTICATED"),
    ],
)
def test_each_credential_is_needed(home: Path, guarded: str, flags: str, message: str) -> None:
    finished = infer(home, guarded, flags)
    assert (finished.returncode, finished.stdout) == (1, "")
    assert message in finished.stderr
    assert "-token" not in finished.stderr


def test_status_and_bench_take_several_addresses(home: Path, guarded: str, encrypted: str) -> None:
    both = f"--address {guarded},{encrypted} {EVERYTHING}"
    status = client(home, f"status {both}")
    assert status.returncode == 0, status.stderr
    assert f"{guarded}: ready" in status.stdout
    assert f"{encrypted}: ready" in status.stdout
    figures = json.loads(client(home, f"bench {both} --count 20 --json").stdout)
    assert (figures["requests"], figures["errors"]) == (20, 0)


def test_retries_move_past_a_server_that_refuses(home: Path, guarded: str, encrypted: str) -> None:
    both = f"{guarded},{encrypted}"
    assert infer(home, both, TRUST).returncode == 1
    assert json.loads(infer(home, both, f"{TRUST} --retries 1").stdout) == {"y": [2, 4]}
