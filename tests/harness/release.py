"""The files of a release, from the repository's history."""

import fcntl
import io
import os
import subprocess
import sys
import tarfile
from importlib import metadata
from pathlib import Path

from harness.load import write_requests
from harness.minilm import Export
from harness.paths import CACHE, REPOSITORY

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


def released_export(release: str = RELEASES[-1], dtype: str = "float32") -> Export:
    """A folder of format 1: a tiny random BERT, as that release compiled it."""
    from harness.random_models import save_random_bert

    home = CACHE / "releases" / release
    export = Export(home / f"{dtype}-{metadata.version('torch')}", trained=False)
    export.home.mkdir(parents=True, exist_ok=True)
    with (home / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if export.folder.exists():
            return export
        save_random_bert(Path(export.source), layers=1, width=32, heads=2)
        flags: list[str | Path] = ["--dtype", dtype]
        if dtype == "int8":
            samples = export.home / "samples.jsonl"
            write_requests(samples, (range(2000 + 50 * n, 2004 + 51 * n) for n in range(16)))
            flags += ["--samples", samples]
        package = unpack_release(home, "python", release=release) / "python"
        subprocess.run(
            [sys.executable, "-m", "lengthwise.exporter", export.source, export.folder, *flags],
            env=os.environ | {"PYTHONPATH": str(package)},
            stdout=subprocess.DEVNULL,
            check=True,
        )
    return export
