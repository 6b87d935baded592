"""Failures that the user can act on."""

from collections.abc import Iterator
from contextlib import contextmanager

_MAX_CAUSE_LINES = 6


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
        cause = [line for line in str(error).splitlines() if line.strip()][:_MAX_CAUSE_LINES]
        quoted = "".join(f"  {line}\n" for line in cause or [type(error).__name__])
        raise ExportError(f"{problem}:\n{quoted}{fix}") from error
