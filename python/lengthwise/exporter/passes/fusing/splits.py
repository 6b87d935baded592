"""Lets a linear layer hand out the parts that its result would be cut into."""

from contextlib import suppress

from torch.fx import Graph, Node

from lengthwise.exporter.graph.calls import arguments, calls_of, form_of, op_of, shape_of
from lengthwise.exporter.graph.rewriting import Builder, NoSizeError, replace
from lengthwise.exporter.graph.views import Axes, View, view_of


def take_in_splits(graph: Graph) -> None:
    """As in a layer that gives a query, a key and a value at once, or a gate and its input."""
    for cut in calls_of(
        graph, "aten::split", "aten::split_with_sizes", "aten::chunk", "aten::unbind"
    ):
        view = view_of(arguments(cut)["self"])
        layer, axis = view.source, arguments(cut)["dim"] % len(view.axes)
        is_own = all(len(node.users) == 1 for node in (layer, *view.chain))
        if op_of(layer) != "linear" or not is_own or not _is_outermost_of_last(view, axis):
            continue
        with suppress(NoSizeError):
            _split(cut, view, axis)


def _is_outermost_of_last(view: View, axis: int) -> bool:
    """Then each part is a run of the layer's outputs."""
    last = len(shape_of(view.source)) - 1
    outputs = sorted((x for x in view.factors if x.place[0] == last), key=lambda x: x.place)
    return bool(outputs) and view.axes[axis] == outputs[:1]


def _split(cut: Node, view: View, axis: int) -> None:
    layer, build, [factor] = view.source, Builder(cut), view.axes[axis]
    *leading, width = shape_of(layer)
    counts = [1 if op_of(cut) == "aten::unbind" else part.shape[axis] for part in form_of(cut)]
    if not all(isinstance(count, int) and count > 0 for count in counts):
        return
    widths = [count * (width // factor.size) for count in counts]
    forms = [form_of(layer).with_shape(*leading, own) for own in widths]
    parts = build.results(build.call("linear", forms, **arguments(layer), widths=widths))
    for reader in list(cut.users):
        index = arguments(reader)["index"]
        axes = [*view.axes[:axis], [factor._replace(size=counts[index])], *view.axes[axis + 1 :]]
        replace(reader, build.reshape(_arranged(build, parts[index], axes), *shape_of(reader)))


def _arranged(build: Builder, part: Node, axes: Axes) -> Node:
    wanted = [factor for axis in axes for factor in axis]
    stored = sorted(wanted, key=lambda factor: factor.place)
    apart = build.reshape(part, *(factor.size for factor in stored))
    return build.permute(apart, list(map(stored.index, wanted)))
