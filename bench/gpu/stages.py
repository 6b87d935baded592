"""The stages, the most important first. Each can run by itself on a bare host.

Times are estimates for an H100 with 16 cores, in seconds.
"""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpu.runner import Part, Step
from harness.paths import REPOSITORY

BUILD = REPOSITORY / "build-gpu"

_BENCH = REPOSITORY / "bench"
_VARIABLES = {"BUILD_BIN": str(BUILD / "bin")}
# For the build and the exports together. The largest export is what takes it.
_PREPARING_SECONDS = 240


@dataclass(frozen=True)
class Stage:
    exports: Sequence[Part]
    # They run one at a time, since each needs the GPU to itself. Each comes with its time.
    trials: Sequence[tuple[Part, float]]


def _python(title: str, module: str, *arguments: str | Path) -> Part:
    return Part(title, [sys.executable, "-m", module, *arguments], _VARIABLES)


def _export(model: str, layout: str = "packed") -> Part:
    return _python(f"Export {model}, {layout}", "gpu.embedders", model, layout)


def _serve(model: str, layout: str = "packed") -> Part:
    return _python(f"Serve {model}, {layout}", "gpu.serving", model, layout)


def _profile(model: str) -> Part:
    return _python(f"Profile {model} by kernel", "gpu.kernels", model)


def _fault(name: str, title: str) -> Part:
    return _python(title, "gpu.faults", name)


def stages(output: Path) -> dict[str, Stage]:
    """`output` is the folder for results."""
    bert, padded = _export("bert-base"), _export("bert-base", "padded")
    command: list[str | Path] = [BUILD / "tests/runtime_test", "--gtest_filter=Cuda/*"]
    tests = Part("The GPU's C++ tests", command, has_results=False)
    flags = ["--device", "cuda", "--workloads", "text", "--effort", "quick"]
    flags += ["--contenders", "packed", "fifo", "offline"]
    title = "Compare with FIFO and with sentence-transformers"
    compare = _python(title, "compare", *flags, "--output", output / "comparison")
    return {
        "packed": Stage(
            [bert], [(tests, 20), (_serve("bert-base"), 70), (_profile("bert-base"), 30)]
        ),
        "faults": Stage(
            [_fault("export", "Export a small model in bfloat16")],
            [
                (_fault("lost", "A lost GPU ends the server"), 30),
                (_fault("nan", "A NaN stays in its row"), 30),
                (_fault("memory", "Batches that run out of memory are split"), 30),
                (_fault("reloads", "40 reloads keep their graphs, and leak no memory"), 90),
            ],
        ),
        "comparison": Stage([bert, padded], [(compare, 180)]),
        "http": Stage([bert], [(_python("Text over HTTP", "gpu.text"), 60)]),
        "padded": Stage([padded], [(_serve("bert-base", "padded"), 60)]),
        "modernbert": Stage(
            [_export("modernbert")], [(_serve("modernbert"), 90), (_profile("modernbert"), 30)]
        ),
        "qwen3": Stage([_export("qwen3")], [(_serve("qwen3"), 140), (_profile("qwen3"), 40)]),
    }


def expected_seconds(chosen: Sequence[Stage]) -> float:
    """On a bare host."""
    return _PREPARING_SECONDS + sum(seconds for stage in chosen for _, seconds in stage.trials)


def build(kit: Path | None) -> Part:
    import torch

    command: list[str | Path] = [_BENCH / "gpu/build.sh", BUILD, torch.utils.cmake_prefix_path]
    capability = ".".join(map(str, torch.cuda.get_device_capability()))
    return Part("Build", [*command, *([kit] if kit else [])], {"TORCH_CUDA_ARCH_LIST": capability})


def steps(chosen: Mapping[str, Stage], building: Part) -> list[Step]:
    """The build and every export start together, so that none runs beside a measurement."""
    exports = {part.title: part for stage in chosen.values() for part in stage.exports}
    trials = [
        Step(name, [part], seconds)
        for name, stage in chosen.items()
        for part, seconds in stage.trials
    ]
    return [Step("preparing", [building, *exports.values()], _PREPARING_SECONDS), *trials]
