"""The files of a release, from the repository's history."""

import io
import subprocess
import tarfile
from pathlib import Path

from harness.paths import REPOSITORY

# Oldest first. tests/compatibility/CMakeLists.txt names the latest too.
RELEASES = ("397ba31", "a83c9fc")

# The editable install has an import hook, which finds today's package whatever PYTHONPATH says.
_WITHOUT_EDITABLE = """import sys
sys.meta_path[:] = [x for x in sys.meta_path if x.__module__ != "_editable_skbc_lengthwise"]
"""


def unpack_release(destination: Path, *paths: str, release: str = RELEASES[-1]) -> Path:
    """Writes its `paths`, or all of it, into `destination`, and returns that.

    With its `python` folder on PYTHONPATH, `import lengthwise` gives the release's package.
    """
    done = subprocess.run(["git", "archive", release, *paths], cwd=REPOSITORY, capture_output=True)
    if done.returncode != 0:
        cause = done.stderr.decode(errors="replace").strip()
        raise FileNotFoundError(f"{cause}; this needs the history, so run git fetch --unshallow")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(destination, filter="data")
    if (destination / "python").is_dir():
        (destination / "python/sitecustomize.py").write_text(_WITHOUT_EDITABLE)
    return destination
