"""Shortens each chain of reshapes and transpositions to at most one of each."""

import math
from contextlib import suppress
from itertools import takewhile

from torch.fx import Graph, Node

from lengthwise.exporter.graph.calls import calls_of, shape_of
from lengthwise.exporter.graph.rewriting import Builder, NoSizeError, replace
from lengthwise.exporter.graph.views import View, inverse, is_view, view_of


def shorten_views(graph: Graph) -> None:
    for node in calls_of(graph):
        if is_view(node) and not all(map(is_view, node.users)):
            with suppress(NoSizeError):
                _shorten(node, view_of(node))


def _shorten(node: Node, view: View) -> None:
    # Those that would go with it. A step that others read stays, whatever becomes of this one.
    own = 1 + len(list(takewhile(lambda step: len(step.users) == 1, view.chain[-2::-1])))
    build, source, shape = Builder(node), view.source, shape_of(node)
    if source is node:
        return
    if view.keeps_order:
        if own > 1 or shape == shape_of(source):
            replace(node, build.reshape(source, *shape))
    elif (order := order_of_whole_axes(view)) is not None:
        if own > 2:
            replace(node, build.reshape(build.permute(source, order), *shape))
    elif own > 2 and (order := _order_of_runs(view)) is not None:
        sizes = [math.prod(factor.size for factor in view.axes[axis]) for axis in order]
        replace(node, build.permute(build.reshape(source, *sizes), inverse(order)))


def order_of_whole_axes(view: View) -> list[int] | None:
    """The permutation of its source that only needs reshaping, if there is one."""
    places = [factor.place for factor in view.factors]
    order = list(dict.fromkeys(place[0] for place in places))
    if places != sorted(places, key=lambda place: (order.index(place[0]), place)):
        return None
    return [*(axis for axis in range(len(shape_of(view.source))) if axis not in order), *order]


def _order_of_runs(view: View) -> list[int] | None:
    """Its axes as they lie in the source, if each is a run of neighbouring factors there."""
    order = sorted(range(len(view.axes)), key=lambda axis: [x.place for x in view.axes[axis]])
    places = [factor.place for axis in order for factor in view.axes[axis]]
    return order if places == sorted(places) else None
