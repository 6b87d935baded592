"""The subject in each peer's format. Every function returns a folder, converted on first use."""

import json
from collections.abc import Sequence
from pathlib import Path

from comparison import cache, peers
from comparison.contender import Request
from comparison.progress import say
from comparison.subject import Subject
from harness.paths import CACHE

_CALIBRATION_SENTENCES = 128


def onnx(subject: Subject) -> Path:
    """Holds {plain,fused}-{float32,int8}.onnx."""
    return _convert(subject, "onnx")


def openvino(subject: Subject, *, int8: bool) -> Path:
    """Holds model.xml."""
    return _convert(subject, "openvino", subject.sentences(_CALIBRATION_SENTENCES) if int8 else ())


def ctranslate2(subject: Subject) -> Path:
    return _convert(subject, "ctranslate2")


def gguf(subject: Subject) -> Path:
    """Holds {F32,F16,BF16,Q8_0}.gguf."""
    return _convert(subject, "gguf")


def _convert(subject: Subject, form: str, calibration: Sequence[Request] = ()) -> Path:
    subject.require_trained_on_cpu()
    python = peers.python(peers.environment("runtimes"))
    script, samples = peers.FILES / f"convert_{form}.py", json.dumps(calibration)
    name = f"{form}-calibrated" if calibration else form

    def fill(folder: Path) -> None:
        say(f"Converting {subject.model.title} to {name}")
        command = [python, script, subject.source, folder]
        if calibration:
            command.append(folder / "calibration.json")
            command[-1].write_text(samples)
        peers.run(f"converting the model to {name}", command, peers.variables())

    model = [subject.source / "config.json", subject.source / "model.safetensors"]
    parent = CACHE / "peers" / "models" / subject.model.title / name
    inputs: list[Path | str] = [script, peers.FILES / "runtimes.yml", *model, samples]
    return cache.folder(cache.keyed(parent, inputs), fill)
