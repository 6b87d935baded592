"""Quantizes as many layers as the limit on the loss allows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch

from lengthwise.exporter.annotation import Annotation
from lengthwise.exporter.checking.int8.loss import Answers, distortion, worst_loss
from lengthwise.exporter.checking.planning import Plan
from lengthwise.exporter.errors import ExportError, explained
from lengthwise.exporter.passes.kernels import weights
from lengthwise.exporter.passes.kernels.rewrite import KernelGraph
from lengthwise.exporter.passes.kernels.weights import Matrix
from lengthwise.exporter.passes.quantization.recipe import Recipe
from lengthwise.exporter.passes.quantization.smoothing import find_smoothing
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
# The compiled package rounds a little differently, and must be within the limit too.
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
    recipe: Recipe
    kept: tuple[str, ...]
    judge: Judge

    def confirmed(self, package: check.Run) -> Quantization:
        """Raises ExportError if the compiled package loses too much."""
        loss = self.judge.loss_of(package)
        if loss.value > loss.limit:
            raise _too_lossy(loss, f"{len(self.kept)} layers")
        return Quantization(loss, len(self.recipe), self.kept)


def choose(plan: Plan, request: Request) -> Choice:
    annotation, original = plan.annotation, uncompiled(plan.program)
    calibration = request.samples[::_CALIBRATION_STEP]
    others = [row for index, row in enumerate(request.samples) if index % _CALIBRATION_STEP]
    with step(f"Measuring the loss of int8 on {len(others)} samples"):
        with explained("the model fails on a sample", "Give samples that it takes."):
            expected = check.lone_answers(original, annotation, others)
        judge = Judge(annotation, others, expected, request.max_loss)
        graph = KernelGraph(plan.program, "int8")
        # From here on the package is compared only with itself, and by its loss.
        check.verify(graph.run, annotation, plan.cases, TOLERANCES["int8"])
        layers = _Layers(graph, [collate(annotation, [row]) for row in calibration])
        loss = judge.loss_of(layers.keeping(()))
    kept: list[Matrix] = []
    if loss.value > _MARGIN * loss.limit:
        with step("Finding the layers that lose most"):
            ranked = _by_harm(layers, annotation, calibration[:_MOST_RANKING_SAMPLES])
            kept = _fewest_to_keep(layers, ranked, judge)
    recipe = {m.name: smoothing for m, smoothing in layers.smoothing.items() if m not in kept}
    return Choice(recipe, tuple(matrix.name for matrix in kept), judge)


class _Layers:
    """Switches the layers of a graph between int8 and float32."""

    def __init__(self, graph: KernelGraph, calibration: Sequence[Batch]) -> None:
        if not graph.matrices:
            raise ExportError(
                "int8 is for linear layers and convolutions in float32, and this model has none. "
                "Leave out the dtype."
            )
        self._graph = graph
        self.smoothing = find_smoothing(graph, calibration)
        self._quantized = {m: weights.quantized(m, s) for m, s in self.smoothing.items()}
        self._kept = set(graph.matrices)

    def keeping(self, kept: Collection[Matrix]) -> check.Run:
        """Runs with only `kept` in float32, until the next call."""
        for matrix in self._kept - set(kept):
            self._graph.lay_out(matrix, self._quantized[matrix])
        for matrix in set(kept) - self._kept:
            self._graph.lay_out(matrix, weights.floating(matrix, torch.float32))
        self._kept = set(kept)
        return self._graph.run


def _by_harm(layers: _Layers, annotation: Annotation, samples: Sequence[Batch]) -> list[Matrix]:
    """Worst first, by what each does to the answers as the only one in int8, for its size."""
    every = set(layers.smoothing)
    exact = check.lone_answers(layers.keeping(every), annotation, samples)

    def harm(matrix: Matrix) -> float:
        answers = check.lone_answers(layers.keeping(every - {matrix}), annotation, samples)
        return distortion(answers, exact) / matrix.weight.numel()

    return sorted(layers.smoothing, key=harm, reverse=True)


def _fewest_to_keep(layers: _Layers, ranked: Sequence[Matrix], judge: Judge) -> list[Matrix]:
    """A start of `ranked` that is within the limit, found by halving."""
    room = _MOST_KEPT * sum(matrix.weight.numel() for matrix in ranked)
    affordable = []
    for matrix in ranked:
        if matrix.weight.numel() <= room:
            room -= matrix.weight.numel()
            affordable.append(matrix)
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
