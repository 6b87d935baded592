"""Terms of attention's scores that multiply a query or a key by a vector for each distance.

DeBERTa multiplies each cell by all its vectors, and gathers from the products. Shaw's form looks
up a vector for each pair of cells, and multiplies after that.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, fx

from lengthwise.exporter.graph import axes
from lengthwise.exporter.graph.findings import NoRuleError
from lengthwise.exporter.graph.sizes import shape_of
from lengthwise.exporter.passes.packing import distances
from lengthwise.exporter.passes.packing.distances import Pairs
from lengthwise.exporter.passes.packing.static import Static
from lengthwise.exporter.passes.packing.step import Step

COPIES = ("alias", "clone", "detach", "_to_copy", "view", "_unsafe_view", "expand")


@dataclass(frozen=True)
class Term:
    """Stands for `scale * cells[i] . vectors[j - i]` at [i, j], or for its transpose."""

    # Where the graph first has it.
    node: fx.Node
    cells: fx.Node
    # [heads or 1, distances, width]
    vectors: Tensor
    scale: float = 1
    is_transposed: bool = False

    def transposed(self) -> "Term":
        return replace(self, is_transposed=not self.is_transposed)


def term_of(step: Step) -> Term | None:
    node, static = step.node, step.batch.static
    find = {"gather": _gathered, "einsum": _contracted}.get(step.name)
    if not find or node in static.nodes or shape_of(step.example)[-2:] != [static.length] * 2:
        return None
    if "term" not in node.meta:
        node.meta["term"] = find(static, node)
    term: Term | None = node.meta["term"]
    return term


def vectors_for(static: Static, factor: fx.Node, terms: Sequence[Term]) -> Tensor | None:
    """What `factor` is multiplied by in all of `terms`, for each distance to another cell."""
    if not terms:
        return None
    source, scale = _unscaled(static, factor)
    reach = max(term.vectors.shape[1] // 2 for term in terms)
    total = torch.zeros(())
    for term in terms:
        cells, own_scale = _unscaled(static, term.cells)
        if cells is not source or scale == 0:
            raise NoRuleError("has a relative term that reads neither its queries nor its keys")
        own = term.vectors.shape[1] // 2
        entries = torch.arange(-reach, reach + 1).clamp(-own, own) + own
        total = total + term.vectors[:, entries].float() * (term.scale * own_scale / scale)
    return total


def scale_of(static: Static, node: fx.Node) -> tuple[fx.Node, float] | None:
    """The operand that it multiplies by a constant number, and that number."""
    if axes.name_of(node) not in ("mul", "div") or axes.arguments(node).get("rounding_mode"):
        return None
    named = axes.arguments(node)
    if axes.name_of(node) == "div":
        divisor = static.number(named["other"])
        return (named["self"], 1 / divisor) if divisor else None
    for x, other in (named["self"], named["other"]), (named["other"], named["self"]):
        if (number := static.number(other)) is not None and isinstance(x, fx.Node):
            return x, number
    return None


def keeps_heads(static: Static, node: fx.Node, source: fx.Node) -> bool:
    before, after = (shape_of(x.meta["val"]) for x in (source, node))
    return after[-2:] == before[-2:] and static.symbols.same(math.prod(before), math.prod(after))


def swaps_last_axes(node: fx.Node) -> bool:
    if axes.name_of(node) not in ("transpose", "permute"):
        return False
    named, rank = axes.arguments(node), node.meta["val"].dim()
    if "dims" in named:
        return [axis % rank for axis in named["dims"]] == [*range(rank - 2), rank - 1, rank - 2]
    return {named["dim0"] % rank, named["dim1"] % rank} == {rank - 2, rank - 1}


def _unscaled(static: Static, node: fx.Node) -> tuple[fx.Node, float]:
    """The earliest node that has its matrices, if perhaps transposed, and their factor since."""
    scale = 1.0
    while node.op == "call_function" and node.all_input_nodes:
        scaled = scale_of(static, node)
        source, factor = scaled or (node.all_input_nodes[0], 1)
        is_copy = (scaled or axes.name_of(node) in COPIES) and keeps_heads(static, node, source)
        if not (is_copy or swaps_last_axes(node)):
            break
        node, scale = source, scale * factor
    return node, scale


def _gathered(static: Static, node: fx.Node) -> Term | None:
    named, shape = axes.arguments(node), shape_of(node.meta["val"])
    product, scale = _unscaled(static, named["self"])
    name = axes.name_of(product)
    if name not in ("matmul", "bmm", "linear") or axes.arguments(product).get("bias"):
        return None
    cells, table, *_ = axes.arguments(product).values()
    fits = (
        named["dim"] in (-1, len(shape) - 1)
        and shape_of(named["self"].meta["val"])[:-1] == shape[:-1]
        and shape_of(product.meta["val"])[-2] == static.length
        and {named["index"], table} <= static.nodes
        and not any(map(static.symbols.is_ragged, shape_of(table.meta["val"])))
    )
    if not fits:
        return None
    vectors, *others = (static.value(table, n) for n in static.lengths)
    if not all(torch.equal(vectors, other) for other in others):
        raise NoRuleError("has relative vectors that depend on the row's length")
    vectors = vectors if name == "linear" else vectors.mT
    leading = [
        int(size.xreplace({static.symbols.batch: 1})) for size in shape_of(product.meta["val"])[:-2]
    ]
    vectors = vectors.expand(*leading, -1, -1).reshape(-1, *vectors.shape[-2:])
    entries = distances.exact_table([Pairs.of(*x) for x in _at_each_length(static, named["index"])])
    return Term(node, cells, vectors[torch.arange(len(vectors))[:, None], entries], scale)


def _contracted(static: Static, node: fx.Node) -> Term | None:
    named = axes.arguments(node)
    inputs, _, output = named["equation"].replace(" ", "").partition("->")
    if len(named["tensors"]) != 2 or len(output) < 2:
        return None
    operands = zip(named["tensors"], inputs.split(","), strict=True)
    (cells, own), (table, paired) = sorted(operands, key=lambda pair: pair[0] in static.nodes)
    heads, query, key, width = output[:-2], output[-2], output[-1], own[-1]
    is_transposed = own == heads + key + width
    fits = (
        table in static.nodes
        and width not in output
        and paired == query + key + width
        and (is_transposed or own == heads + query + width)
        and shape_of(table.meta["val"]) == [*[static.length] * 2, shape_of(cells.meta["val"])[-1]]
    )
    if not fits:
        return None
    rows = [Pairs.of(x.movedim(2, 0), places) for x, places in _at_each_length(static, table)]
    vectors = distances.exact_table(rows).mT[None]
    return Term(node, cells, vectors.flip(1) if is_transposed else vectors, 1, is_transposed)


def _at_each_length(static: Static, node: fx.Node) -> list[tuple[Tensor, Tensor]]:
    places = map(distances.places_in, static.lengths)
    return [(static.value(node, int(some[-1]) + 1, places=some), some) for some in places]
