"""Why an operation could not be made exact, and where the user's code calls it."""

import re
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import sympy
import torch
from torch import fx

_FRAME = re.compile(r'File "(?P<file>[^"]+)", line (?P<line>\d+), in .*(?:\n +(?P<code>.*))?')
_LIBRARIES = (
    *(Path(str(library.__file__)).parent for library in (torch, sympy)),
    Path(__file__).parents[2],
)
_PYTHON = Path(sysconfig.get_path("stdlib"))


class NoRuleError(Exception):
    """Raised by a rule. The message completes the sentence "The operation ..."."""


@dataclass(frozen=True)
class Finding:
    # Empty if no one operation is to blame.
    operation: str
    problem: str
    # "file:line: code", or empty if only PyTorch's own code is on the stack.
    location: str

    @classmethod
    def at(cls, node: fx.Node, problem: str) -> "Finding":
        name = getattr(node.target, "__name__", str(node.target)).partition(".")[0]
        return cls(name, problem, user_line(node.meta.get("stack_trace") or ""))

    def __str__(self) -> str:
        where = f"\n  {self.location}" if self.location else ""
        subject = f"`{self.operation}` " if self.operation else ""
        return f"{subject}{self.problem}{where}"


class ObstacleError(Exception):
    """A pass cannot rewrite this graph."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(str(finding))
        self.finding = finding


def user_line(stack: str) -> str:
    """The innermost frame of a formatted stack that is neither PyTorch's nor ours."""
    for frame in reversed(list(_FRAME.finditer(stack))):
        file, code = frame["file"], (frame["code"] or "").strip()
        if is_users(file):
            return f"{file}:{frame['line']}" + (f": {code}" if code else "")
    return ""


@contextmanager
def blamed_on_user(guards: list[Any]) -> Iterator[None]:
    """Gives each new guard the user's line, where the tracer would name a stand-in's or its own."""
    known = len(guards)
    yield
    if len(guards) > known:
        frames = reversed(traceback.extract_stack())
        frame = next((frame for frame in frames if is_users(frame.filename)), None)
        guards[known:] = [
            guard._replace(sloc=replace(guard.sloc, framework_loc=frame))
            for guard in guards[known:]
        ]


def is_users(file: str) -> bool:
    path = Path(file)
    is_pythons = path.is_relative_to(_PYTHON) and "site-packages" not in path.parts
    is_generated = file.startswith(("<eval_with_key>", "<frozen"))
    return not (is_pythons or is_generated or any(map(path.is_relative_to, _LIBRARIES)))
