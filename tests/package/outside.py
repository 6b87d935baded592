"""Runs programs that come from a tarball, a wheel or an image, and not from the build."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

PATIENCE = 2400
TOKENS = [101, 7592, 2088, 102]


def run(*command, **options) -> str:
    """The standard output of a command that must succeed."""
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def assert_embedding(actual, expected) -> None:
    np.testing.assert_allclose(np.asarray(actual, np.float32), expected, atol=1e-5, rtol=0)


@dataclass
class Running:
    process: subprocess.Popen[str]
    address: str
    http_address: str | None


@contextmanager
def serving(*command, cwd: Path | str = "/", env=None) -> Iterator[Running]:
    """A server that is ready, with only `env` for an environment. SIGTERM must end it with 0."""
    with subprocess.Popen(
        command, cwd=cwd, env=env or {}, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            log = ""
            while not re.search(r"(?<!not )\bready$", log):
                line = process.stderr.readline()
                assert line, f"the server exited. Its log:\n{log}"
                log += line
            addresses = dict(re.findall(r"listening for (\w+) on (\S+:\d+)", log))
            yield Running(process, addresses["gRPC"], addresses.get("HTTP"))
            process.terminate()
            assert process.wait(PATIENCE) == 0, process.stderr.read()
        finally:
            process.kill()


def serving_from(prefix: Path, models: Path):
    """The server of an unpacked tarball, on a free port."""
    flags = ("--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0", "--metrics", "off")
    return serving(prefix / "bin" / "lengthwise", "serve", models.name, *flags, cwd=models.parent)
