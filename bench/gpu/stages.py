"""The stages, the most important first. Each can run by itself on a bare host.

Times are estimates for an H100 with 16 cores, in seconds.
"""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpu.embedders import FORMS
from gpu.runner import Part, Step
from harness.paths import REPOSITORY

BUILD = REPOSITORY / "build-gpu"

_BENCH = REPOSITORY / "bench"
_VARIABLES = {
    "BUILD_BIN": str(BUILD / "bin"),
    "LENGTHWISE_EXPORT_LIBRARY": str(BUILD / "lib/liblengthwise_export.so"),
}
_LIBRARY_SECONDS = 30


@dataclass(frozen=True)
class Stage:
    exports: Sequence[Part]
    # They run one at a time, since each needs the GPU to itself. Each comes with its time.
    trials: Sequence[tuple[Part, float]]
    # For the slowest of its exports, beside the build and the others.
    export_seconds: float = 180


def _python(title: str, module: str, *arguments: str | Path) -> Part:
    return Part(title, [sys.executable, "-m", module, *arguments], _VARIABLES)


def _export(model: str, form: str = "packed") -> Part:
    return _python(f"Export {model}, {FORMS[form].title}", "gpu.embedders", model, form)


def _serve(model: str, form: str = "packed") -> Part:
    return _python(f"Serve {model}, {FORMS[form].title}", "gpu.serving", model, form)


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
            [bert, _export("bert-base", "graph")],
            [
                (tests, 20),
                (_serve("bert-base"), 70),
                (_serve("bert-base", "graph"), 60),
                (_profile("bert-base"), 30),
            ],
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
        "qwen3": Stage(
            [_export("qwen3")],
            [(_serve("qwen3"), 140), (_profile("qwen3"), 40)],
            export_seconds=240,
        ),
    }


def expected_seconds(chosen: Sequence[Stage]) -> float:
    """On a bare host."""
    preparing = _LIBRARY_SECONDS + max(stage.export_seconds for stage in chosen)
    return preparing + sum(seconds for stage in chosen for _, seconds in stage.trials)


def build(kit: Path | None) -> Part:
    """Further arguments would name its targets."""
    import torch

    command: list[str | Path] = [_BENCH / "gpu/build.sh", BUILD, torch.utils.cmake_prefix_path]
    capability = ".".join(map(str, torch.cuda.get_device_capability()))
    return Part("Build", [*command, kit or ""], {"TORCH_CUDA_ARCH_LIST": capability})


def steps(chosen: Mapping[str, Stage], building: Part, has_kit: bool = False) -> list[Step]:
    """The exports need one library. They all start with the rest of the build, so that none runs
    beside a measurement.
    """
    command = [*building.command, "lengthwise_export"]
    library = replace(building, title="Build the exporter's library", command=command)
    ready = _with_kits_runtime if has_kit else lambda part: part
    exports = {part.title: ready(part) for stage in chosen.values() for part in stage.exports}
    export_seconds = max(stage.export_seconds for stage in chosen.values())
    return [
        Step("preparing", [library], _LIBRARY_SECONDS),
        Step("preparing", [building, *exports.values()], export_seconds),
        *(
            Step(name, [ready(part)], seconds)
            for name, stage in chosen.items()
            for part, seconds in stage.trials
        ),
    ]


def _with_kits_runtime(part: Part) -> Part:
    """PyTorch would load the host's C++ runtime first, which may be too old for our library."""
    preloaded = f"{os.environ.get('LD_PRELOAD', '')} {BUILD / 'kit/lib/libstdc++.so.6'}"
    return replace(part, variables={**part.variables, "LD_PRELOAD": preloaded.strip()})
