"""The device and precision that an export is for."""

import re
from dataclasses import dataclass

from lengthwise.exporter.errors import ExportError, explained

# The worst element's error over the largest magnitude of the output. These are the server's too.
# For int8 it is what another processor may change. Against float32, the loss counts.
TOLERANCES = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2, "int8": 5e-2}


@dataclass(frozen=True)
class Target:
    device: str = "cpu"
    dtype: str = "float32"
    # Whether to use instructions that other processors of this family may lack.
    native: bool = False

    def __post_init__(self) -> None:
        if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]*))?", self.device):
            raise ExportError(f"the device must be cpu, cuda or cuda:N, got '{self.device}'")
        if self.dtype not in TOLERANCES:
            choices = ", ".join(TOLERANCES)
            raise ExportError(f"the dtype must be one of {choices}, got '{self.dtype}'")
        if self.dtype == "int8" and self.device != "cpu":
            raise ExportError(f"int8 runs on the CPU only. For {self.device}, use float16.")

    @property
    def traced_dtype(self) -> str:
        """That of the saved program. Its layers are quantized once it is lowered."""
        return "float32" if self.dtype == "int8" else self.dtype

    @property
    def tolerance(self) -> float:
        return TOLERANCES[self.dtype]

    @property
    def check_limit(self) -> float:
        """For the export's check, which compares an int8 graph with its own lone answers."""
        return TOLERANCES[self.traced_dtype]

    def require_device(self) -> None:
        """Fails unless this machine has the device, and that can compute in the dtype.

        Imports PyTorch only to look for a GPU.
        """
        if self.device == "cpu":
            return
        import torch

        problem = f"cannot compile for {self.device} with PyTorch {torch.__version__}"
        fix = (
            "Export on a machine with the GPU that will serve the model and a CUDA build of "
            "PyTorch, or pass --device cpu."
        )
        with explained(problem, fix):
            torch.cuda.init()
        if (torch.device(self.device).index or 0) >= (count := torch.cuda.device_count()):
            raise ExportError(f"{problem}, which sees {count} GPUs. {fix}")
        if self.dtype == "bfloat16" and not self.has_ampere():
            raise ExportError(
                f"bfloat16 needs a GPU of compute capability 8.0 or later, and {self.device} is "
                "older. Export the model from its source, in float16."
            )

    def has_ampere(self) -> bool:
        """Whether the GPU is new enough for bfloat16 and for flash attention."""
        import torch

        return torch.cuda.get_device_capability(self.device) >= (8, 0)


def require_int8_options(dtype: str | None, samples: object, max_loss: object) -> None:
    if dtype != "int8" and not (samples is None and max_loss is None):
        raise ExportError("samples and a max loss are for the dtype int8 only")
    if not (max_loss is None or (isinstance(max_loss, int | float) and 0 < max_loss <= 1)):
        raise ExportError(f"the max loss must be above 0 and at most 1, got {max_loss!r}")
