"""A tqdm bar on stderr that stays readable when stderr is a log."""

import shutil
import sys
from typing import Any, NoReturn

from tqdm import tqdm

LOG_SECONDS = 20


def is_watched() -> bool:
    """Whether stderr is a terminal or a notebook, where a line can be redrawn."""
    return sys.stderr.isatty() or "ipykernel" in sys.modules


def progress_bar(**options: Any) -> "tqdm[NoReturn]":
    """Takes tqdm's options. In a log, `update` adds a whole line at most every LOG_SECONDS."""
    if is_watched():
        # tqdm would draw nothing on a terminal that reports no size. shutil has a default.
        columns, rows = shutil.get_terminal_size()
        return tqdm(file=sys.stderr, ncols=columns - 1, nrows=rows, **options)
    return tqdm(file=_WholeLines(), mininterval=LOG_SECONDS, miniters=1, **options)


def counter(total: int | None) -> "tqdm[NoReturn]":
    """A line that counts items."""
    count = f"{{n:,}}/{total:,} items, {{remaining}} left" if total else "{n:,} items"
    return progress_bar(total=total, unit="", bar_format=count + ", {rate_noinv_fmt}")


class _WholeLines:
    """Turns each of tqdm's redraws into a line of its own, and drops its erasures."""

    def write(self, text: str) -> None:
        if line := text.strip():
            sys.stderr.write(f"{line}\n")

    def flush(self) -> None:
        sys.stderr.flush()
