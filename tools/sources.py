"""The repository's files, and what its C++ files include. Paths are relative to `root`."""

import re
import subprocess
from pathlib import Path

CPP_SUFFIXES = (".cc", ".h", ".cu")
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"]+)[>"]', re.MULTILINE)


def _git_paths(root: Path, *arguments: str) -> set[Path]:
    output = subprocess.check_output(["git", *arguments, "-z"], cwd=root, text=True)
    return {Path(name) for name in output.split("\0") if (root / name).is_file()}


def all_files(root: Path) -> list[Path]:
    """Every file that git tracks or would track."""
    return sorted(_git_paths(root, "ls-files", "--cached", "--others", "--exclude-standard"))


def changed_files(root: Path) -> set[Path]:
    """Files that are new, edited, or part of the last commit if its parent is at hand."""
    parent = subprocess.run(
        ["git", "rev-parse", "--verify", "HEAD~"], cwd=root, capture_output=True, check=False
    )
    base = "HEAD~" if parent.returncode == 0 else "HEAD"
    untracked = _git_paths(root, "ls-files", "--others", "--exclude-standard")
    return untracked | _git_paths(root, "diff", "--name-only", base)


def includes(root: Path, path: Path) -> list[str]:
    """The names in the file's own #include lines."""
    return _INCLUDE.findall((root / path).read_text(encoding="utf-8"))


def _ours(root: Path, file: Path, name: str) -> list[Path]:
    """The repository's headers that `file` may mean by `name`."""
    places = (Path(name), Path("include", name), file.parent / name)
    return [header for header in places if (root / header).is_file()]


def with_headers(root: Path, path: Path) -> list[Path]:
    """`path`, then each of the repository's headers that it includes at any depth."""
    found = [path]
    for file in found:
        for name in includes(root, file):
            for header in _ours(root, file, name):
                if header not in found:
                    found.append(header)
    return found


def library_headers(root: Path, path: Path) -> set[str]:
    """The names of other headers that `path` includes, itself or through the repository's."""
    files = with_headers(root, path)
    return {name for file in files for name in includes(root, file) if not _ours(root, file, name)}
