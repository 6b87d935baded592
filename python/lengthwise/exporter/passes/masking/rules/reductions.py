"""Operations that sum up, rank or normalise along an axis."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from lengthwise.exporter.graph.findings import NoRuleError
from lengthwise.exporter.graph.sizes import evaluate
from lengthwise.exporter.passes.masking.call import Call, rule
from lengthwise.exporter.passes.masking.padded import Padded

# What padding must hold to have no effect, and the reduction over several axes that keeps them.
_NEUTRAL: dict[str, tuple[float, Callable[..., Tensor]]] = {
    "sum": (0, torch.sum),
    "nansum": (0, torch.nansum),
    "any": (0, torch.any),
    "all": (1, torch.all),
    "amax": (-math.inf, torch.amax),
    "max": (-math.inf, torch.amax),
    "amin": (math.inf, torch.amin),
    "min": (math.inf, torch.amin),
    "logsumexp": (-math.inf, torch.logsumexp),
}


def widened(data: Tensor) -> Tensor:
    """Sums in 16 bits overflow or stall, so PyTorch's own kernels accumulate in 32."""
    return data.float() if data.dtype in (torch.float16, torch.bfloat16) else data


def mean_of(x: Padded, axes: Sequence[int]) -> Tensor:
    """Over the real cells, in at least 32 bits, with the axes kept."""
    return widened(x.filled(0, axes)).sum(tuple(axes), keepdim=True) / x.extent(*axes)


@rule("sum", "nansum", "any", "all", "amax", "amin", "logsumexp", rows=True)
def total(call: Call) -> Any:
    if not (axes := _axes(call)):
        return _unmasked(call)
    neutral, reduce = _NEUTRAL[call.name]
    data = call.x.filled(neutral, axes)
    data = data.to(call["dtype"]) if call.get("dtype") else data
    return _finished(call, reduce(data, axes, keepdim=True))


@rule("mean", rows=True)
def mean(call: Call) -> Any:
    axes = _axes(call)
    return _finished(call, mean_of(call.x, axes)) if axes else _unmasked(call)


@rule("var", "std", "var_mean", "std_mean", rows=True)
def spread(call: Call) -> Any:
    if not (axes := _axes(call)):
        return _unmasked(call)
    x, correction = call.x, call.get("correction", call.get("unbiased"))
    centre = mean_of(x, axes)
    squares = x.holding(x.data - centre).filled(0, axes).square().sum(axes, keepdim=True)
    variance = squares / (x.extent(*axes) - (1 if correction is None else correction + 0)).clamp(0)
    result = _finished(call, variance.sqrt() if call.name.startswith("std") else variance)
    return (result, _finished(call, centre)) if call.name.endswith("mean") else result


@rule("linalg_vector_norm", "linalg_norm", "norm", rows=True)
def norm(call: Call) -> Any:
    if not (axes := _axes(call)):
        return _unmasked(call)
    order = call.get("ord", call.get("p"))
    if call.name == "linalg_norm" and order not in (None, "fro") and len(axes) > 1:
        return _unmasked(call) if _crosses_rows(call) else call.run(call.x.filled(0, axes))
    order = 2 if order in (None, "fro") else order
    data = call.x.filled(math.inf if order < 0 else 0, axes)
    return _finished(call, torch.linalg.vector_norm(widened(data), order, axes, keepdim=True))


@rule("prod")
def product(call: Call) -> Any:
    return call.run(call.x.filled(1, _axes(call)))


@rule("count_nonzero")
def count(call: Call) -> Any:
    return call.run(call.x.filled(0, _axes(call)))


@rule("nanmean")
def mean_of_numbers(call: Call) -> Any:
    return call.run(call.x.filled(math.nan, _axes(call)))


@rule("aminmax", rows=True)
def extremes(call: Call) -> Any:
    if not (axes := _axes(call)):
        return _unmasked(call)
    pairs = _NEUTRAL["amin"], _NEUTRAL["amax"]
    return [_finished(call, pick(call.x.filled(far, axes), axes, True)) for far, pick in pairs]


@rule("max", "min", "argmax", "argmin", "topk", "sort", "argsort", rows=True)
def ranking(call: Call) -> Any:
    """These return places too, which count real cells only."""
    if call.get("dim") is None and call.name in _NEUTRAL:
        return total(call)
    if _crosses_rows(call):
        return _ranking_of_one(call)
    if call.get("dim") is None and call.x.ragged():
        raise NoRuleError("ranks a flattened length")
    axis = call["dim"] or 0
    if not call.x.rank or not call.x.ragged([axis]):
        return call.run()
    x = call.x.compacted(axis)
    largest = call.get("largest", call.get("descending", call.name.endswith("max")))
    results = call.run(x.filled(-math.inf if largest else math.inf, [axis]))
    if isinstance(results, Tensor):
        return call.result(results, [x])
    return [call.result(result, [x]) for result in results]


@rule("softmax", "log_softmax", "_softmax", "_log_softmax", "_safe_softmax")
def softmax(call: Call) -> Any:
    return call.run(call.x.filled(-math.inf, [call["dim"]]))


@rule("cumsum", "cumprod", "cummax", "cummin", "logcumsumexp")
def running(call: Call) -> Any:
    """Padding comes last on a plain axis, so only a merged one needs anything."""
    if not call.x.rank or (x := call.x.compacted(call["dim"])) is call.x:
        return call.run()
    if call.name in ("cummax", "cummin"):
        return [x.holding(result) for result in call.run(x.data)]
    return x.holding(call.run(x.data))


def _ranking_of_one(call: Call) -> Any:
    """Sorting a batch, as for a PackedSequence, leaves a lone row where it is."""
    x = call.x
    if "sort" not in call.name or len(x.layout[call["dim"]]) > 1:
        raise NoRuleError("ranks the rows of a batch")
    places = x.holding(torch.zeros_like(x.data, dtype=torch.int64))
    return places if call.name == "argsort" else [x, places]


def _reduced(call: Call) -> list[int]:
    dims = call.get("dim")
    dims = [dims] if isinstance(dims, int) else dims or range(call.x.rank)
    return [axis % call.x.rank for axis in dims] if call.x.rank else []


def _crosses_rows(call: Call) -> bool:
    return call.x.batch_axis in _reduced(call)


def _axes(call: Call) -> list[int]:
    """The axes to reduce within each row, or none if the operation is right as it is."""
    x, axes = call.x, _reduced(call)
    if not _crosses_rows(call):
        return axes if x.ragged(axes) else []
    axis = x.batch_axis
    if axis is not None and len(x.layout[axis]) > 1:
        raise NoRuleError("reduces an axis that the batch is merged into")
    return [other for other in axes if other != axis]


def _unmasked(call: Call) -> Any:
    if _crosses_rows(call):
        raise NoRuleError("reduces over the rows of a batch")
    return call.run()


def _finished(call: Call, kept: Tensor) -> Any:
    """From a result that has kept its axes. A reduction of the batch gives one value per row."""
    kept, rows = kept.to(call.example.dtype), call.rows
    if not _crosses_rows(call):
        return kept if call.get("keepdim") else kept.squeeze(_reduced(call))
    shape = [evaluate(size, rows.padded) for size in call.shape]
    data = kept.movedim(call.x.batch_axis or 0, 0).reshape(rows.count, *shape)
    return Padded(data, ((rows.symbols.batch,), *call.result(data).layout), rows, lifted=True)
