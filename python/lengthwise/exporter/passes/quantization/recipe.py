"""Which layers are in int8, and their smoothing. A folder keeps this for `--recompile`."""

from collections.abc import Mapping
from typing import Any

import torch

from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.passes.kernels import weights
from lengthwise.exporter.passes.kernels.rewrite import KernelGraph
from lengthwise.exporter.passes.kernels.weights import Smoothing

# By the layer's name. One that is missing stays in float32.
Recipe = Mapping[str, Smoothing]


def apply(recipe: Recipe, graph: KernelGraph) -> None:
    if unused := sorted(recipe.keys() - {matrix.name for matrix in graph.matrices}):
        raise ExportError(
            f"the program has no layer '{unused[0]}', which was in int8 when its loss was "
            "measured. Export the model again from its source."
        )
    for matrix in graph.matrices:
        if matrix.name in recipe:
            graph.lay_out(matrix, weights.quantized(matrix, recipe[matrix.name]))


def to_json(recipe: Recipe) -> dict[str, Any]:
    return {name: [part.tolist() for part in smoothing] for name, smoothing in recipe.items()}


def from_json(saved: Mapping[str, Any]) -> Recipe:
    return {name: Smoothing(*map(torch.tensor, parts)) for name, parts in saved.items()}
