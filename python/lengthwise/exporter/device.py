"""PyTorch's settings while an export works on a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from lengthwise.exporter.target import Target

# cuDNN's attention, which PyTorch prefers on an H100, refuses a length of 1.
_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@contextmanager
def as_served(target: Target) -> Iterator[None]:
    """Makes the target the current GPU, and computes on it as the server does: without TF32."""
    if target.device == "cpu":
        yield
        return
    with (
        torch.cuda.device(torch.device(target.device)),
        sdpa_kernel(_ATTENTION),
        torch.backends.cudnn.flags(enabled=torch.backends.cudnn.enabled, allow_tf32=False),
    ):
        yield
