"""Where the repository keeps its programs and caches."""

import os
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
CACHE = REPOSITORY / ".cache"
# One text on each line: first queries, then a blank line, then passages.
PROSE_FILE = Path(__file__).with_name("prose.txt")


def program(name: str) -> Path:
    """A built program, from the folder in BUILD_BIN or else build/bin."""
    path = Path(os.environ.get("BUILD_BIN", REPOSITORY / "build" / "bin")) / name
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing: run ./run build, or set BUILD_BIN")
    return path
