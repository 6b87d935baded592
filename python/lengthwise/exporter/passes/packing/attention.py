"""Attention within each row, whether it is one operator or written out around a softmax."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves

from lengthwise.exporter.graph import axes
from lengthwise.exporter.graph.findings import NoRuleError
from lengthwise.exporter.graph.operators import UNLIMITED, packed_attention
from lengthwise.exporter.graph.sizes import shape_of
from lengthwise.exporter.passes.packing.cells import as_it_is
from lengthwise.exporter.passes.packing.segments import Packed
from lengthwise.exporter.passes.packing.static import Static
from lengthwise.exporter.passes.packing.step import Step, rule

# How many keys before its own position, and after it, a query sees.
Window = tuple[int, int]

# Models hide a key by adding anything from this to minus infinity.
_HIDDEN = -1e4
_FLASH_WIDTHS = range(8, 257, 8)
_COPIES = ("alias", "clone", "detach", "_to_copy", "view", "_unsafe_view", "expand")


@dataclass(frozen=True)
class Scores:
    """Stands for `scale * query @ key`, with a static mask, which is never computed."""

    query: Packed
    key: Packed
    # Their nodes in the graph.
    factors: tuple[fx.Node, fx.Node]
    scale: float
    # The input of the softmax, once that has been applied.
    normalized: fx.Node | None = None
    # Whether some have been replaced, and not only added to.
    is_overwritten: bool = False


@rule("scaled_dot_product_attention")
def attention(step: Step) -> Any:
    query, key, value = operands = [step[name] for name in ("query", "key", "value")]
    if not any(_has_length_at(x, -2) for x in operands):
        return as_it_is(step)
    if not all(_has_length_at(x, -2) for x in operands) or step.is_ragged(step["scale"]):
        raise NoRuleError("does not take its queries, keys and values from one row's cells")
    mask = step.sources["attn_mask"]
    if mask is not None and mask not in step.batch.static.nodes:
        raise NoRuleError("has a mask that depends on the row's values")
    before, after = (UNLIMITED, UNLIMITED) if mask is None else _window(step.batch.static, mask)
    scale = query.data.shape[-1] ** -0.5 if step["scale"] is None else step["scale"]
    return _attend(step, query, key, value, scale, (before, 0 if step["is_causal"] else after))


@rule("matmul", "bmm", "baddbmm")
def product(step: Step) -> Any:
    names = axes.FACTORS[step.name]
    left, right = (step[name] for name in names)
    if not (_has_length_at(left, -2) and _has_length_at(right, -1)):
        return as_it_is(step)
    if step.name == "baddbmm" and step.sources["self"] not in step.batch.static.nodes:
        raise NoRuleError("adds a bias that depends on the row's values")
    key = Packed(right.data.mT, right.axis - 1, per_cell=True)
    factors = step.sources[names[0]], step.sources[names[1]]
    return Scores(left, key, factors, step.values.get("alpha", 1))


def on_scores(step: Step) -> Any:
    """Takes Scores one operation further, towards its product with the values."""
    name, static = step.name, step.batch.static
    pairs = list(zip(tree_leaves(step.sources), tree_leaves(dict(step.values)), strict=True))
    [(source, scores), *others] = [pair for pair in pairs if isinstance(pair[1], Scores)]
    is_first = step.x is scores
    if scores.normalized and name in ("matmul", "bmm") and is_first:
        value = step[axes.FACTORS[name][1]]
        if _has_length_at(value, -2):
            window = _window(static, scores.normalized, scores.factors, scores.is_overwritten)
            return _attend(step, scores.query, scores.key, value, scores.scale, window)
    if name in _COPIES and _keeps_heads(step, source):
        return scores
    is_static = all(x is source or x in static.nodes for x in step.node.all_input_nodes)
    if is_static and not others and not scores.normalized and _keeps_heads(step, source):
        if name in ("add", "where") or (name == "sub" and is_first):
            if is_first or step.values.get("alpha", 1) == 1:
                return replace(scores, is_overwritten=scores.is_overwritten or name == "where")
        elif name in ("mul", "div") and is_first and isinstance(step["other"], int | float):
            if not step.values.get("rounding_mode"):
                factor = step["other"] if name == "mul" else 1 / step["other"]
                return replace(scores, scale=scores.scale * factor)
        elif name == "masked_fill" and is_first:
            return replace(scores, is_overwritten=True)
        elif name in ("softmax", "_softmax") and step["dim"] in (-1, step.example.dim() - 1):
            return replace(scores, normalized=source)
    raise NoRuleError("changes attention's scores in a way that its packed form cannot")


def _has_length_at(x: Any, axis: int) -> bool:
    return isinstance(x, Packed) and x.per_cell and x.axis - x.data.dim() == axis


def _keeps_heads(step: Step, source: fx.Node) -> bool:
    symbols = step.batch.static.symbols
    before, after = shape_of(source.meta["val"]), shape_of(step.example)
    return after[-2:] == before[-2:] and symbols.same(math.prod(before), math.prod(after))


def _attend(
    step: Step, query: Packed, key: Packed, value: Packed, scale: float, window: Window
) -> Packed:
    q, k, v = (
        x.leading.reshape(step.segments.total, -1, x.data.shape[-1]) for x in (query, key, value)
    )
    heads = math.prod(step.batch.shape(step.example)[:-2])
    if q.shape[1] != heads or k.shape[1] != v.shape[1] or heads % k.shape[1]:
        raise NoRuleError("shares its queries between heads")
    if step.batch.for_flash and not (q.shape[2] == v.shape[2] and q.shape[2] in _FLASH_WIDTHS):
        raise NoRuleError("needs, for flash attention, heads whose width is a multiple of 8 to 256")
    longest = step.batch.static.lengths[0]
    mixed = packed_attention(q, k, v, step.segments.offsets, float(scale), *window, longest)
    return step.from_leading(mixed)


def _window(
    static: Static, mask: fx.Node, factors: Collection[fx.Node] = (), is_overwritten: bool = False
) -> Window:
    """What a mask, or scores of zero after their masks, amount to at every length."""
    if "window" not in mask.meta:
        longest, *shorter = (_visible(static.value(mask, n, factors), n) for n in static.lengths)
        for visible in (longest, *shorter) if is_overwritten else ():
            # A score that is NaN stays so, unless a constant has taken its place.
            if not static.value(mask, len(visible), factors, math.nan).isnan()[..., visible].all():
                raise NoRuleError("puts a value in place of some scores that does not hide them")
        reach = int(longest[-1].sum()) - 1, int(longest[0].sum()) - 1
        for visible in (longest, *shorter):
            band = torch.ones_like(visible).triu(-reach[0]).tril(reach[1])
            if min(reach) < 0 or not torch.equal(visible, band):
                raise NoRuleError("has a mask that is neither full, causal nor a sliding window")
        mask.meta["window"] = tuple(UNLIMITED if n == len(longest) - 1 else n for n in reach)
    window: Window = mask.meta["window"]
    return window


def _visible(mask: Tensor, length: int) -> Tensor:
    """[queries, keys]"""
    visible = mask if mask.dtype == torch.bool else mask == 0
    if mask.dtype != torch.bool and not (visible | (mask <= _HIDDEN)).all():
        raise NoRuleError("adds a bias to its scores")
    heads = visible.expand(*visible.shape[:-2], length, length).reshape(-1, length, length)
    if not (heads == heads[0]).all():
        raise NoRuleError("has another mask for each head")
    return heads[0]
