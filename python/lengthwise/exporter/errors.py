"""Failures that the user can act on."""

import errno
import os
import re
import signal
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

_MAX_CAUSE_LINES = 3
_MAX_CAUSE_WIDTH = 300
# Blank lines, links, and PyTorch's advice on debugging its own tracer.
_NOISE = re.compile(r"^\s*$|TORCH_LOGS|TORCHDYNAMO_|guard_or_false|^Caused by: |https?://")
_NEEDS_VALUE = "Python needs the value of a tensor that depends on the input"
# A compiler's failure has them only in its text.
_WRITE_FAILURES = (
    *map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)),
    str(signal.strsignal(signal.SIGXFSZ)),
)
_ROOM_FIX = (
    "Make room for the model's folder and for temporary files. TMPDIR and TORCHINDUCTOR_CACHE_DIR "
    "move the latter."
)


class ExportError(Exception):
    """The message names the cause and the fix, and is shown without a traceback."""

    exit_status = 1

    def __init__(self, cause: str = "", fix: str = "", command_fix: str | None = None) -> None:
        """`command_fix` takes the place of a `fix` that only a Python caller could follow."""
        super().__init__(cause + fix)
        self.cause = cause
        self.for_command = cause + (fix if command_fix is None else command_fix)


class HubUnreachableError(ExportError):
    """Has a status of its own (EX_UNAVAILABLE), so that a script can retry or fall back."""

    exit_status = 69


@contextmanager
def explained(problem: str, fix: str, command_fix: str | None = None) -> Iterator[None]:
    """Turns whatever a library raises inside the block into an ExportError."""
    try:
        yield
    except ExportError:
        raise
    except Exception as error:
        if why := _write_failure(error):
            raise ExportError(
                f"{problem}, since a file cannot be written: {why}. ", _ROOM_FIX
            ) from error
        quoted = "".join(f"  {line[:_MAX_CAUSE_WIDTH]}\n" for line in _cause_of(error))
        raise ExportError(f"{problem}:\n{quoted}{place_of(error)}", fix, command_fix) from error


def place_of(error: BaseException) -> str:
    """The innermost line of a forward() that is neither PyTorch's nor ours."""
    frames = traceback.extract_tb(error.__traceback__)
    if not any(frame.name == "forward" for frame in frames):
        return ""
    from lengthwise.exporter.blame import user_line

    line = user_line("".join(frames.format()))
    return f"  at {line}\n" if line else ""


def _write_failure(error: BaseException | None) -> str | None:
    if error is None:
        return None
    found = (why for why in _WRITE_FAILURES if why in str(error))
    return next(found, None) or _write_failure(error.__cause__ or error.__context__)


def _cause_of(error: Exception) -> list[str]:
    kind = type(error).__name__
    if "DataDependent" in kind:
        return [_NEEDS_VALUE]
    # The message of a KeyError is only the key.
    lines = (f"{kind}: {error}" if isinstance(error, KeyError) else str(error)).splitlines()
    return [line for line in lines if not _NOISE.search(line)][:_MAX_CAUSE_LINES] or [kind]
