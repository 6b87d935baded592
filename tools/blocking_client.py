"""Makes the blocking Python client from the asyncio one."""

import subprocess
import tempfile
from pathlib import Path

import unasync

_FOLDER = Path(__file__).resolve().parent.parent / "python/lengthwise/client"
_BLOCKING = _FOLDER / "blocking.py"
_NAMES = {"AsyncClient": "Client", "AsyncFlight": "Flight", "AsyncItems": "Items"}


def _made() -> str:
    with tempfile.TemporaryDirectory() as scratch:
        unasync.unasync_files(
            [str(_FOLDER / "aio.py")], [unasync.Rule(str(_FOLDER), scratch, _NAMES)]
        )
        text = Path(scratch, "aio.py").read_text()
    for step in (
        ["check", "--select=C4,I,UP", "--fix-only", "--unsafe-fixes", "--quiet"],
        ["format"],
    ):
        command = ["ruff", *step, "--stdin-filename", str(_BLOCKING), "-"]
        text = subprocess.run(
            command, input=text, stdout=subprocess.PIPE, text=True, check=True
        ).stdout
    return text


def write() -> bool:
    return _BLOCKING.write_text(_made()) > 0


def check() -> bool:
    is_current = _BLOCKING.read_text() == _made()
    if not is_current:
        print(f"{_BLOCKING} is not what aio.py makes; change that, and run ./run format")
    return is_current
