"""Shows on stderr which step is running, and that it is still alive."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_TERMINAL_SECONDS = 1
_LOG_SECONDS = 20


@contextmanager
def step(title: str) -> Iterator[None]:
    """A terminal gets one line that counts seconds; a log gets a new line now and then."""
    start = time.monotonic()
    finished = threading.Event()
    on_terminal = sys.stderr.isatty()

    def show(state: str) -> None:
        line = f"{title} ... {state}".rstrip()
        sys.stderr.write(f"\r{line}\x1b[K" if on_terminal else f"{line}\n")
        sys.stderr.flush()

    def tick() -> None:
        while not finished.wait(_TERMINAL_SECONDS if on_terminal else _LOG_SECONDS):
            show(f"{time.monotonic() - start:.0f} s")

    show("")
    ticker = threading.Thread(target=tick, daemon=True)
    ticker.start()
    try:
        yield
    finally:
        finished.set()
        ticker.join()
        if on_terminal:
            sys.stderr.write("\n")


def note(text: str) -> None:
    """Something that the user should know, although the export goes on."""
    print(f"Note: {text}", file=sys.stderr, flush=True)
