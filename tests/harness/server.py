"""Runs the real `lengthwise` server on free loopback ports."""

import os
import re
import subprocess
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

from harness.metrics import Metrics, scrape
from harness.paths import program

_STOP_SECONDS = 60


class ServerError(RuntimeError):
    """The server did not start or stop as it should. The message holds its log."""


class Server:
    """`lengthwise serve`, ready for calls inside a `with` block and stopped on leaving it.

    `address`, for gRPC, and `metrics_address` are HOST:PORT. `env` adds to this process's
    environment. After the block, `process.returncode` and `log()` are final.
    """

    address: str
    metrics_address: str
    process: subprocess.Popen[str]

    def __init__(
        self,
        model_dir: Path | str,
        *flags: str,
        env: Mapping[str, str] | None = None,
        start_seconds: float = 300,
    ) -> None:
        self._command = [str(program("lengthwise")), "serve", str(model_dir)]
        for listener in ("--grpc", "--http", "--metrics"):
            if listener not in flags:
                self._command += [listener, "127.0.0.1:0"]
        self._command += flags
        self._env = {**os.environ, **(env or {})}
        self._start_seconds = start_seconds
        self._log = ""
        self._log_ended = False
        self._log_changed = threading.Condition()
        self._reader = threading.Thread(target=self._read_log, daemon=True)

    def __enter__(self) -> Self:
        self.process = subprocess.Popen(
            self._command, env=self._env, stderr=subprocess.PIPE, text=True, errors="replace"
        )
        self._reader.start()
        try:
            self.wait_for_log(r'(?<!not )\bready("})?$', self._start_seconds)
            self.address = self.wait_for_log(r"listening for gRPC on (\S+:\d+)")[1]
            self.metrics_address = self.wait_for_log(r"serving metrics on (\S+:\d+)")[1]
        except BaseException:
            self._kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def http_address(self) -> str:
        return self.wait_for_log(r"listening for HTTP on (\S+:\d+)")[1]

    @property
    def url(self) -> str:
        return f"http://{self.http_address}"

    def stop(self) -> int:
        """Sends SIGTERM, unless the server has already exited, and returns its exit status."""
        self.process.terminate()
        try:
            status = self.process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._kill()
            raise self._error(f"was still running {_STOP_SECONDS} s after SIGTERM") from None
        self._reader.join()
        return status

    def log(self) -> str:
        """Everything that the server has written to stderr so far."""
        with self._log_changed:
            return self._log

    def wait_for_log(self, pattern: str, seconds: float = 30) -> re.Match[str]:
        """Blocks until a line of the log, past or future, matches the regular expression."""
        wanted = re.compile(pattern, re.MULTILINE)
        with self._log_changed:
            self._log_changed.wait_for(lambda: self._log_ended or wanted.search(self._log), seconds)
            match, ended = wanted.search(self._log), self._log_ended
        if match:
            return match
        if ended:
            raise self._error(f"exited with status {self.process.wait()}")
        raise self._error(f"logged no line matching {pattern!r} in {seconds} s")

    def metrics(self) -> Metrics:
        """A fresh scrape."""
        return scrape(self.metrics_address)

    def memory_bytes(self, field: str = "VmRSS") -> int:
        """Resident memory, or another field of /proc/PID/status, such as VmHWM for its peak."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(re.findall(rf"^{field}:\s+(\d+) kB", status, re.MULTILINE)[0])

    def forget_peak_memory(self) -> None:
        """Starts VmHWM again from what is resident now."""
        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")

    def threads(self) -> int:
        return len(list(Path(f"/proc/{self.process.pid}/task").iterdir()))

    def cpu_seconds(self, thread: str | None = None) -> float:
        """The processor time that all of its threads have used, or those with that name."""
        ticks = 0
        for file in Path(f"/proc/{self.process.pid}").glob("task/*/stat" if thread else "stat"):
            # A thread may end at any time.
            with suppress(FileNotFoundError, ProcessLookupError):
                name, _, fields = file.read_text().partition("(")[2].rpartition(")")
                ticks += sum(map(int, fields.split()[11:13])) if thread in (None, name) else 0
        return ticks / os.sysconf("SC_CLK_TCK")

    def _read_log(self) -> None:
        assert self.process.stderr is not None
        with self.process.stderr as stream:
            for line in stream:
                with self._log_changed:
                    self._log += line
                    self._log_changed.notify_all()
        with self._log_changed:
            self._log_ended = True
            self._log_changed.notify_all()

    def _kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self._reader.join()

    def _error(self, problem: str) -> ServerError:
        return ServerError(f"the server {problem}. Its log:\n{self.log()}")
