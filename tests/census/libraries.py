"""torchaudio, installed apart from the project's environment."""

import subprocess
import sys

from harness.paths import CACHE

_PINS = ("torchaudio==2.11.1",)
_HOME = CACHE / "census" / "-".join(_PINS)


def make_importable() -> None:
    """Its native libraries are built for another PyTorch, and its models need none."""
    if not (_HOME / "complete").exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--upgrade"]
        subprocess.run([*pip, "--target", str(_HOME), *_PINS], check=True)
        for library in _HOME.rglob("*.so"):
            library.unlink()
        (_HOME / "complete").touch()
    sys.path.append(str(_HOME))
