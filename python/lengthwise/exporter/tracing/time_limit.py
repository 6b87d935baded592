"""Ends a trace that would not end, as when size expressions double with every layer."""

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from lengthwise.exporter.errors import ExportError, place_of

_VARIABLE = "LENGTHWISE_TRACE_SECONDS"
_SECONDS = 600
_AGAIN_SECONDS = 2


class _TimeIsUp(BaseException):
    """Not an Exception, so that no library takes it for one of its own and carries on."""


@contextmanager
def time_limit() -> Iterator[None]:
    """Works on any thread, which an alarm signal would not."""
    text = os.environ.get(_VARIABLE) or str(_SECONDS)
    if not text.isdecimal():
        raise ExportError(f"{_VARIABLE} must be a whole number of seconds, got '{text}'")
    thread = ctypes.c_ulong(threading.get_ident())
    finished = threading.Event()

    def watch() -> None:
        wait = int(text)
        # Again and again, since Python drops an exception that lands in a finalizer.
        while not finished.wait(wait):
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(_TimeIsUp))
            wait = _AGAIN_SECONDS

    threading.Thread(target=watch, daemon=True).start()
    try:
        try:
            yield
        finally:
            finished.set()
    except _TimeIsUp as error:
        raise ExportError(
            f"tracing has not finished after {text} s.\n{place_of(error)}If sizes there are "
            "computed from a length layer by layer, let that length be only a multiple of the "
            f"model's stride. If the model is just large, raise {_VARIABLE}."
        ) from None
