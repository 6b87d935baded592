"""What masking costs: the same model with and without it, on the same padded batch."""

import statistics
import time
from dataclasses import dataclass

import torch

from lengthwise.exporter.graph.runtime import Run, load_graph, open_graph
from lengthwise.exporter.graph.serializing import serialize
from lengthwise.exporter.passes.lowering import lowered
from lengthwise.exporter.samples.rows import collate, random_rows
from lengthwise.exporter.sources.adapter import Adapter
from lengthwise.exporter.sources.description import Description
from lengthwise.exporter.sources.huggingface.files import ModelFiles
from lengthwise.exporter.sources.huggingface.loading import load
from lengthwise.exporter.sources.huggingface.source import Source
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


def unmasked_graph(described: Description) -> Run:
    annotation = described.annotation
    adapter = Adapter(described.module, [tensor.name for tensor in annotation.inputs]).eval()
    return load_graph(
        serialize(lowered(trace(adapter, annotation, "cpu", described.example)), "float32")
    )


def measure_cost(model: Model) -> Cost:
    """The two take turns, so that a change in the machine's load falls on both."""
    source = Source(ModelFiles(model.source), model.task, resizes=model.task == "speech")
    described = load(source)
    annotation, example = described.annotation, described.example
    sizes = BATCHES[model.task]
    batch = collate(annotation, random_rows(annotation, sizes, "cpu", example))
    lengths = [torch.tensor([row[label] for row in sizes]) for label in annotation.lengths]
    plain, masked = unmasked_graph(described), open_graph(model.folder / "graph.json")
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
