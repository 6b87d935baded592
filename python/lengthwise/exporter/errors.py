"""Failures that the user can act on."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

_MAX_CAUSE_LINES = 6
# Blank lines, and PyTorch's advice on debugging its own tracer.
_NOISE = re.compile(r"^\s*$|TORCH_LOGS|TORCHDYNAMO_|guard_or_false|^Caused by: .*\(_export/")


class ExportError(Exception):
    """The message names the cause and the fix, and is shown without a traceback."""

    exit_status = 1


class HubUnreachableError(ExportError):
    """Has a status of its own (EX_UNAVAILABLE), so that a script can retry or fall back."""

    exit_status = 69


@contextmanager
def explained(problem: str, fix: str) -> Iterator[None]:
    """Turns whatever a library raises inside the block into an ExportError."""
    try:
        yield
    except ExportError:
        raise
    except Exception as error:
        lines = str(error).splitlines()
        cause = [line for line in lines if not _NOISE.search(line)][:_MAX_CAUSE_LINES]
        quoted = "".join(f"  {line}\n" for line in cause or [type(error).__name__])
        raise ExportError(f"{problem}:\n{quoted}{_place_of(error)}{fix}") from error


def _place_of(error: Exception) -> str:
    """The innermost line of a forward() that is neither PyTorch's nor ours."""
    frames = traceback.extract_tb(error.__traceback__)
    if not any(frame.name == "forward" for frame in frames):
        return ""
    from lengthwise.exporter.passes.masking.errors import user_line

    line = user_line("".join(frames.format()))
    return f"  at {line}\n" if line else ""
