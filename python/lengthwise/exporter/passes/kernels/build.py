"""Compiles the C++ in `cpp/`, once for each version of it and of the compiler."""

import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import torch
from torch._inductor.runtime.cache_dir_utils import cache_dir
from torch.utils import cpp_extension

from lengthwise.exporter.errors import ExportError, explained

SOURCES = Path(__file__).with_name("cpp")

_AVX2 = ("-mavx2", "-mfma")
_AVX512 = (*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl")
_X86_VARIANTS = {
    "avx2": _AVX2,
    "avx2_vnni": (*_AVX2, "-mavxvnni"),
    "avx512": _AVX512,
    "avx512_vnni": (*_AVX512, "-mavx512vnni"),
    "avx512_bf16": (*_AVX512, "-mavx512vnni", "-mavx512bf16"),
    "amx": (*_AVX512, "-mavx512vnni", "-mavx512bf16", "-mamx-tile", "-mamx-int8", "-mamx-bf16"),
}
# Each build's flags, by the name that dispatch.cc knows it by. The least demanding comes first,
# because the linker keeps the first copy of a library function that several of them hold.
VARIANTS: dict[str, Sequence[str]] = {
    "baseline": (),
    **(_X86_VARIANTS if platform.machine() == "x86_64" else {}),
}

# The source says where to fuse a multiply and an add, so that every build rounds alike.
_FLAGS = ("-std=c++20", "-O3", "-ffp-contract=off", "-fno-math-errno", "-fopenmp", "-fPIC")
_COMPILER_FIX = "It needs a C++ compiler, GCC 11 or later: put g++ on PATH or set CXX."


def link_flags() -> list[str]:
    """What adds the kernels to a package."""
    return [str(_relocatable()), "-Wl,--wrap=malloc"]


def shared_library() -> Path:
    """The kernels on their own, for a process that has imported PyTorch."""
    return _cached("kernels.so", lambda path: link_shared([_relocatable()], path))


def link_shared(objects: Sequence[Path], output: Path) -> None:
    folders = [f"-L{folder}" for folder in cpp_extension.library_paths()]
    _run("-shared", "-fopenmp", *objects, *folders, "-ltorch_cpu", "-o", output)


def compile_object(source: Path, output: Path, *flags: str) -> None:
    folders = [f"-isystem{folder}" for folder in cpp_extension.include_paths()]
    _run(*_FLAGS, "-fvisibility=hidden", *folders, *flags, "-c", source, "-o", output)


def require_known_limit() -> None:
    """The kernels would throw, which Python cannot survive."""
    if (most := os.environ.get("LENGTHWISE_MAX_CPU_ISA")) and most not in VARIANTS:
        raise ExportError(f"LENGTHWISE_MAX_CPU_ISA must be unset or one of: {', '.join(VARIANTS)}")


def _relocatable() -> Path:
    return _cached("kernels.o", _compile_all)


def _compile_all(output: Path) -> None:
    flags = {name: [f"-DLENGTHWISE_ISA={name}", *own] for name, own in VARIANTS.items()}

    def compile_unit(name: str) -> Path:
        source, path = "variant" if name in VARIANTS else name, output.with_name(f"{name}.o")
        compile_object(SOURCES / f"{source}.cc", path, *flags.get(name, ()))
        return path

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        objects = list(
            pool.map(compile_unit, ["allocation", "dispatch", "entry_points", *VARIANTS])
        )
    _run("-r", "-nostdlib", *objects, "-o", output)


def _cached(name: str, make: Callable[[Path], None]) -> Path:
    """Beside Inductor's own files. Exports that run at once may each make it."""
    path = Path(cache_dir(), "lengthwise", _fingerprint(), name)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            make(Path(scratch, name))
            Path(scratch, name).replace(path)
    return path


@cache
def _fingerprint() -> str:
    digest = hashlib.sha256(f"{torch.__version__} {_run('--version')}".encode())
    for path in (Path(__file__), *sorted(SOURCES.iterdir())):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _run(*arguments: str | Path) -> str:
    command = [*shlex.split(os.environ.get("CXX", "g++")), *arguments]
    with explained("compiling the CPU kernels failed", _COMPILER_FIX):
        finished = subprocess.run(command, capture_output=True, text=True, check=False)
        if finished.returncode != 0:
            raise RuntimeError(finished.stderr)
    return finished.stdout
