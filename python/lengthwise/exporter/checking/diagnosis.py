"""Finds the first operation at which a row of a padded batch departs from that row alone."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves

from lengthwise.exporter.passes.masking.module import MaskedModule
from lengthwise.exporter.passes.masking.padded import Padded
from lengthwise.exporter.tracing.findings import Finding, ObstacleError


def relative_error(actual: Tensor, expected: Tensor, least_scale: float = 0.0) -> float:
    """The worst element's error over the largest finite magnitude that was expected.

    Another shape is an infinite error, and so is a NaN or an infinity that only one side has.
    """
    if actual.shape != expected.shape:
        return math.inf
    if expected.is_complex():
        actual, expected = torch.view_as_real(actual), torch.view_as_real(expected)
    actual, expected = actual.cpu().double(), expected.cpu().double()
    differs = (actual != expected) & ~(actual.isnan() & expected.isnan())
    if not differs.any():
        return 0.0
    scale = expected.nan_to_num(0.0, 0.0, 0.0).abs().max().clamp(min=least_scale)
    error = float((actual - expected)[differs].abs().max() / scale)
    return math.inf if math.isnan(error) else error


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
