"""Attention within each row, whether it is one operator or written out around a softmax."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves

from lengthwise.exporter.graph import axes
from lengthwise.exporter.graph.findings import NoRuleError
from lengthwise.exporter.graph.operators import packed_attention
from lengthwise.exporter.passes.packing import distances, relative
from lengthwise.exporter.passes.packing.cells import as_it_is
from lengthwise.exporter.passes.packing.masks import Mask, Masked, mask_of
from lengthwise.exporter.passes.packing.relative import Term
from lengthwise.exporter.passes.packing.segments import Packed
from lengthwise.exporter.passes.packing.step import Step, rule

_FLASH_WIDTHS = range(8, 257, 8)


@dataclass(frozen=True)
class Product:
    """Stands for `scale * query @ key.mT`."""

    query: Packed
    key: Packed
    # Their nodes in the graph.
    factors: tuple[fx.Node, fx.Node]
    scale: float


@dataclass(frozen=True)
class Scores:
    """Stands for the sum of a product, relative terms and a static mask. It is never computed."""

    product: Product | None = None
    terms: tuple[Term, ...] = ()
    # The input of the softmax, once that has been applied.
    normalized: fx.Node | None = None
    # Whether some have been replaced, and not only added to.
    is_overwritten: bool = False

    def times(self, factor: float) -> "Scores":
        product = self.product and replace(self.product, scale=self.product.scale * factor)
        terms = tuple(replace(term, scale=term.scale * factor) for term in self.terms)
        return replace(self, product=product, terms=terms)

    def at(self, node: fx.Node) -> Masked:
        parts: list[Sequence[fx.Node]] = [[term.node] for term in self.terms]
        parts += [self.product.factors] if self.product else []
        return Masked(node, parts, self.is_overwritten, bool(self.terms))


@rule("scaled_dot_product_attention")
def attention(step: Step) -> Any:
    query, key, value = operands = [step[name] for name in ("query", "key", "value")]
    source, added = step.sources["attn_mask"], step["attn_mask"]
    is_relative = isinstance(added, Scores) and not (added.product or added.normalized)
    has_scores = any(isinstance(x, Scores) for x in (*operands, added))
    if not (has_scores or any(_has_length_at(x, -2) for x in operands)):
        return as_it_is(step)
    if not all(_has_length_at(x, -2) for x in operands) or step.is_ragged(step["scale"]):
        raise NoRuleError("does not take its queries, keys and values from one row's cells")
    if not (source is None or source in step.batch.static.nodes or is_relative):
        raise NoRuleError("has a mask that depends on the row's values")
    added = added if is_relative else Scores()
    mask = Mask() if source is None else mask_of(step.batch.static, added.at(source))
    scale = query.data.shape[-1] ** -0.5 if step["scale"] is None else step["scale"]
    product = Product(query, key, (step.sources["query"], step.sources["key"]), scale)
    mask = replace(mask, after=0) if step["is_causal"] else mask
    return _attend(step, product, value, mask, added.terms)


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
    return Scores(Product(left, key, factors, step.values.get("alpha", 1)))


def on_scores(step: Step) -> Any:
    """Takes Scores one operation further, towards its product with the values."""
    name, static = step.name, step.batch.static
    if name == "scaled_dot_product_attention":
        return attention(step)
    pairs = zip(tree_leaves(step.sources), tree_leaves(dict(step.values)), strict=True)
    given = [pair for pair in pairs if isinstance(pair[1], Scores)]
    scores, sources = given[0][1], [source for source, _ in given]
    if scores.product and scores.normalized and name in ("matmul", "bmm") and step.x is scores:
        value = step[axes.FACTORS[name][1]]
        if _has_length_at(value, -2):
            mask = mask_of(static, scores.at(scores.normalized))
            return _attend(step, scores.product, value, mask, scores.terms)
    if all(relative.keeps_heads(static, step.node, source) for source in sources):
        if name in relative.COPIES:
            return scores
        is_static = all(x in sources or x in static.nodes for x in step.node.all_input_nodes)
        if is_static and not any(x.normalized for _, x in given):
            changed = _summed(step) if given[1:] else _changed(step, scores, sources[0])
            if changed:
                return changed
    raise NoRuleError("changes attention's scores in a way that its packed form cannot")


def _summed(step: Step) -> Scores | None:
    if step.name != "add" or step.values.get("alpha", 1) != 1:
        return None
    left, right = step["self"], step["other"]
    if left.product and right.product:
        return None
    is_overwritten = left.is_overwritten or right.is_overwritten
    return Scores(left.product or right.product, left.terms + right.terms, None, is_overwritten)


def _changed(step: Step, scores: Scores, source: fx.Node) -> Scores | None:
    """By an operation whose other operands are static."""
    name, is_first = step.name, step.x is scores
    if name in ("add", "sub") and (
        is_first or (name == "add" and step.values.get("alpha", 1) == 1)
    ):
        return scores
    if name == "where" or (name == "masked_fill" and is_first):
        return replace(scores, is_overwritten=True)
    if (scaled := relative.scale_of(step.batch.static, step.node)) and scaled[0] is source:
        return scores.times(scaled[1])
    if relative.swaps_last_axes(step.node) and not scores.product:
        return replace(scores, terms=tuple(term.transposed() for term in scores.terms))
    if name in ("softmax", "_softmax") and step["dim"] in (-1, step.example.dim() - 1):
        return replace(scores, normalized=source)
    return None


def _has_length_at(x: Any, axis: int) -> bool:
    return isinstance(x, Packed) and x.per_cell and x.axis - x.data.dim() == axis


def _attend(
    step: Step, product: Product, value: Packed, mask: Mask, terms: Sequence[Term]
) -> Packed:
    q, k, v = (
        x.leading.reshape(step.segments.total, -1, x.data.shape[-1])
        for x in (product.query, product.key, value)
    )
    heads = math.prod(step.batch.shape(step.example)[:-2])
    if q.shape[1] != heads or k.shape[1] != v.shape[1] or heads % k.shape[1]:
        raise NoRuleError("shares its queries between heads")
    if step.batch.for_flash and not (q.shape[2] == v.shape[2] and q.shape[2] in _FLASH_WIDTHS):
        raise NoRuleError("needs, for flash attention, heads whose width is a multiple of 8 to 256")
    if "vectors" not in step.node.meta:
        step.node.meta["vectors"] = _vectors(step, product, terms)
    tables = [mask.bias, *step.node.meta["vectors"]]
    for table in (table for table in tables if table is not None):
        if step.batch.for_flash:
            raise NoRuleError("adds a bias to its scores, which flash attention cannot")
        if len(table) not in (1, heads) or step.batch.other_sizes or q.dtype == torch.float64:
            raise NoRuleError("adds a bias that no table by head and distance can hold")
    window, longest = (mask.before, mask.after), step.batch.static.lengths[0]
    offsets, scale = step.segments.offsets, float(product.scale)
    return step.from_leading(packed_attention(q, k, v, offsets, scale, *window, longest, *tables))


def _vectors(step: Step, product: Product, terms: Sequence[Term]) -> list[Tensor | None]:
    """For the queries and for the keys, both by how far a key is after its query."""
    tables = []
    for of_keys, factor in enumerate(product.factors):
        own = [term for term in terms if term.is_transposed == of_keys]
        table = relative.vectors_for(step.batch.static, factor, own)
        if table is not None:
            table = distances.for_storing(table.flip(1) if of_keys else table)
        tables.append(table)
    return tables
