"""Triton's compiler on the kernel, for GPUs that need not be here. See `run`."""

import pytest
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from lengthwise.exporter.passes.cuda.tiled import TILINGS, attend

# What one block may use.
SHARED_BYTES = {80: 163 * 1024, 90: 227 * 1024}


@pytest.mark.parametrize("capability", SHARED_BYTES)
@pytest.mark.parametrize("tiling", TILINGS)
@pytest.mark.parametrize(
    ("dtype", "width", "group", "before", "after"),
    [("fp16", 64, 1, -1, -1), ("bf16", 128, 2, -1, 0), ("fp16", 24, 1, 64, 64)],
)
def test_it_uses_tensor_cores_and_fits_the_gpu(
    capability, tiling, dtype, width, group, before, after
):
    constants = {
        "heads": 12,
        "group": group,
        "width": width,
        "padded_width": triton.next_power_of_2(width),
        "scale": 0.18,
        "before": before,
        "after": after,
        "height": tiling.height,
        "step": tiling.step,
    }
    types = [f"*{dtype}"] * 4 + ["*i32"] + ["i32"] * 6 + ["constexpr"] * len(constants)
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(11 if width % 16 == 0 else 5)}
    kernel = triton.compile(
        ASTSource(attend, dict(zip(attend.arg_names, types, strict=True)), constants, aligned),
        target=GPUTarget("cuda", capability, 32),
        options={"num_warps": tiling.warps, "num_stages": 2},
    )
    assert f".target sm_{capability}" in kernel.asm["ptx"]
    assert "mma.sync" in kernel.asm["ptx"] or "wgmma.mma_async" in kernel.asm["ptx"]
    assert kernel.asm["cubin"]
    assert kernel.metadata.shared <= SHARED_BYTES[capability]
