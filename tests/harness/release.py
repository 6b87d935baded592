"""The files of the release, from the repository's history."""

import io
import subprocess
import tarfile
from pathlib import Path

from harness.paths import REPOSITORY

# tests/compatibility/CMakeLists.txt names it too.
RELEASE = "397ba31"


def unpack_release(destination: Path, *paths: str) -> Path:
    """Writes its `paths`, or all of it, into `destination`, and returns that."""
    done = subprocess.run(["git", "archive", RELEASE, *paths], cwd=REPOSITORY, capture_output=True)
    if done.returncode != 0:
        cause = done.stderr.decode(errors="replace").strip()
        raise FileNotFoundError(f"{cause}; this needs the history, so run git fetch --unshallow")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(destination, filter="data")
    return destination
