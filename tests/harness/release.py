"""The files of a release, from the repository's history."""

import io
import subprocess
import tarfile
from pathlib import Path

from harness.paths import REPOSITORY

# Oldest first. tests/compatibility/CMakeLists.txt names the latest too.
RELEASES = ("397ba31", "a83c9fc")


def unpack_release(destination: Path, *paths: str, release: str = RELEASES[-1]) -> Path:
    """Writes its `paths`, or all of it, into `destination`, and returns that."""
    done = subprocess.run(["git", "archive", release, *paths], cwd=REPOSITORY, capture_output=True)
    if done.returncode != 0:
        cause = done.stderr.decode(errors="replace").strip()
        raise FileNotFoundError(f"{cause}; this needs the history, so run git fetch --unshallow")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(destination, filter="data")
    return destination
