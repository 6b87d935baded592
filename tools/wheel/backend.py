"""Builds the wheel for pip: scikit-build-core's backend, with the compilers and libraries fetched.

The wheel has only Python, which is enough for the clients, on any system but Linux on x86-64, or
with `pip install -C wheel.cmake=false`.
"""

import os
import platform
import subprocess
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import (
    build_editable,
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_editable,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

_ROOT = Path(__file__).parents[2]
_PURE = {"wheel.cmake": "false", "wheel.py-api": "py3"}
# The compiler's C library is that old.
_TAG = "cp311-abi3-manylinux_2_34_x86_64"

Settings = dict[str, Any] | None


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    return ["nanobind==3.1.0", "patchelf"] if _compiles(config_settings) else []


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: Settings = None
) -> str:
    return str(
        build.prepare_metadata_for_build_wheel(metadata_directory, _settings(config_settings))
    )


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    settings = _settings(config_settings)
    if _compiles(config_settings):
        settings |= _enter(_toolchain())
    return str(build.build_wheel(wheel_directory, settings, metadata_directory))


def _compiles(given: Settings) -> bool:
    is_wanted = (given or {}).get("wheel.cmake") != "false"
    return is_wanted and (platform.system(), platform.machine()) == ("Linux", "x86_64")


def _settings(given: Settings) -> dict[str, Any]:
    return ({"wheel.tags": _TAG} if _compiles(given) else _PURE) | (given or {})


def _toolchain() -> Path:
    """The development environment, or if there is none, the part that builds the server."""
    if (_ROOT / ".cache/env/.conda-stamp").exists():
        subprocess.run([_ROOT / "tools/setup", "--no-pip"], check=True)
        return _ROOT / ".cache/env"
    prefix = _ROOT / ".cache/wheel"
    subprocess.run(["rm", "-rf", prefix], check=True)
    subprocess.run([_ROOT / "tools/image/environment", "server", "cpu", prefix], check=True)
    return prefix


def _enter(prefix: Path) -> dict[str, str]:
    import nanobind

    # The user's own flags are for another compiler.
    for name in ("CFLAGS", "CPPFLAGS", "CXXFLAGS", "LDFLAGS"):
        os.environ.pop(name, None)
    os.environ.update(
        PATH=f"{prefix}/bin:{os.environ['PATH']}",
        CXX=f"{prefix}/bin/g++",
        CMAKE_EXECUTABLE=f"{prefix}/bin/cmake",
        CMAKE_PREFIX_PATH=str(prefix),
        CMAKE_GENERATOR="Ninja",
    )
    jobs = subprocess.check_output(
        ["bash", "-c", 'source "$0" && build_jobs', _ROOT / "tools/common.sh"], text=True
    )
    os.environ["CMAKE_BUILD_PARALLEL_LEVEL"] = jobs.strip()
    return {
        "cmake.define.Python_EXECUTABLE": f"{prefix}/bin/python",
        "cmake.define.nanobind_DIR": nanobind.cmake_dir(),
        "search.site-packages": "false",
    }
