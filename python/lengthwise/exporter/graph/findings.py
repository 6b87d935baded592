"""Why an operation could not be made exact, and where the user's code calls it."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from torch import fx

from lengthwise.exporter.blame import is_users, user_line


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
