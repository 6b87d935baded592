"""What masking costs: the same model compiled with and without it, on the same padded batch."""

import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import torch

from lengthwise.exporter.packaging import compiler, folder
from lengthwise.exporter.samples.rows import collate, random_rows
from lengthwise.exporter.sources.adapter import Adapter
from lengthwise.exporter.sources.description import Description
from lengthwise.exporter.sources.huggingface.files import ModelFiles
from lengthwise.exporter.sources.huggingface.loading import load
from lengthwise.exporter.sources.huggingface.source import Source
from lengthwise.exporter.target import Target
from lengthwise.exporter.tracing.trace import trace
from zoo.models import Model

# The rows of the timed batch, for each task whose models are masked.
BATCHES: dict[str, list[dict[str, int]]] = {
    "speech": [{"l_wave": samples} for samples in (64_000, 58_000, 52_000, 45_000)],
    "image-classification": [
        {"l_height": height, "l_width": width}
        for height, width in ((256, 200), (224, 224), (190, 256), (240, 180))
    ],
}

_ROUNDS = 9


@dataclass(frozen=True)
class Cost:
    """Median processor seconds for the batch, on one thread."""

    plain: float
    masked: float


def unmasked_package(model: Model, described: Description) -> Path:
    """Compiled on first use after each export, and kept in the model's folder."""
    package, masked = model.folder / "unmasked.pt2", model.folder / "model.pt2"
    if not package.exists() or package.stat().st_mtime < masked.stat().st_mtime:
        annotation = described.annotation
        adapter = Adapter(described.module, [tensor.name for tensor in annotation.inputs]).eval()
        program = trace(adapter, annotation, "cpu", described.example)
        with folder.staged(model.folder) as staging:
            compiler.compile_package(program, staging / package.name, Target())
    return package


def measure_cost(model: Model) -> Cost:
    """The two take turns, so that a change in the machine's load falls on both."""
    source = Source(ModelFiles(model.source), model.task, resizes=model.task == "speech")
    described, target = load(source), Target()
    annotation, example = described.annotation, described.example
    sizes = BATCHES[model.task]
    batch = collate(annotation, random_rows(annotation, sizes, "cpu", example))
    lengths = [torch.tensor([row[label] for row in sizes]) for label in annotation.lengths]
    plain = compiler.load_package(unmasked_package(model, described), target)
    masked = compiler.load_package(model.folder / "model.pt2", target)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    seconds: tuple[list[float], list[float]] = [], []
    for _ in range(1 + _ROUNDS):
        for times, run, inputs in (
            (seconds[0], plain, batch),
            (seconds[1], masked, (*batch, *lengths)),
        ):
            start = time.process_time()
            run(inputs)
            times.append(time.process_time() - start)
    torch.set_num_threads(threads)
    return Cost(*(statistics.median(times[1:]) for times in seconds))
