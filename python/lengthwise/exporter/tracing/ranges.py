"""The values that an integer input may hold, from the tables that it indexes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from operator import getitem

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from lengthwise.exporter.annotation import Annotation, Input, is_length
from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.graph import axes
from lengthwise.exporter.graph.sizes import Expr, Symbols, shape_of

# Operations whose results hold only values of their inputs.
_MOVES = {
    *("alias", "cat", "chunk", "clone", "contiguous", "detach", "expand", "flatten", "flip"),
    *("gather", "index", "index_select", "narrow", "permute", "repeat", "reshape", "roll"),
    *("select", "slice", "split", "squeeze", "stack", "t", "to", "_to_copy", "transpose"),
    *("unbind", "unflatten", "unsqueeze", "view", "split_with_sizes", "_unsafe_view"),
}
# Operations that index their first tensor with another, and the name of that one.
_INDICES = {
    **dict.fromkeys(("embedding", "index", "index_put"), "indices"),
    **dict.fromkeys(("_embedding_bag", "_embedding_bag_forward_only"), "indices"),
    **dict.fromkeys(("gather", "index_select", "index_add"), "index"),
    **dict.fromkeys(("scatter", "scatter_add", "scatter_reduce"), "index"),
    "one_hot": "self",
}


def with_ranges(annotation: Annotation, graph: fx.Graph) -> Annotation:
    """Gives each integer input that callers send a range, and a pad value inside it.

    It fails closed: an operation that `axes` does not know may use any integer as an index.
    """
    labels = {size: label for label, size in Symbols.of(graph, annotation).lengths.items()}
    pairs = zip(annotation.inputs, graph.find_nodes(op="placeholder"), strict=True)
    return replace(annotation, inputs=tuple(_with_range(*pair, labels) for pair in pairs))


def _with_range(tensor: Input, node: fx.Node, labels: Mapping[Expr, str]) -> Input:
    if tensor.derive is not None or not _holds_integers(node):
        return tensor
    lookups = list(_lookups(node, True, set()))
    if tensor.range is None:
        sizes: set[Expr] = {size for _, size in lookups}
        if not sizes:
            tensor = replace(tensor, range="any")
        elif all(size is not None and size.is_Number for size in sizes):
            highest = min(torch.iinfo(getattr(torch, tensor.dtype)).max + 1, *sizes) - 1
            tensor = replace(tensor, range=(0, int(highest)))
        elif len(sizes) == 1 and (label := labels.get(sizes.pop())):
            tensor = replace(tensor, range=(0, label))
        else:
            raise ExportError(
                f"input '{tensor.name}' ends up as an index, in a way that does not show its "
                "bounds, and an index out of bounds could crash the server. Give them: "
                f'"{tensor.name}": {{"shape": ..., "range": (LOW, HIGH)}}. A length\'s label as '
                "HIGH means below that length."
            )
    if tensor.pad is not None or not isinstance(tensor.range, tuple):
        return tensor
    if not any(map(is_length, tensor.shape)):
        return tensor
    low, high = tensor.range[0], tensor.range[0 if isinstance(tensor.range[1], str) else 1]
    # A model that finds the padding by its id looks for the table's padding_idx.
    marked = [_padding_index(user) for user, size in lookups if size is not None]
    pad = next(
        (index for index in [*marked, 0] if index is not None and low <= index <= float(high)), low
    )
    return replace(tensor, pad=pad) if pad else tensor


def _lookups(
    node: fx.Node, is_unchanged: bool, seen: set[tuple[fx.Node, bool]]
) -> Iterator[tuple[fx.Node, Expr | None]]:
    """Each lookup that `node` may reach as an index, and the table's size if that bounds it."""
    for user in node.users:
        name = axes.name_of(user)
        operator = user.target if isinstance(user.target, torch._ops.OpOverload) else None
        is_move = name in _MOVES or user.target is getitem
        if name in _INDICES and node in tree_leaves(axes.arguments(user)[_INDICES[name]]):
            yield user, _table_size(node, user) if is_unchanged else None
        elif user.op == "output" or name in axes.FACTORIES:
            continue
        elif not (is_move or (operator and axes.is_known(operator))):
            if _holds_integers(node):
                yield user, None
        elif _holds_integers(user) or (
            _holds_floats(user) and (is_move or (operator and axes.is_pointwise(operator)))
        ):
            step = (user, is_unchanged and is_move)
            if step not in seen:
                seen.add(step)
                yield from _lookups(*step, seen)


def _holds_floats(node: fx.Node) -> bool:
    traced = node.meta.get("val")
    return isinstance(traced, torch.Tensor) and traced.is_floating_point()


def _holds_integers(node: fx.Node) -> bool:
    tensors = [x for x in tree_leaves(node.meta.get("val")) if isinstance(x, torch.Tensor)]
    return any(
        not (x.is_floating_point() or x.is_complex() or x.dtype == torch.bool) for x in tensors
    )


def _table_size(node: fx.Node, user: fx.Node) -> Expr:
    named = axes.arguments(user)
    if axes.name_of(user) == "one_hot":
        return shape_of(user.meta["val"])[-1]
    places = named[_INDICES[axes.name_of(user)]]
    axis = places.index(node) if isinstance(places, list) else named.get("dim", 0)
    return shape_of(next(iter(named.values())).meta["val"])[axis]


def _padding_index(user: fx.Node) -> int | None:
    index = axes.arguments(user)["padding_idx"] if axes.name_of(user) == "embedding" else -1
    return index if index >= 0 else None
