"""Installs a peer into an environment of its own, and runs it on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from comparison.contender import UnavailableError
from comparison.progress import say
from harness.paths import CACHE, REPOSITORY

FILES = REPOSITORY / "bench" / "peers"
ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}

# OpenVINO and NNCF depend on this package, which reports their use, but they work without it.
_UNWANTED = {"runtimes": "openvino-telemetry"}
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
    say(f"Installing {name} into {prefix}")
    shutil.rmtree(prefix, ignore_errors=True)
    agree = {"CONDA_ALWAYS_YES": "true", "MAMBA_ALWAYS_YES": "true"}
    create: list[str | Path] = [installer, "env", "create", "--prefix", prefix, "--file", recipe]
    run("installing it", create, {**os.environ, **agree})
    if unwanted := _UNWANTED.get(name):
        remove: list[str | Path] = [python(prefix), "-m", "pip", "uninstall", "--yes", unwanted]
        run(f"removing {unwanted}", remove, variables())
    stamp.write_text(wanted)
    return prefix


def python(prefix: Path) -> Path:
    return prefix / "bin" / "python"


def variables() -> dict[str, str]:
    """This process's environment variables, as a peer should get them."""
    return {key: value for key, value in os.environ.items() if key != "PYTHONPATH"} | _QUIET


def run(purpose: str, command: Sequence[str | Path], env: Mapping[str, str]) -> None:
    """Raises UnavailableError, with the end of the output, if `command` fails."""
    finished = subprocess.run(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if finished.returncode != 0:
        raise UnavailableError(f"{purpose} failed:\n{tail(finished.stdout)}")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def running(
    command: Sequence[str | Path], env: Mapping[str, str], port: int, cwd: Path
) -> Iterator[None]:
    """Enters once `command` listens on `port`. Leaving stops it and the processes it started."""
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(
            command,
            cwd=cwd,
            env={**variables(), **env},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            if problem := _wait_for_port(process, port):
                raise UnavailableError(f"it {problem}:\n{tail(Path(log.name).read_text())}")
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


def tail(log: str) -> str:
    return "\n".join(log.splitlines()[-_LOG_LINES:])
