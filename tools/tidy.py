"""Runs clang-tidy on the compile commands of a GCC build, and remembers the clean results."""

import hashlib
import json
import os
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tools import sources

# Clang cannot read GCC's precompiled header, so the flag that includes it is not among these.
_KEPT_FLAGS = ("-D", "-U", "-I", "-isystem", "-std=")


@dataclass(frozen=True)
class Unit:
    """A source file, relative to the repository, and the flags that decide how it parses."""

    path: Path
    compiler: str
    flags: tuple[str, ...]

    @property
    def uses_torch(self) -> bool:
        return any("torch/csrc" in flag for flag in self.flags)


def read_units(root: Path, build: Path) -> list[Unit]:
    """The repository's own C++ files among the build's compile commands."""
    ours = {root / path: path for path in sources.all_files(root) if path.suffix == ".cc"}
    units = {}
    for entry in json.loads((build / "compile_commands.json").read_text(encoding="utf-8")):
        if path := ours.get(Path(entry["file"])):
            compiler, *words = shlex.split(entry["command"].replace("-isystem ", "-isystem"))
            flags = tuple(word for word in words if word.startswith(_KEPT_FLAGS))
            units[path] = Unit(path, compiler, flags)
    return list(units.values())


def select(root: Path, units: list[Unit], changed: set[Path]) -> list[Unit]:
    """Units without LibTorch, changed units, and one more for each changed header they miss."""
    chosen = [unit for unit in units if not unit.uses_torch or unit.path in changed]
    reads = {unit: sources.with_headers(root, unit.path) for unit in units}
    for header in sorted(changed):
        readers = [unit for unit in units if header in reads[unit]]
        if readers and not any(unit in chosen for unit in readers):
            chosen.append(readers[0])
    return chosen


@cache
def _system_headers(compiler: str) -> list[str]:
    """Flags that make clang search where `compiler` does, after clang's own builtin headers."""
    command = [compiler, "-E", "-v", "-xc++", os.devnull]
    report = subprocess.run(command, capture_output=True, text=True, check=True, env={}).stderr
    folders = report.partition("<...> search starts here:")[2].partition("End of search")[0].split()
    # GCC's builtin headers go last, or its limits.h would hide the C library's.
    folders.sort(key=lambda folder: "/lib/gcc/" in os.path.normpath(folder))
    return ["-nostdlibinc"] + [
        ("-isystem" if "/c++" in folder else "-idirafter") + folder for folder in folders
    ]


def _fingerprint(root: Path, unit: Unit) -> str:
    """Changes with anything that could change the result; environment.yml pins the libraries."""
    digest = hashlib.sha256(repr(unit).encode())
    shared = [Path(".clang-tidy"), Path("environment.yml"), *sorted(root.glob("proto/*.proto"))]
    for path in [*shared, *sources.with_headers(root, unit.path)]:
        digest.update((root / path).read_bytes())
    return digest.hexdigest()


def _check(root: Path, unit: Unit) -> bool:
    marker = root / ".cache" / "tidy" / _fingerprint(root, unit)
    if marker.exists():
        return True
    flags = [*unit.flags, *_system_headers(unit.compiler)]
    command = ["clang-tidy", "--quiet", str(unit.path), "--", *flags]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(f"{unit.path}: FAILED\n{result.stdout}{result.stderr}", flush=True)
        return False
    print(f"{unit.path}: clean", flush=True)
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.touch()
    return True


def check(root: Path, units: list[Unit], jobs: int) -> bool:
    """Whether every unit is clean. Prints the findings."""
    with ThreadPoolExecutor(jobs) as pool:
        results = list(pool.map(lambda unit: _check(root, unit), units))
    print(f"{sum(results)} of {len(units)} files are clean")
    return all(results)
