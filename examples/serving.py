"""What the examples share. It needs the `lengthwise` program on PATH."""

import re
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

import lengthwise


@contextmanager
def serve(folder: Path) -> Iterator[lengthwise.Client]:
    """Runs a server on a free port for the length of the block. Its log goes to stderr."""
    ports = "--grpc", "127.0.0.1:0", "--http", "off", "--metrics", "off"
    command = ["lengthwise", "serve", str(folder), *ports]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr is not None
        try:
            log = ""
            while not log.endswith(" ready\n"):
                if not (line := server.stderr.readline()):
                    sys.exit(f"{log}The server did not start.")
                log += line
            print(log, end="", file=sys.stderr)
            relay = threading.Thread(target=sys.stderr.writelines, args=(server.stderr,))
            relay.start()
            with lengthwise.Client(re.findall(r"gRPC on (\S+)", log)[0]) as client:
                yield client
        finally:
            server.terminate()
        relay.join()


def compare(name: str, served: torch.Tensor, alone: torch.Tensor) -> None:
    """Raises unless the server's answer is the one that the module gives alone."""
    torch.testing.assert_close(served, alone, rtol=1e-4, atol=1e-4)
    print(f"{name} {list(served.shape)} equals the module's answer alone")
