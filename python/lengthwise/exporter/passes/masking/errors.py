"""Why an operation could not be made exact, and where the user's code calls it."""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import fx

_FRAME = re.compile(r'File "(?P<file>[^"]+)", line (?P<line>\d+), in .*(?:\n +(?P<code>.*))?')
_LIBRARIES = (Path(torch.__file__).parent, Path(__file__).parents[3], Path(contextlib.__file__))


class NoRuleError(Exception):
    """Raised by a rule. The message completes the sentence "The operation ..."."""


@dataclass(frozen=True)
class Finding:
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
        return f"`{self.operation}` {self.problem}{where}"


class MaskingError(Exception):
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


def is_users(file: str) -> bool:
    is_generated = file.startswith("<eval_with_key>")
    return not is_generated and not any(map(Path(file).is_relative_to, _LIBRARIES))
