"""The choice of a build."""

from pathlib import Path

import pytest

from lengthwise import ExportError
from lengthwise.exporter.passes.kernels import build
from lengthwise.exporter.passes.kernels.library import Library

AVX512 = {"avx2", "fma", "avx512f", "avx512bw", "avx512dq", "avx512vl"}
# By Linux's names for them.
NEEDS = {
    "baseline": set(),
    "avx2": {"avx2", "fma"},
    "avx2_vnni": {"avx2", "fma", "avx_vnni"},
    "avx512": AVX512,
    "avx512_vnni": {*AVX512, "avx512_vnni"},
    "avx512_bf16": {*AVX512, "avx512_vnni", "avx512_bf16"},
    "amx": {*AVX512, "avx512_vnni", "avx512_bf16", "amx_int8", "amx_bf16"},
}


@pytest.mark.parametrize("most", build.VARIANTS)
def test_the_fastest_build_that_the_processor_runs_is_chosen(limited_to, most):
    flags, names = set(Path("/proc/cpuinfo").read_text().split()), list(build.VARIANTS)
    allowed = [name for name in names[: names.index(most) + 1] if NEEDS[name] <= flags]
    # A sandbox may show AMX and yet refuse a process the use of it.
    assert limited_to(most).isa in (allowed[-2:] if allowed[-1] == "amx" else allowed[-1:])


def test_an_unknown_limit_is_refused_with_the_choices(monkeypatch):
    monkeypatch.setenv("LENGTHWISE_MAX_CPU_ISA", "AVX3")
    with pytest.raises(ExportError, match="one of: baseline, avx2"):
        Library(build.shared_library())
