"""Runs every linter, even after one has failed, or formats the sources."""

import argparse
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from tools import blocking_client, layering, sources, tidy

ROOT = Path(__file__).resolve().parent.parent


def _run(*command: str | Path) -> bool:
    return subprocess.run(command, cwd=ROOT, check=False).returncode == 0


def _is_shell_script(path: Path) -> bool:
    with (ROOT / path).open("rb") as file:
        return path.suffix == ".sh" or re.match(rb"#!.*\b(ba)?sh\b", file.readline(80)) is not None


def _check_layering(cpp: list[Path]) -> bool:
    violations = layering.violations(ROOT, cpp)
    for violation in violations:
        print(violation)
    return not violations


def _check_tidy(everything: bool, jobs: int) -> bool:
    units = tidy.read_units(ROOT, ROOT / "build")
    if not everything:
        units = tidy.select(ROOT, units, sources.changed_files(ROOT))
    return tidy.check(ROOT, units, jobs)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run lint", description=__doc__)
    parser.add_argument("--all", action="store_true", help="give clang-tidy every file")
    parser.add_argument("--format", action="store_true", help="format in place instead")
    parser.add_argument("--jobs", type=int, default=1, help="clang-tidy processes at once")
    arguments = parser.parse_args()

    files = sources.all_files(ROOT)
    cpp = [path for path in files if path.suffix in sources.CPP_SUFFIXES]
    checks: dict[str, Callable[[], bool]]
    if arguments.format:
        checks = {
            "clang-format": lambda: _run("clang-format", "-i", *cpp),
            "ruff imports": lambda: _run("ruff", "check", "--select=I", "--fix", "--quiet"),
            "ruff format": lambda: _run("ruff", "format"),
            "blocking client": blocking_client.write,
        }
    else:
        checks = {
            "clang-format": lambda: _run("clang-format", "--dry-run", "--Werror", *cpp),
            "ruff check": lambda: _run("ruff", "check"),
            "ruff format": lambda: _run("ruff", "format", "--check"),
            "blocking client": blocking_client.check,
            "mypy": lambda: _run("mypy"),
            "import-linter": lambda: _run("lint-imports", "--no-cache", "--no-logo"),
            "shellcheck": lambda: _run("shellcheck", "-x", *filter(_is_shell_script, files)),
            "layering": lambda: _check_layering(cpp),
            "clang-tidy": lambda: _check_tidy(arguments.all, arguments.jobs),
        }

    failed = []
    for name, check in checks.items():
        print(f"==> {name}", flush=True)
        if not check():
            failed.append(name)
    print(f"Failed: {', '.join(failed)}" if failed else "All clean")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
