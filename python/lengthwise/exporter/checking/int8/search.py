"""Quantizes as many layers as the limit on the loss allows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from torch.fx import Graph

from lengthwise.exporter.annotation import Annotation
from lengthwise.exporter.checking.int8.loss import Answers, distortion, worst_loss
from lengthwise.exporter.checking.int8.smoothing import find_smoothing
from lengthwise.exporter.checking.planning import Plan
from lengthwise.exporter.errors import ExportError, explained
from lengthwise.exporter.graph.runtime import load_graph
from lengthwise.exporter.graph.serializing import serialize
from lengthwise.exporter.passes.quantizing import Layer, int8_weights, layers_of, quantized
from lengthwise.exporter.progress import step
from lengthwise.exporter.report import Loss, Quantization
from lengthwise.exporter.samples import check
from lengthwise.exporter.samples.rows import Batch, collate
from lengthwise.exporter.target import TOLERANCES
from lengthwise.exporter.tracing.trace import uncompiled

# One sample in this many sets the smoothing and ranks the layers. The others measure the loss.
_CALIBRATION_STEP = 4
_MOST_RANKING_SAMPLES = 16
# Past this share of the weights in float32, int8 would gain too little to be what was asked for.
_MOST_KEPT = 0.5
# Other samples, or a processor without fused multiply-add, give a slightly different loss.
_MARGIN = 0.95


@dataclass(frozen=True)
class Request:
    samples: Sequence[Batch]
    # None leaves it to the kind of output.
    max_loss: float | None


@dataclass(frozen=True)
class Judge:
    """Measures the loss on the samples that played no part in the smoothing."""

    annotation: Annotation
    samples: Sequence[Batch]
    expected: Answers
    max_loss: float | None

    def loss_of(self, run: check.Run) -> Loss:
        actual = check.lone_answers(run, self.annotation, self.samples)
        return worst_loss(self.annotation, actual, self.expected, self.max_loss)


@dataclass(frozen=True)
class Choice:
    graph: Graph
    layers: int
    kept: tuple[str, ...]
    judge: Judge

    def confirmed(self, stored: check.Run, annotation: Annotation) -> Quantization:
        """Raises ExportError if the graph, as it was stored, loses too much."""
        loss = replace(self.judge, annotation=annotation).loss_of(stored)
        if loss.value > loss.limit:
            raise _too_lossy(loss, f"{len(self.kept)} layers")
        return Quantization(loss, self.layers, self.kept)


def choose(plan: Plan, graph: Graph, request: Request) -> Choice:
    """`graph` is the plan's, lowered."""
    annotation, original = plan.annotation, uncompiled(plan.program)
    calibration = request.samples[::_CALIBRATION_STEP]
    others = [row for index, row in enumerate(request.samples) if index % _CALIBRATION_STEP]
    with step(f"Measuring the loss of int8 on {len(others)} samples"):
        with explained("the model fails on a sample", "Give samples that it takes."):
            expected = check.lone_answers(original, annotation, others)
        judge = Judge(annotation, others, expected, request.max_loss)
        layers = _Layers(graph, [collate(annotation, [row]) for row in calibration])
        # From here on the graph is compared only with itself, and by its loss.
        check.verify(layers.keeping(layers.smoothing), annotation, plan.cases, TOLERANCES["int8"])
        loss = judge.loss_of(layers.keeping(()))
    kept: list[Layer] = []
    if loss.value > _MARGIN * loss.limit:
        with step("Finding the layers that lose most"):
            ranked = _by_harm(layers, annotation, calibration[:_MOST_RANKING_SAMPLES])
            kept = _fewest_to_keep(layers, ranked, judge)
    count, names = len(layers.smoothing) - len(kept), tuple(layer.name for layer in kept)
    return Choice(layers.graph_keeping(kept), count, names, judge)


class _Layers:
    """Makes the graph with any of its layers in float32, and the others in int8."""

    def __init__(self, graph: Graph, calibration: Sequence[Batch]) -> None:
        if not (layers := layers_of(graph)):
            raise ExportError(
                "int8 is for linear layers and convolutions in float32, and this model has none. "
                "Leave out the dtype."
            )
        self._graph = graph
        self.smoothing = find_smoothing(graph, layers, calibration)
        self._recipe = {layer: int8_weights(layer, x) for layer, x in self.smoothing.items()}

    def graph_keeping(self, kept: Collection[Layer]) -> Graph:
        return quantized(
            self._graph, {x.name: own for x, own in self._recipe.items() if x not in kept}
        )

    def keeping(self, kept: Collection[Layer]) -> check.Run:
        return load_graph(serialize(self.graph_keeping(kept), "int8"))


def _by_harm(layers: _Layers, annotation: Annotation, samples: Sequence[Batch]) -> list[Layer]:
    """Worst first, by what each does to the answers as the only one in int8, for its size."""
    every = set(layers.smoothing)
    exact = check.lone_answers(layers.keeping(every), annotation, samples)

    def harm(layer: Layer) -> float:
        answers = check.lone_answers(layers.keeping(every - {layer}), annotation, samples)
        return distortion(answers, exact) / layer.weight.numel()

    return sorted(layers.smoothing, key=harm, reverse=True)


def _fewest_to_keep(layers: _Layers, ranked: Sequence[Layer], judge: Judge) -> list[Layer]:
    """A start of `ranked` that is within the limit, found by halving."""
    room = _MOST_KEPT * sum(layer.weight.numel() for layer in ranked)
    affordable = []
    for layer in ranked:
        if layer.weight.numel() <= room:
            room -= layer.weight.numel()
            affordable.append(layer)
    loss = judge.loss_of(layers.keeping(affordable))
    if loss.value > loss.limit:
        raise _too_lossy(loss, "up to half of the weights")
    too_few, enough = 0, len(affordable)
    while enough - too_few > 1:
        count = (too_few + enough) // 2
        loss = judge.loss_of(layers.keeping(affordable[:count]))
        is_enough = loss.value <= _MARGIN * loss.limit
        too_few, enough = (too_few, count) if is_enough else (count, enough)
    return affordable[:enough]


def _too_lossy(loss: Loss, kept: str) -> ExportError:
    return ExportError(
        f"int8 loses too much, even with {kept} in float32, so nothing was written: {loss}. "
        "Use bfloat16 or float32, or accept more with --max-loss (in Python, max_loss)."
    )
