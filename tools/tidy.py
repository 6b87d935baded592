"""Runs clang-tidy on the compile commands of a GCC build, and remembers the clean results."""

import hashlib
import json
import os
import re
import shlex
import subprocess
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tools import sources

# Clang cannot read GCC's precompiled header, so the flag that includes it is not among these.
_KEPT_FLAGS = ("-D", "-U", "-I", "-isystem", "-std=", "-march=", "-fopenmp")

# Most of clang-tidy's time goes to parsing libraries' headers. Precompiling one costs about as much
# as parsing it twice, so it pays from this many readers.
_LEAST_READERS = 3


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
        compiler, *words = shlex.split(entry["command"].replace("-isystem ", "-isystem"))
        flags = tuple(word for word in words if word.startswith(_KEPT_FLAGS))
        for file in _members(Path(entry["file"])):
            if path := ours.get(file):
                units[path] = Unit(path, compiler, flags)
    return list(units.values())


def _members(file: Path) -> list[Path]:
    """The files that a unity build compiles as one are checked apart, so that each stands alone."""
    if file.parent.name != "Unity":
        return [file]
    return [Path(name) for name in re.findall(r'#include "(.*)"', file.read_text(encoding="utf-8"))]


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


def _marker(root: Path, unit: Unit) -> Path:
    return root / ".cache" / "tidy" / _fingerprint(root, unit)


def _precompile(root: Path, units: list[Unit], header: Path) -> list[str]:
    """Flags that load the library headers that `units`, which have equal flags, share."""
    readers = Counter(name for unit in units for name in sources.library_headers(root, unit.path))
    shared = sorted(name for name, count in readers.items() if count >= _LEAST_READERS)
    if not shared:
        return []
    header.write_text("".join(f"#include <{name}>\n" for name in shared), encoding="utf-8")
    flags = [*units[0].flags, *_system_headers(units[0].compiler), "-fpch-instantiate-templates"]
    command = ["clang++-22", "-xc++-header", str(header), "-o", f"{header}.pch", *flags]
    # If a header is missing or broken, clang-tidy says so with the file that includes it.
    built = subprocess.run(command, cwd=root, capture_output=True, check=False).returncode == 0
    return ["-include-pch", f"{header}.pch"] if built else []


def _check(root: Path, unit: Unit, precompiled: list[str]) -> bool:
    marker = _marker(root, unit)
    flags = [*unit.flags, *_system_headers(unit.compiler), *precompiled]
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
    groups = defaultdict(list)
    for unit in units:
        if not _marker(root, unit).exists():
            groups[unit.compiler, unit.flags].append(unit)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(jobs) as pool:
        headers = [
            (group, pool.submit(_precompile, root, group, Path(scratch, f"{number}.h")))
            for number, group in enumerate(groups.values())
        ]
        results = [
            pool.submit(_check, root, unit, header.result())
            for group, header in headers
            for unit in group
        ]
        failures = sum(not result.result() for result in results)
    print(f"{len(units) - failures} of {len(units)} files are clean")
    return failures == 0
