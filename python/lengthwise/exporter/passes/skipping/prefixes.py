"""Lets the packed rows of a causal model compute what they begin with only once.

Calls that act on each cell by itself run on the distinct cells, which are spread out again for
attention and for whatever reads whole rows. Two cells count as the same only if all that enters
those calls is the same for them, and for every cell before them. The runtime compares those values,
so nothing is assumed of where they come from.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import sympy
import torch
from torch.fx import Graph, Node

from lengthwise.exporter.graph.calls import (
    Form,
    are_weights,
    arguments,
    calls_of,
    form_of,
    is_tensor,
    op_of,
    shape_of,
)
from lengthwise.exporter.graph.rewriting import Builder, NoSizeError, remove_dead_code
from lengthwise.exporter.passes.skipping.cellwise import (
    Sources,
    forms_of,
    on_fewer_cells,
    resized,
    sources_of,
)

_KEPT = sympy.Symbol("kept", integer=True, positive=True)
_PER_CELL = ("query", "key", "value")


@dataclass
class _Region:
    """The calls that run on the distinct cells, in order, and the tensors that enter them."""

    calls: Sources = field(default_factory=dict)
    keys: Sources = field(default_factory=dict)


def sharing_prefixes(graph: Graph) -> Graph | None:
    """A copy with one more input, for `derive: shared`. None unless all attention is causal."""
    copy = Graph()
    copy.output(copy.graph_copy(graph, {}))
    attentions = list(calls_of(copy, "attention"))
    if not attentions or not all(map(_is_causal, attentions)):
        return None
    offsets = {arguments(call)["offsets"] for call in attentions}
    region = _region_of(copy, attentions)
    if len(offsets) > 1 or not region.calls.keys() >= set(attentions):
        return None
    try:
        _rewrite(copy, region, *offsets)
    except NoSizeError:
        return None
    return copy


def _is_causal(attention: Node) -> bool:
    """A table of weights can go only by positions, which rows that begin alike have in common."""
    named = arguments(attention)
    others = [x for name, x in named.items() if name not in (*_PER_CELL, "offsets")]
    is_packed = "offsets" in named and named["offsets"].op == "placeholder"
    tables = filter(lambda x: isinstance(x, Node), others)
    return is_packed and named.get("after") == 0 and are_weights(*tables)


def _sources(call: Node, axis: int) -> Sources | None:
    if op_of(call) == "attention":
        return dict.fromkeys((arguments(call)[name] for name in _PER_CELL), 1)
    return sources_of(call, axis)


def _ancestors(nodes: Iterable[Node]) -> set[Node]:
    """With the nodes themselves."""
    found, waiting = set(), list(nodes)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += node.all_input_nodes
    return found


def _region_of(graph: Graph, attentions: list[Node]) -> _Region:
    """It starts where floats do, since integers count cells and rows, which no two rows share.

    Past the last attention it takes no new key, which might be one of the whole row.
    """
    total = shape_of(attentions[0])[1]
    feeding, region = _ancestors(attentions), _Region()
    later: set[Node] = set()  # They need the region's results, and so cannot be its keys.
    for node in calls_of(graph):
        forms = forms_of(node)
        axes = [axis for form in forms[:1] for axis, size in enumerate(form.shape) if size == total]
        is_late = not later.isdisjoint(node.all_input_nodes)
        sources = _sources(node, *axes) if len(axes) == 1 and not is_late else None
        new = {x: own for x, own in (sources or {}).items() if x not in region.calls}
        follows = not region.calls.keys().isdisjoint(node.all_input_nodes)
        if node in feeding:
            joins = sources and (follows or forms[0].dtype.is_floating_point)
        else:
            joins = sources and follows and new.keys() <= region.keys.keys()
        if joins and all(is_tensor(x) and shape_of(x).count(total) == 1 for x in new):
            region.calls[node] = axes[0]
            region.keys |= new
        elif follows or is_late:
            later.add(node)
    return region


def _rewrite(graph: Graph, region: _Region, offsets: Node) -> None:
    kept, places = _distinct_cells(graph, region, offsets)

    def taken(place: Node, x: Node, axis: int, cells: Node, **others: str) -> Node:
        form = resized(form_of(x), axis, shape_of(cells)[0])
        return Builder(place).call("take_cells", form, input=x, axis=axis, cells=cells, **others)

    distinct: dict[Node, Node] = {}
    spread: dict[Node, Node] = {}
    for call, axis in region.calls.items():
        if op_of(call) == "attention":
            distinct[call] = taken(call.next, call, axis, kept, nan="fail")
            continue
        sources = sources_of(call, axis) or {}
        distinct |= {
            x: taken(call, x, own, kept) for x, own in sources.items() if x not in distinct
        }
        distinct[call] = on_fewer_cells(
            Builder(call), call, axis, {x: distinct[x] for x in sources}
        )
        if is_tensor(call):
            spread[call] = taken(call, distinct[call], axis, places)
    for call, whole in spread.items():
        call.replace_all_uses_with(whole)
    remove_dead_code(graph)


def _distinct_cells(graph: Graph, region: _Region, offsets: Node) -> list[Node]:
    """Adds the input and the call, and moves whatever makes a key to before them."""
    with graph.inserting_after(graph.find_nodes(op="placeholder")[-1]):
        shared = graph.placeholder("shared")
    shared.meta["form"] = Form.of([shape_of(offsets)[0] - 1], torch.int32)
    first, needed, nodes = next(iter(region.calls)), _ancestors(region.keys), list(graph.nodes)
    for node in nodes[nodes.index(first) :]:
        if node in needed:
            first.prepend(node)
    build = Builder(first)
    keys = [
        build.permute(x, sorted(range(len(shape_of(x))), key=axis.__ne__))
        for x, axis in region.keys.items()
    ]
    forms = [Form.of([size], torch.int64) for size in (_KEPT, shape_of(keys[0])[0])]
    return build.results(
        build.call("distinct_cells", forms, keys=keys, offsets=offsets, shared=shared)
    )
