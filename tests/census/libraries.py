"""timm, torchvision and torchaudio, installed apart from the project's environment."""

import subprocess
import sys

import torch

from harness.paths import CACHE

_PINS = ("timm==1.0.32", "torchvision==0.29.2", "torchaudio==2.11.1")
_HOME = CACHE / "census" / "-".join(_PINS)


def make_importable() -> None:
    """Their native libraries are built for another PyTorch, and their models need none."""
    if not (_HOME / "complete").exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--upgrade"]
        subprocess.run([*pip, "--target", str(_HOME), *_PINS], check=True)
        for library in _HOME.rglob("*.so"):
            library.unlink()
        (_HOME / "complete").touch()
    # torchvision describes two of its native operators as it is imported, so they must exist.
    for name in ("nms", "qnms"):
        torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
    sys.path.append(str(_HOME))
