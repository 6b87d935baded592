"""Folders that are made once, and named after whatever shapes them."""

import hashlib
import shutil
import tempfile
from collections.abc import Callable, Iterable
from importlib import metadata
from pathlib import Path

from comparison import machine
from harness.paths import REPOSITORY


def folder(path: Path, fill: Callable[[Path], None]) -> Path:
    """`path`, which `fill` writes first if it is missing. It appears whole or not at all."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            partial = Path(scratch, path.name)
            partial.mkdir()
            fill(partial)
            partial.rename(path)
    return path


def keyed(parent: Path, inputs: Iterable[Path | str]) -> Path:
    """A path in `parent` for these files' contents and these strings. Removes those for others."""
    digest = hashlib.sha256()
    for item in inputs:
        digest.update(item.read_bytes() if isinstance(item, Path) else item.encode())
    path = parent / digest.hexdigest()[:16]
    for stale in set(parent.glob("*")) - {path}:
        shutil.rmtree(stale)
    return path


def exporter_inputs() -> list[Path | str]:
    """What shapes an export, besides its source and its flags."""
    files = (REPOSITORY / "python" / "lengthwise" / "exporter").rglob("*")
    code = sorted(path for path in files if path.is_file() and path.suffix != ".pyc")
    return [*code, *map(metadata.version, ("torch", "transformers")), *sorted(machine.flags())]
