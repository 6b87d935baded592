"""Every build of the kernels: as it is where this processor runs it, and otherwise emulated."""

import shutil
from functools import cache
from pathlib import Path

import pytest

from lengthwise.exporter.passes.kernels import build
from lengthwise.exporter.passes.kernels.library import Library

# For a build whose new instructions emulated.cc stands in for, the one that it needs beneath them.
EMULATED_ON = {"avx2_vnni": "avx2", "avx512_bf16": "avx512_vnni", "amx": "avx512_vnni"}


@pytest.fixture(scope="session")
def limited_to(tmp_path_factory):
    """isa -> a fresh copy of the kernels, loaded under LENGTHWISE_MAX_CPU_ISA."""

    @cache
    def load(isa):
        copy = shutil.copy(build.shared_library(), tmp_path_factory.mktemp(isa))
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("LENGTHWISE_MAX_CPU_ISA", isa)
            return Library(Path(copy))

    return load


@pytest.fixture(scope="session", params=build.VARIANTS)
def kernels(request, limited_to, tmp_path_factory):
    isa = request.param
    if limited_to(isa).isa == isa:
        return limited_to(isa)
    beneath = EMULATED_ON.get(isa)
    if beneath is None or limited_to(beneath).isa != beneath:
        pytest.skip(f"this processor can neither run nor emulate {isa}")
    folder = tmp_path_factory.mktemp(f"emulated-{isa}")
    flags = [f"-I{build.SOURCES}", f"-DLENGTHWISE_ISA={isa}", f"-DEMULATE_{isa.upper()}", "-O1"]
    sources = [Path(__file__).with_name("emulated.cc"), build.SOURCES / "entry_points.cc"]
    objects = [folder / f"{source.stem}.o" for source in sources]
    for source, path in zip(sources, objects, strict=True):
        build.compile_object(source, path, *flags, *build.VARIANTS[beneath])
    build.link_shared(objects, folder / "kernels.so")
    return Library(folder / "kernels.so")


@pytest.fixture
def threads():
    """Sets the number of threads, for one test."""
    import torch

    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
