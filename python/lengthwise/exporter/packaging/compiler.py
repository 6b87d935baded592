"""A program to an AOTInductor package, and what a package needs to run."""

import os
import platform
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch._inductor
from torch._inductor import cpp_builder
from torch._inductor.package.package import package_aoti
from torch.export import ExportedProgram
from torch.fx import GraphModule

from lengthwise.exporter.passes.cuda.choices import Choose, plain
from lengthwise.exporter.passes.kernels import build
from lengthwise.exporter.passes.kernels.operators import KERNELS
from lengthwise.exporter.passes.lowering import lowered
from lengthwise.exporter.passes.quantization import recipe as recipes
from lengthwise.exporter.samples.rows import Batch
from lengthwise.exporter.target import Target

TORCH_VERSION_KEY = "LENGTHWISE_TORCH_VERSION"
DTYPE_KEY = "LENGTHWISE_DTYPE"


def compile_package(
    program: ExportedProgram,
    path: Path,
    target: Target,
    recipe: recipes.Recipe | None = None,
    choose: Choose = plain,
) -> None:
    """`recipe` is for int8, and `choose` for CUDA."""
    module = lowered(program, target, recipe or {}, choose)
    with torch.no_grad(), nullcontext() if target.native else _portably():
        files: Any = torch._inductor.aot_compile(
            module, *program.example_inputs, options=_settings(module, target)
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


def _settings(module: GraphModule, target: Target) -> dict[str, Any]:
    # The weights are assembled with no note on the stack, so the linker would ask for an executable
    # one, which glibc 2.41 and later refuse.
    link_flags = ["-Wl,-z,noexecstack"]
    declarations: dict[Any, list[str]] = {}
    if any(node.target in KERNELS for node in module.graph.nodes):
        link_flags += build.link_flags()
        # AOTInductor writes each text as `extern TEXT;`, so one text can declare them all.
        header = (build.SOURCES / "entry_points.h").read_text(encoding="utf-8")
        declarations = {kernel: [] for kernel in KERNELS} | {KERNELS[0]: [f'"C" {{\n{header}}}']}
    return {
        "aot_inductor.package": True,
        "aot_inductor.custom_ops_to_c_shims": declarations,
        # The only setting that reaches the link step alone. Its text is pasted after `-l`.
        "aot_inductor.custom_op_libs": [shlex.join(["m", *link_flags])],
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
