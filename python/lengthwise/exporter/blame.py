"""Tells the user's code from PyTorch's, Python's and ours, for messages that name a line."""

import re
import sysconfig
from pathlib import Path

import sympy
import torch

_FRAME = re.compile(r'File "(?P<file>[^"]+)", line (?P<line>\d+), in .*(?:\n +(?P<code>.*))?')
_LIBRARIES = (
    *(Path(str(library.__file__)).parent for library in (torch, sympy)),
    Path(__file__).parents[1],
)
_PYTHON = Path(sysconfig.get_path("stdlib"))


def user_line(stack: str) -> str:
    """The innermost frame of a formatted stack that is neither PyTorch's nor ours."""
    for frame in reversed(list(_FRAME.finditer(stack))):
        file, code = frame["file"], (frame["code"] or "").strip()
        if is_users(file):
            return f"{file}:{frame['line']}" + (f": {code}" if code else "")
    return ""


def is_users(file: str) -> bool:
    path = Path(file)
    is_pythons = path.is_relative_to(_PYTHON) and "site-packages" not in path.parts
    is_generated = file.startswith(("<eval_with_key>", "<frozen"))
    return not (is_pythons or is_generated or any(map(path.is_relative_to, _LIBRARIES)))
