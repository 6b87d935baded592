"""The hardware that a run used."""

import ctypes
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

_FEATURES = {
    "avx2": "AVX2",
    "avx_vnni": "AVX-VNNI",
    "avx512f": "AVX-512",
    "avx512_vnni": "VNNI",
    "avx512_bf16": "BF16",
    "amx_tile": "AMX",
}


def cores() -> int:
    return len(os.sched_getaffinity(0))


@contextmanager
def one_core() -> Iterator[None]:
    """Pins the calling thread to its last core. A process started in the block stays there."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(allowed)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def processor_seconds(call: Callable[[], object], process: int = 0) -> float:
    """What all threads of a process, by default this one, use during the call."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(process, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    start = time.clock_gettime(clock.value)
    call()
    return time.clock_gettime(clock.value) - start


def flags() -> set[str]:
    """The processor's features, by Linux's names."""
    return set(_cpuinfo("flags").split())


def describe(device: str) -> str:
    features = ", ".join(title for flag, title in _FEATURES.items() if flag in flags())
    count = "1 core" if cores() == 1 else f"{cores()} cores"
    text = f"{count} of {_cpuinfo('model name') or 'an unnamed processor'}"
    text += f" ({features})" if features else ""
    if device != "cpu":
        import torch

        text = f"{torch.cuda.get_device_name(device)} and {text}"
    return f"{text}, PyTorch {metadata.version('torch')}"


def _cpuinfo(key: str) -> str:
    line = re.search(rf"^{key}\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return line[1] if line else ""
