"""Loads the operators from the build that `BUILD_BIN` names, `build/bin` by default."""

import os
from pathlib import Path

import torch

_BIN = Path(os.environ.get("BUILD_BIN", Path(__file__).resolve().parents[3] / "build" / "bin"))
torch.ops.load_library(str(_BIN.parent / "lib" / "liblengthwise_ops.so"))
ops = torch.ops.lengthwise

DTYPES = [
    *(torch.bool, torch.uint8, torch.uint16, torch.uint32, torch.uint64),
    *(torch.int8, torch.int16, torch.int32, torch.int64, torch.complex64),
    *(torch.float8_e4m3fn, torch.float16, torch.bfloat16, torch.float32, torch.float64),
]


def counting(*shape: int) -> torch.Tensor:
    """1.0, 2.0, 3.0 and so on, so that a value tells where it came from."""
    return torch.arange(1, torch.Size(shape).numel() + 1, dtype=torch.float64).reshape(shape)


def shares_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()
