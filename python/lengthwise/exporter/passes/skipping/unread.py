"""Moves a pick of a few cells up, so that the layers before it compute only those.

linear(attention(...), residual=x)[:, 0]  ->  linear(attention(...)[:, 0], residual=x[:, 0])
"""

from collections import defaultdict
from contextlib import suppress

from torch.fx import Graph, Node

from lengthwise.exporter.graph.calls import RESULT, arguments, calls_of, op_of, shape_of
from lengthwise.exporter.graph.rewriting import Builder, NoSizeError, replace
from lengthwise.exporter.passes.skipping.cellwise import Sources, on_fewer_cells, sources_of
from lengthwise.exporter.passes.skipping.picks import READERS, Pick, pick_of

# Before any other call, a pick saves about what its copies cost.
_COSTLY = ("linear", "expert_linear", "attention")


def skip_unread_cells(graph: Graph) -> None:
    for node in calls_of(graph, *READERS):
        with suppress(NoSizeError):
            if pick := pick_of(node):
                region = _only_for(pick)
                if any(op_of(call) in _COSTLY for call in region):
                    _move(node, pick, region)


def _only_for(pick: Pick) -> Sources:
    """The calls of whose cells nothing reads more than `pick` does, last first."""
    read_along: dict[Node, dict[Node, int]] = defaultdict(dict)
    read_along[pick.source][pick.reader] = pick.axis
    region = Sources()
    for call in reversed(pick.reader.graph.nodes):
        readers = read_along.get(call, {})
        if readers.keys() != call.users.keys() or len(set(readers.values())) != 1:
            continue
        [axis] = set(readers.values())
        sources = sources_of(call, axis)
        if sources and (not pick.is_per_row or _keeps_rows(call, axis, sources)):
            region[call] = axis
            for source, own in sources.items():
                read_along[source][call] = own
    return {
        call: axis
        for call, axis in region.items()
        if op_of(call) != RESULT or arguments(call)["call"] in region
    }


def _keeps_rows(call: Node, axis: int, sources: Sources) -> bool:
    """Whether the same operands differ from row to row, on the axis before the cells."""
    return sources_of(call, axis - 1) == {source: own - 1 for source, own in sources.items()}


def _move(node: Node, pick: Pick, region: Sources) -> None:
    build = Builder(node)
    picked: dict[tuple[Node, int], Node] = {}
    for call, axis in reversed(region.items()):
        sources = sources_of(call, axis) or {}
        for source in sources.items():
            if source not in picked:
                picked[source] = pick.take(build, *source)
        operands = {x: picked[x, own] for x, own in sources.items()}
        picked[call, axis] = on_fewer_cells(build, call, axis, operands)
    replace(node, build.reshape(picked[pick.source, pick.axis], *shape_of(node)))
