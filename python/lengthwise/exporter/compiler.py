"""A program to an AOTInductor package, and what a package needs to run."""

import os
import platform
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch._inductor
from torch.export import ExportedProgram

from lengthwise.exporter.kernels import rewrite, source
from lengthwise.exporter.rounding import with_centred_keys
from lengthwise.exporter.samples import Batch
from lengthwise.exporter.target import Target

TORCH_VERSION_KEY = "LENGTHWISE_TORCH_VERSION"

# By a part of the package's AOTI_CPU_ISA, least demanding first.
_VECTOR_UNITS = ("AVX2", "SVE", "AVX512", "VNNI", "AMX")


@dataclass(frozen=True)
class Hardware:
    """What a package was compiled for."""

    machine: str
    instructions: str
    # Empty for the CPU.
    gpu_capability: str

    @property
    def name(self) -> str:
        kind = f"cuda{self.gpu_capability}" if self.gpu_capability else self.instructions
        return re.sub(r"[^a-z0-9_]+", "-", f"{self.machine}-{kind}".lower())

    @property
    def rank(self) -> tuple[int, ...]:
        """Higher is faster, and fits fewer machines."""
        units = [unit in self.instructions for unit in reversed(_VECTOR_UNITS)]
        return int(re.sub(r"\D", "", self.gpu_capability) or 0), *units


def compile_package(program: ExportedProgram, path: Path, target: Target) -> None:
    program = with_centred_keys(program)
    if rewrite.wins_here():
        program = rewrite.with_panel_linears(program)
    settings = {
        **source.inductor_settings(program),
        **({} if target.native else _portable_settings()),
        "aot_inductor.metadata": {TORCH_VERSION_KEY: str(torch.__version__)},
        # Otherwise the package's own input checks refuse a batch or a length of 1.
        "aot_inductor.check_lowerbound": False,
        # Otherwise this machine's thread count may be written into the kernels.
        "cpp.dynamic_threads": True,
        # Freezing swaps MKL for oneDNN on the CPU, and a package cannot keep oneDNN's packed
        # weights. Batches of all-MiniLM-L6-v2 ran 40% longer that way.
        "freezing": False,
    }
    with torch.no_grad():
        torch._inductor.aoti_compile_and_package(
            program, package_path=str(path), inductor_configs=settings
        )


def load_package(path: Path, target: Target) -> Callable[[Batch], Sequence[torch.Tensor]]:
    """Loads a package as the server does: through the C++ loader, with input checks on."""
    os.environ["AOTI_RUNTIME_CHECK_INPUTS"] = "1"
    index = torch.device(target.device).index
    loader = torch._C._aoti.AOTIModelPackageLoader(
        str(path), "model", True, 1, -1 if index is None else index
    )
    return lambda batch: loader.run(list(batch))


def hardware_of(path: Path) -> Hardware | None:
    """None if `path` is not a package. Does not load its code."""
    loader: Any = torch._C._aoti.AOTIModelPackageLoader
    try:
        metadata = loader.load_metadata_from_package(str(path), "model")
    except RuntimeError:
        return None
    machine = metadata.get("AOTI_MACHINE", "")
    if metadata.get("AOTI_DEVICE_KEY") == "cpu":
        return Hardware(machine, metadata.get("AOTI_CPU_ISA", ""), "")
    return Hardware(machine, "", metadata.get("AOTI_COMPUTE_CAPABILITY", ""))


def _portable_settings() -> dict[str, Any]:
    """The default, -march=native, needs more than the vector unit that a package records."""
    if platform.machine() == "aarch64":
        return {"cpp.march": "armv8-a", "cpp.simdlen": 128}
    if torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512"):
        return {"cpp.march": "x86-64-v3", "cpp.simdlen": 256}
    return {"cpp.march": "x86-64"} if platform.machine() == "x86_64" else {}
