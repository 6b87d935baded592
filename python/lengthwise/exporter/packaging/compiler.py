"""A program to an AOTInductor package for a GPU, and what a package needs to run."""

import os
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

import torch
import torch._inductor
from torch._inductor import cpp_builder
from torch._inductor.package.package import package_aoti
from torch.export import ExportedProgram

from lengthwise.exporter.errors import ExportError, explained
from lengthwise.exporter.packaging.graph_file import VERSIONS_FIX
from lengthwise.exporter.passes.cuda.choices import Choose, plain
from lengthwise.exporter.passes.cuda.lowering import lowered
from lengthwise.exporter.passes.cuda.tuning import Tuner
from lengthwise.exporter.progress import note, step
from lengthwise.exporter.samples import check
from lengthwise.exporter.samples.rows import Batch
from lengthwise.exporter.target import Target

Checked = TypeVar("Checked")

TORCH_VERSION_KEY = "LENGTHWISE_TORCH_VERSION"
DTYPE_KEY = "LENGTHWISE_DTYPE"

_COMPILING_FIX = (
    "It needs a C++ compiler: put g++ on PATH or set CXX. If there is one, AOTInductor cannot "
    f"compile this model: export it for the CPU, whose graph runs on a GPU too. {VERSIONS_FIX}"
)


def build(
    program: ExportedProgram, package: Path, target: Target, verify: Callable[[check.Run], Checked]
) -> tuple[Checked, list[str]]:
    """Compiles the package. Returns what `verify` makes of it, and notes on the kernels chosen.

    If the kernels that were fastest fail, PyTorch's own get their turn.
    """

    def attempt(choose: Choose) -> Checked:
        with (
            step("Compiling, which can take minutes"),
            explained("compiling failed", _COMPILING_FIX),
        ):
            compile_package(program, package, target, choose)
        with (
            step("Checking the package"),
            explained("the compiled package does not run", VERSIONS_FIX),
        ):
            return verify(load_package(package, target))

    tuner = Tuner()
    try:
        return attempt(tuner.choose), tuner.notes
    except ExportError as error:
        if not tuner.departed:
            raise
        cause = error.cause.strip()
    note(f"trying PyTorch's own kernels, in case the faster ones are the reason that {cause}")
    return attempt(plain), [f"using PyTorch's own kernels, because with the faster ones {cause}"]


def compile_package(
    program: ExportedProgram, path: Path, target: Target, choose: Choose = plain
) -> None:
    module = lowered(program, choose)
    with torch.no_grad(), nullcontext() if target.native else _portably():
        files: Any = torch._inductor.aot_compile(
            module, *program.example_inputs, options=_settings(target)
        )
    package_aoti(str(path), files)


def load_package(path: Path, target: Target) -> Callable[[Batch], Sequence[torch.Tensor]]:
    """Loads a package as the server does: through the C++ loader, with input checks on."""
    os.environ["AOTI_RUNTIME_CHECK_INPUTS"] = "1"
    index = torch.device(target.device).index
    loader = torch._C._aoti.AOTIModelPackageLoader(
        str(path), "model", True, 1, -1 if index is None else index
    )
    return lambda batch: loader.run(list(batch))


def _settings(target: Target) -> dict[str, Any]:
    return {
        "aot_inductor.package": True,
        # The weights are assembled with no note on the stack, so the linker would ask for an
        # executable one, which glibc 2.41 and later refuse. This is the only setting that reaches
        # the link step alone. Its text is pasted after `-l`.
        "aot_inductor.custom_op_libs": ["m -Wl,-z,noexecstack"],
        "aot_inductor.metadata": {
            TORCH_VERSION_KEY: str(torch.__version__),
            DTYPE_KEY: target.traced_dtype,
        },
        # Otherwise the package's own input checks refuse a batch or a length of 1.
        "aot_inductor.check_lowerbound": False,
        # Otherwise this machine's thread count may be written into the kernels.
        "cpp.dynamic_threads": True,
        # Freezing would lay weights out for this processor alone.
        "freezing": False,
    }


@contextmanager
def _portably() -> Iterator[None]:
    """Inductor's -march=native needs more than the vector unit that a package records.

    PyTorch 2.11 has no setting for that flag, so it is replaced where Inductor lists its flags.
    """
    vector_bits: int | None
    if platform.machine() == "aarch64":
        family, vector_bits = "armv8-a", 128
    elif torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512"):
        family, vector_bits = "x86-64-v3", 256
    else:
        family, vector_bits = "x86-64" if platform.machine() == "x86_64" else "native", None
    native_flags = cpp_builder._get_optimization_cflags

    def flags(*args: Any, **kwargs: Any) -> tuple[list[str], list[str]]:
        compiling, linking = native_flags(*args, **kwargs)
        return [f"march={family}" if f.startswith("march=") else f for f in compiling], linking

    with (
        mock.patch.object(cpp_builder, "_get_optimization_cflags", flags),
        torch._inductor.config.patch({"cpp.simdlen": vector_bits}),
    ):
        yield
