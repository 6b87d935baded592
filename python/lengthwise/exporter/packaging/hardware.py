"""What a package was compiled for, and whether that suits this machine."""

import platform
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

# By a part of the package's AOTI_CPU_ISA, least demanding first.
_VECTOR_UNITS = ("AVX2", "SVE", "AVX512", "VNNI", "AMX")
# From 9.0 on, kernels are built for a target such as sm_90a, which no later GPU runs.
_FIRST_EXACT_TARGET = 90


@dataclass(frozen=True)
class Hardware:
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

    def fits(self, device: str) -> bool:
        """Whether a server on this machine would run the package on `device`."""
        if self.machine != platform.machine() or (device == "cpu") == bool(self.gpu_capability):
            return False
        if device == "cpu":
            flags = Path("/proc/cpuinfo").read_text(encoding="utf-8").upper()
            units = re.findall(r"(?:AVX|AMX|SVE)\w*", self.instructions)
            return all(unit in flags for unit in units)
        major, minor = torch.cuda.get_device_capability(device)
        compiled, here = self.rank[0], 10 * major + minor
        return compiled == here or 10 * major <= compiled < min(here, _FIRST_EXACT_TARGET)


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
