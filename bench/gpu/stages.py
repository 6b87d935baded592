"""The stages, the most important first. Each can run by itself on a bare host."""

import sys
from collections.abc import Callable
from pathlib import Path

from gpu.runner import Part, Step
from harness.paths import REPOSITORY

BUILD = REPOSITORY / "build-gpu"

_BENCH = REPOSITORY / "bench"
_VARIABLES = {"BUILD_BIN": str(BUILD / "bin")}
_FAULTS = {
    "nan": "A NaN stays in its row",
    "memory": "Batches that run out of memory are split",
    "reloads": "40 reloads leave another model and the GPU's memory alone",
    "lost": "A lost GPU ends the server",
}


def _python(title: str, module: str, *arguments: str | Path) -> Part:
    return Part(title, [sys.executable, "-m", module, *arguments], _VARIABLES)


def _export(model: str, layout: str = "packed") -> Part:
    return _python(f"Export {model}, {layout}", "gpu.embedders", model, layout)


def _serve(model: str, layout: str = "packed") -> Step:
    return [_python(f"Serve {model}, {layout}", "gpu.serving", model, layout)]


def _profile(model: str) -> Step:
    return [_python(f"Profile {model} by kernel", "gpu.kernels", model)]


def _packed(_: Path) -> list[Step]:
    command: list[str | Path] = [BUILD / "tests/runtime_test", "--gtest_filter=Cuda/*"]
    tests = Part("The GPU's C++ tests", command, has_results=False)
    return [[_export("bert-base")], [tests], _serve("bert-base"), _profile("bert-base")]


def _comparison(output: Path) -> list[Step]:
    flags = ["--device", "cuda", "--workloads", "text", "--effort", "quick"]
    flags += ["--contenders", "packed", "fifo", "offline"]
    title = "Compare with FIFO and with sentence-transformers"
    compare = _python(title, "compare", *flags, "--output", output / "comparison")
    return [[_export("bert-base"), _export("bert-base", "padded")], [compare]]


def _faults(_: Path) -> list[Step]:
    trials = [[_python(title, "gpu.faults", fault)] for fault, title in _FAULTS.items()]
    return [[_python("Export a small model in bfloat16", "gpu.faults", "export")], *trials]


# From the folder for results to the steps. The first step runs beside the build.
STAGES: dict[str, Callable[[Path], list[Step]]] = {
    "packed": _packed,
    "comparison": _comparison,
    "padded": lambda _: [[_export("bert-base", "padded")], _serve("bert-base", "padded")],
    "modernbert": lambda _: [[_export("modernbert")], _serve("modernbert"), _profile("modernbert")],
    "qwen3": lambda _: [[_export("qwen3")], _serve("qwen3"), _profile("qwen3")],
    "http": lambda _: [[_export("bert-base")], [_python("Text over HTTP", "gpu.text")]],
    "faults": _faults,
}


def steps(stage: str, kit: Path | None, capability: str, output: Path) -> list[Step]:
    import torch

    command: list[str | Path] = [_BENCH / "gpu/build.sh", BUILD, torch.utils.cmake_prefix_path]
    command += [kit] if kit else []
    build = Part("Build", command, {"TORCH_CUDA_ARCH_LIST": capability})
    first, *others = STAGES[stage](output)
    return [[build, *first], *others]
