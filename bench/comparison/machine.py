"""The hardware that a run used."""

import os
import re
from importlib import metadata
from pathlib import Path


def cores() -> int:
    return len(os.sched_getaffinity(0))


def describe(device: str) -> str:
    name = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    text = f"{cores()} cores of {name[1] if name else 'an unnamed processor'}"
    if device != "cpu":
        import torch

        text = f"{torch.cuda.get_device_name(device)} and {text}"
    return f"{text}, PyTorch {metadata.version('torch')}"
