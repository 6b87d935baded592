"""Matrix products and attention."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lengthwise.exporter.graph.axes import FACTORS
from lengthwise.exporter.graph.findings import NoRuleError
from lengthwise.exporter.passes.masking.call import Call, rule
from lengthwise.exporter.passes.masking.layout import size_of
from lengthwise.exporter.passes.masking.padded import Padded


@rule(*FACTORS)
def matrix_product(call: Call) -> Any:
    left, right = FACTORS[call.name]
    inner = -min(2, call[right].rank)
    return call.run(**{left: _zeroed(call[left], [-1]), right: _zeroed(call[right], [inner])})


@rule("linear")
def linear(call: Call) -> Any:
    return call.run(_zeroed(call.x, [-1]))


@rule("einsum")
def einsum(call: Call) -> Any:
    """Padding matters only along the axes that are summed. If those are not spelled, all count."""
    inputs, _, output = call["equation"].replace(" ", "").partition("->")

    def summed(x: Padded, letters: str) -> list[int]:
        return [axis for axis in range(x.rank) if "." in letters or letters[axis] not in output]

    operands = zip(call["tensors"], inputs.split(","), strict=True)
    return call.run(tensors=[_zeroed(x, summed(x, letters)) for x, letters in operands])


@rule("cosine_similarity")
def cosine_similarity(call: Call) -> Any:
    axis = call["dim"] - max(call["x1"].rank, call["x2"].rank) * (call["dim"] >= 0)
    factors = {name: call[name] for name in ("x1", "x2") if call[name].rank >= -axis}
    return call.run(**{name: _zeroed(x, [axis]) for name, x in factors.items()})


@rule("scaled_dot_product_attention")
def attention(call: Call) -> Any:
    query, key, value = call["query"], call["key"], call["value"]
    if call.varies("scale") or query.ragged([-1]):
        raise NoRuleError("scales its scores by a length")
    if not key.ragged([-2]):
        return call.run()
    # A weight of zero does not stop a NaN, so the keys and values are cleared as well as hidden.
    cleared = {"key": key.filled(0, [-2]), "value": value.filled(0, [-2])}
    is_square = call.rows.symbols.same(size_of(query.layout[-2]), size_of(key.layout[-2]))
    if call["is_causal"] and is_square and len(key.layout[-2]) == 1:
        return call.run(**cleared)
    visible = key.real([-2]).transpose(-1, -2)
    if call["is_causal"]:
        visible = visible & (key.positions(-2).transpose(-1, -2) <= query.positions(-2))
    if (given := call["attn_mask"]) is None:
        mask = visible
    elif given.data.dtype == torch.bool:
        mask = visible & given.data
    else:
        mask = torch.where(visible, given.data, -math.inf)
    return call.run(**cleared, attn_mask=mask, is_causal=False)


def _zeroed(x: Padded, axes: Sequence[int]) -> Tensor:
    """A factor with no batch axis, such as a position table, meets the other factor's zeros."""
    return x.data if x.batch_axis is None else x.filled(0, axes)
