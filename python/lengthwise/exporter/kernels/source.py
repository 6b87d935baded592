"""The kernels' C++, and the AOTInductor setting that compiles it into a package."""

from importlib import resources
from typing import Any

import torch
from torch.export import ExportedProgram

from lengthwise.exporter.kernels.operators import LANES

_INCLUDES = ("algorithm", "cstdint", "omp.h", "stdexcept", "vector")
_KERNEL_FILES = ("tile.h", "linear.h", "attention.h")


def kernel_source() -> str:
    """The arithmetic alone, which needs no PyTorch header."""
    return "\n".join(
        [
            *(f"#include <{name}>" for name in _INCLUDES),
            f"#define LENGTHWISE_LANES {LANES}",
            # AOTInductor builds the file that this lands in with -O1 and no fused multiply-add.
            "#pragma GCC push_options",
            '#pragma GCC optimize("O3", "fp-contract=fast")',
            *map(_read, _KERNEL_FILES),
            "#pragma GCC pop_options",
        ]
    )


def inductor_settings(program: ExportedProgram) -> dict[str, Any]:
    """Empty if `program` calls none of the kernels."""
    operators = torch.ops.lengthwise_export
    ours = (operators.packed_attention.default, operators.panel_linear.default)
    if not any(node.target in ours for node in program.graph.nodes):
        return {}
    # The setting is meant for declarations, and writes each as `extern TEXT;`. Definitions fit too.
    text = f'"C++" {{\n{kernel_source()}\n{_read("entry_points.h")}}}'
    return {"aot_inductor.custom_ops_to_c_shims": {ours[0]: [text], ours[1]: []}}


def _read(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
