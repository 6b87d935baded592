"""Shows on stderr which step is running, and that it is still alive."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from lengthwise.progress_bar import LOG_SECONDS, is_watched, progress_bar


@contextmanager
def step(title: str) -> Iterator[None]:
    """A terminal gets one line that counts seconds; a log gets a new line now and then."""
    watched = is_watched()
    finished = threading.Event()
    with progress_bar(desc=title, bar_format="{desc} ... {elapsed_s:.0f} s", leave=watched) as bar:
        # tqdm redraws only when it is called, and a step has nothing to count.
        def tick() -> None:
            while not finished.wait(1 if watched else LOG_SECONDS):
                bar.refresh()

        ticker = threading.Thread(target=tick, daemon=True)
        ticker.start()
        try:
            yield
        finally:
            finished.set()
            ticker.join()


def note(text: str) -> None:
    """Something that the user should know, although the export goes on."""
    tqdm.write(f"Note: {text}", file=sys.stderr)
