"""Installs a peer into an environment of its own, and runs it on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from comparison.contender import UnavailableError
from harness.paths import CACHE, REPOSITORY

FILES = REPOSITORY / "bench" / "peers"

# The same float32 weights as the hub's all-MiniLM-L6-v2, which the check of the answers confirms.
_ONNX_HUB_NAME = "Xenova/all-MiniLM-L6-v2"
_QUIET = {"DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1"}
_START_SECONDS = 180
_STOP_SECONDS = 30
_LOG_LINES = 12


def environment(name: str) -> Path:
    """The prefix that peers/NAME.yml describes, installed again whenever that file changes."""
    recipe, prefix = FILES / f"{name}.yml", CACHE / "peers" / name
    stamp = prefix / ".stamp"
    wanted = f"{prefix}\n{recipe.read_text()}"
    if stamp.is_file() and stamp.read_text() == wanted:
        return prefix
    candidates = ("micromamba", "mamba", "conda", str(CACHE / "micromamba"))
    installer = next(filter(None, map(shutil.which, candidates)), None)
    if installer is None:
        raise UnavailableError("installing it needs micromamba, mamba or conda")
    print(f"==> Installing {name} into {prefix}", file=sys.stderr, flush=True)
    shutil.rmtree(prefix, ignore_errors=True)
    finished = subprocess.run(
        [installer, "env", "create", "--prefix", prefix, "--file", recipe],
        env={**os.environ, "CONDA_ALWAYS_YES": "true", "MAMBA_ALWAYS_YES": "true"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if finished.returncode != 0:
        raise UnavailableError(f"installing it failed:\n{_tail(finished.stdout)}")
    stamp.write_text(wanted)
    return prefix


def onnx_model() -> Path:
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(_ONNX_HUB_NAME, "onnx/model.onnx"))
    except OSError as error:
        raise UnavailableError(f"the hub did not serve {_ONNX_HUB_NAME}: {error}") from error


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def running(
    command: Sequence[str | Path], env: Mapping[str, str], port: int, cwd: Path
) -> Iterator[None]:
    """Enters once `command` listens on `port`. Leaving stops it and the processes it started."""
    inherited = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(
            command,
            cwd=cwd,
            env={**inherited, **_QUIET, **env},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            if problem := _wait_for_port(process, port):
                raise UnavailableError(f"it {problem}:\n{_tail(Path(log.name).read_text())}")
            yield
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_SECONDS)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _wait_for_port(process: subprocess.Popen[bytes], port: int) -> str | None:
    """What went wrong, or None once the port answers."""
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
            return None
        if time.monotonic() > deadline:
            return f"did not listen within {_START_SECONDS} s"
        time.sleep(0.1)
    return f"exited with status {process.returncode}"


def _tail(log: str) -> str:
    return "\n".join(log.splitlines()[-_LOG_LINES:])
