"""The user's cache of exports, and the Hugging Face models in it."""

import fcntl
import functools
import hashlib
import importlib.metadata
import json
import os
import platform
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lengthwise.exporter.api import require_libraries
from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.packaging.folder import ANNOTATION_FILE

# Those of lengthwise-export.
EXPORT_OPTIONS = (
    *("task", "max_length", "multiple_of", "overflow", "no_resize", "pooling", "revision"),
    *("trust_remote_code", "ignore_remote_code", "tokenizer", "dtype", "samples", "max_loss"),
    *("layout", "native"),
)
_FAILURE_PREFIX = "lengthwise-export: "


def cache_folder() -> Path:
    if chosen := os.environ.get("LENGTHWISE_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lengthwise")


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:24]


@functools.cache
def exporter_identity() -> str:
    """An upgrade may mend an export, so it starts afresh."""
    sources = hashlib.sha256()
    for file in sorted((Path(__file__).parents[1] / "exporter").rglob("*")):
        if file.suffix == ".py":
            sources.update(file.read_bytes())
    return digest(sources.hexdigest(), importlib.metadata.version("torch"), platform.machine())


def stamp(path: Path) -> str:
    """Differs once a file, or any file in a folder, has been written."""
    files = sorted(file for file in path.rglob("*") if file.is_file()) or [path]
    return digest([(file, file.stat().st_size, file.stat().st_mtime_ns) for file in files])


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes the folder, and waits for any other thread or process that is exporting into it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / ".lock").open("w")
    except OSError as error:
        raise ExportError(
            f"cannot write to {folder}: {error.strerror}. Set LENGTHWISE_CACHE to another folder."
        ) from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            # A child that was forked meanwhile shares the lock, and closing would leave it held.
            fcntl.flock(lock, fcntl.LOCK_UN)


def needs_export(source: str) -> bool:
    """Whether it is a Hugging Face name or a saved model, and so no model folder."""
    path = Path(source)
    if path.exists():
        return (path / "config.json").exists() and not (path / ANNOTATION_FILE).exists()
    # One that starts in a folder which is here is a path with a slip in it.
    is_name = source[:1].isalnum() and len(path.parts) <= 2
    return is_name and not Path(path.parts[0]).exists()


def revision_of(source: str, revision: str | None) -> str | None:
    """The hub's commit, or None for a local folder."""
    require_libraries("huggingface_hub")
    from lengthwise.exporter.sources.huggingface.files import ModelFiles

    return ModelFiles(source, revision).revision


def exported(source: str, options: Mapping[str, Any]) -> Path:
    """The model folder of `source`, which is exported unless the cache has it.

    `options` are EXPORT_OPTIONS and `device`.
    """
    require_libraries("torch")
    chosen = {key: value for key, value in options.items() if value not in (None, False)}
    chosen["dtype"] = str(chosen.get("dtype", "float32")).removeprefix("torch.")
    if commit := revision_of(source, chosen.pop("revision", None)):
        chosen["revision"] = commit
    else:
        source = str(Path(source).resolve())
    stamps = [stamp(Path(x)) for x in (None if commit else source, chosen.get("samples")) if x]
    name = Path(source).name
    home = cache_folder() / "models" / name / digest(source, chosen, stamps, exporter_identity())
    if not (home / name / ANNOTATION_FILE).exists():
        with locked(home):
            if not (home / name / ANNOTATION_FILE).exists():
                print(f"Exporting {source} into {home / name}, once", file=sys.stderr)
                _export(source, home / name, chosen)
    return home / name


def _export(source: str, folder: Path, options: Mapping[str, Any]) -> None:
    """In a process of its own, which takes the exporter's memory and settings with it."""
    command = [sys.executable, "-P", "-m", "lengthwise.exporter", "--no-program"]
    for key, value in options.items():
        command.append(f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}"))
    failure = ""
    with subprocess.Popen(
        [*command, "--", source, folder],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            for line in process.stderr or ():
                if failure or line.startswith(_FAILURE_PREFIX):
                    failure += line
                else:
                    sys.stderr.write(line)
        except BaseException:
            process.terminate()
            raise
    if process.returncode != 0:
        message = failure.removeprefix(_FAILURE_PREFIX).strip()
        raise ExportError(message or f"the export ended with status {process.returncode}")
