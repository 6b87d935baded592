"""The commands `lengthwise` and `lengthwise-client`, which become the wheel's programs."""

import importlib.util
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from lengthwise.local import native
from lengthwise.results import LoadError


def server() -> NoReturn:
    """It runs on the LibTorch of the PyTorch that is installed, wherever that is."""
    try:
        native.require_torch()
    except LoadError as error:
        sys.exit(f"lengthwise: {error}")
    torch = importlib.util.find_spec("torch")
    libraries = Path(torch.origin or "" if torch else "").parent / "lib"
    search = filter(None, [str(libraries), os.environ.get("LD_LIBRARY_PATH")])
    _become("lengthwise", LD_LIBRARY_PATH=":".join(search), LENGTHWISE_PYTHON=sys.executable)


def client() -> NoReturn:
    _become("lengthwise-client")


def _become(name: str, **variables: str) -> NoReturn:
    program = Path(__file__).parent / "_engine" / "bin" / name
    if not program.exists():
        sys.exit(f"{name}: {native.NOT_BUILT}")
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(program, [name, *sys.argv[1:]], os.environ | variables)
