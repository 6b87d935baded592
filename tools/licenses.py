"""Usage: licenses.py BUNDLE

Writes BUNDLE/licenses: the licence of each package that has a library in BUNDLE/lib or is compiled
into the programs, and an index. It reads the records of the environment that it runs in.
"""

import importlib.metadata
import json
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# Headers only, or only their headers are shipped, so no library gives them away.
COMPILED_IN = {"cli11", "fmt", "libboost-headers", "nlohmann_json"}

_LICENSE_FILE = re.compile(
    r"\.dist-info/licenses/|/(licen[cs]e|notice)(\.txt|\.md)?$", re.IGNORECASE
)


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    terms: str
    libraries: set[str]
    # By the path that each gets under the package's folder.
    texts: dict[Path, Path]


def _files_under(folder: Path) -> dict[Path, Path]:
    return {file.relative_to(folder): file for file in folder.rglob("*") if file.is_file()}


def _conda_packages(prefix: Path) -> Iterator[Package]:
    for path in sorted(prefix.glob("conda-meta/*.json")):
        record = json.loads(path.read_text())
        files = [Path(name) for name in record["files"]]
        # Most packages leave their licence in the installer's cache. GCC's install theirs.
        texts = _files_under(Path(record["extracted_package_dir"], "info", "licenses"))
        texts |= {Path(f.name): prefix / f for f in files if f.is_relative_to("share/licenses")}
        libraries = {file.name for file in files if file.parent == Path("lib")}
        yield Package(record["name"], record["version"], record["license"], libraries, texts)


def _wheels() -> Iterator[Package]:
    for wheel in importlib.metadata.distributions():
        if (wheel.read_text("INSTALLER") or "").strip() != "pip":
            continue
        files = wheel.files or []
        texts = {
            Path(*file.parts[1:]): Path(file.locate())
            for file in files
            if _LICENSE_FILE.search(str(file))
        }
        terms = wheel.metadata.get("License-Expression") or wheel.metadata.get("License") or ""
        libraries = {file.name for file in files if file.parent.name == "lib"}
        yield Package(wheel.name, wheel.version, terms.partition("\n")[0], libraries, texts)


def main(bundle: Path) -> None:
    libraries = {
        file.name
        for file in bundle.glob("lib/*.so*")
        if not file.is_symlink() and not file.name.startswith("liblengthwise")
    }
    packages = [
        package
        for package in (*_conda_packages(Path(sys.prefix)), *_wheels())
        if package.name in COMPILED_IN or package.libraries & libraries
    ]
    if unknown := libraries.difference(*(package.libraries for package in packages)):
        sys.exit(f"error: no package of {sys.prefix} holds {', '.join(sorted(unknown))}")
    if bare := [package.name for package in packages if not package.texts]:
        sys.exit(
            f"error: found no licence for {', '.join(bare)}. If the installer's package cache was "
            "cleaned, delete .cache/env and try again"
        )

    index = ["| Package | Version | Licence |", "|---|---|---|"]
    for package in packages:
        index.append(f"| {package.name} | {package.version} | {package.terms} |")
        for name, source in package.texts.items():
            copy = bundle / "licenses" / package.name / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy)
    (bundle / "licenses" / "README.md").write_text("\n".join(index) + "\n")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
