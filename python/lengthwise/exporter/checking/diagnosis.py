"""Finds the first operation at which a row of a padded batch departs from that row alone."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves

from lengthwise.exporter.graph.findings import Finding, ObstacleError
from lengthwise.exporter.passes.masking.module import MaskedModule
from lengthwise.exporter.passes.masking.padded import Padded
from lengthwise.exporter.samples.check import relative_error


def first_difference(
    module: MaskedModule,
    batch: Sequence[Tensor],
    row: int,
    alone: Sequence[Tensor],
    tolerance: float,
) -> Finding | None:
    """`batch` ends with its lengths. `alone` is the row at index `row`, without them."""
    reference = fx.Interpreter(module.inner, garbage_collect_values=False)

    def compare(node: fx.Node, value: Any) -> None:
        if node.op != "call_function":
            return
        pairs = zip(tree_leaves(value), tree_leaves(reference.env[node]), strict=False)
        for actual, expected in pairs:
            if not isinstance(actual, Padded):
                continue
            error = relative_error(actual.crop(row).flatten(), expected.flatten())
            if error > tolerance:
                size = f"by {error:.1e}" if math.isfinite(error) else "entirely"
                raise ObstacleError(Finding.at(node, f"is the first operation to differ, {size}"))

    with torch.no_grad():
        reference.run(*alone)
        try:
            module.run(batch, compare)
        except ObstacleError as error:
            return error.finding
    return None
