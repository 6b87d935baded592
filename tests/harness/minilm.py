"""all-MiniLM-L6-v2, exported once per dtype and shared by the demo and the tests."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from harness.load import write_requests
from harness.paths import CACHE, REPOSITORY

HUB_NAME = "sentence-transformers/all-MiniLM-L6-v2"
NO_HUB_NOTICE = (
    f"No model hub could be reached, so this uses the architecture of {HUB_NAME} with random "
    "weights. It is as fast, but its embeddings mean nothing."
)

_HUB_UNREACHABLE = 69  # The exporter's exit status.
_SOURCES = ("*.py", "*.txt")


@dataclass(frozen=True)
class Export:
    """`home` is dropped when the export goes stale, so it may also hold derived results."""

    home: Path
    trained: bool

    @property
    def source(self) -> str:
        """What was exported, as `from_pretrained` takes it."""
        return HUB_NAME if self.trained else str(self.home / "source")

    @property
    def folder(self) -> Path:
        return self.home / "minilm"

    @property
    def summary(self) -> Path:
        """What the exporter printed. It exists only once the export is complete."""
        return self.home / "summary.txt"


def exporter_command(*arguments: str | Path) -> list[str]:
    """`lengthwise-export`, to be run with `exporter_environment()`."""
    return [sys.executable, "-m", "lengthwise.exporter", *map(str, arguments)]


def exporter_environment() -> dict[str, str]:
    """Makes the command run this checkout's exporter, whether or not it is installed."""
    paths = [str(REPOSITORY / "python"), os.environ.get("PYTHONPATH")]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))}


def export_minilm(dtype: str = "float32") -> Export:
    """Does not import PyTorch if the export is cached. Check `trained` on the result."""
    exports = CACHE / "exports"
    exports.mkdir(parents=True, exist_ok=True)
    with (exports / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        current = exports / _fingerprint()
        for entry in exports.iterdir():
            if entry.is_dir() and entry != current:
                shutil.rmtree(entry)
        try:
            return _export_once(Export(current / dtype / "trained", True), dtype)
        except subprocess.CalledProcessError as error:
            if error.returncode != _HUB_UNREACHABLE:
                raise
        return _export_once(Export(current / dtype / "random", False), dtype)


def _export_once(export: Export, dtype: str) -> Export:
    if export.summary.exists():
        return export
    flags: list[str | Path] = ["--dtype", dtype]
    if not export.trained:
        from harness.random_models import save_random_bert

        save_random_bert(Path(export.source), layers=6, width=384, heads=12)
        if dtype == "int8":
            # Random weights come with no tokenizer for the exporter's own texts.
            samples = export.home / "samples.jsonl"
            write_requests(samples, (range(2000 + 50 * n, 2004 + 51 * n) for n in range(64)))
            flags += ["--samples", samples]
    finished = subprocess.run(
        exporter_command(export.source, export.folder, *flags),
        env=exporter_environment(),
        stdout=subprocess.PIPE,
        check=True,
    )
    export.summary.write_bytes(finished.stdout)
    return export


def _fingerprint() -> str:
    """Covers all that shapes the folder."""
    digest = hashlib.sha256()
    exporter = REPOSITORY / "python" / "lengthwise" / "exporter"
    for path in sorted(path for suffix in _SOURCES for path in exporter.rglob(suffix)):
        digest.update(path.read_bytes())
    for library in ("torch", "transformers"):
        digest.update(metadata.version(library).encode())
    return digest.hexdigest()[:16]
