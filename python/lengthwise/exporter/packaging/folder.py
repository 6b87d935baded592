"""Writes a model folder without harming what is already there."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lengthwise.exporter.errors import ExportError

ANNOTATION_FILE = "model.yaml"
PREVIOUS_ANNOTATION_FILE = "model.yaml.previous"
GRAPH_FILE = "graph.json"
# For a GPU.
PACKAGE_FILE = "model.pt2"
PROGRAM_FILE = "program.pt2"
REFERENCE_FILE = "reference.jsonl"
EXAMPLES_FILE = "examples.jsonl"
ANSWERS_FILE = "answers.jsonl"

_STAGING_PREFIX = ".exporting-"


def require_replaceable(destination: Path) -> None:
    """Fails unless `destination` is new, empty or a model folder."""
    if not destination.exists() or (destination / ANNOTATION_FILE).is_file():
        return
    if not destination.is_dir():
        raise ExportError(f"{destination} is a file. Name a folder to export into.")
    # A killed export leaves its staging folder, which must not block the next try.
    entries = [e for e in destination.iterdir() if not e.name.startswith(_STAGING_PREFIX)]
    if not entries:
        return
    versions = [int(entry.name) for entry in entries if entry.name.isdecimal()]
    suggestion = destination / (str(max(versions) + 1) if versions else "my-model")
    raise ExportError(
        f"{destination} holds other files and no {ANNOTATION_FILE}, so it was left alone. "
        f"Name a new or empty folder, such as {suggestion}."
    )


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """Yields an empty folder, whose files move to `destination` only if the block succeeds.

    Files of an existing model folder that have other names are kept.
    """
    require_replaceable(destination)
    destination = destination.resolve()
    # Renaming needs one file system, and an existing folder may be a mount point.
    home = destination if destination.exists() else destination.parent
    home.mkdir(parents=True, exist_ok=True)
    for place in {home, destination.parent}:
        _remove_abandoned(place)
    with (
        tempfile.TemporaryDirectory(prefix=_STAGING_PREFIX, dir=home) as private,
        _held(Path(private), wait=True),
    ):
        # The temporary folder is for its owner alone, and a server may run as another user.
        staging = Path(private) / "model"
        staging.mkdir()
        yield staging
        require_replaceable(destination)
        _publish(staging, destination)


@contextmanager
def _held(folder: Path, *, wait: bool) -> Iterator[bool]:
    """Whether it has the folder's lock, which ends with its process. Not every disk has locks."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        is_held = False
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            is_held = True
        yield is_held
    finally:
        os.close(descriptor)


def _remove_abandoned(home: Path) -> None:
    """What killed exports have left. A folder that is still empty may be about to be locked."""
    for folder in home.glob(f"{_STAGING_PREFIX}*"):
        with suppress(OSError), _held(folder, wait=False) as is_held:
            if is_held and any(folder.iterdir()):
                shutil.rmtree(folder)


def _publish(staging: Path, destination: Path) -> None:
    if not destination.exists():
        staging.rename(destination)
        return
    # A file goes after those that it names.
    for file in sorted(
        staging.iterdir(), key=lambda x: (x.name == ANNOTATION_FILE, x.name == GRAPH_FILE)
    ):
        file.replace(destination / file.name)
