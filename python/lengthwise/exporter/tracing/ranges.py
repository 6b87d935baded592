"""The values that an integer input may hold, from the tables that it indexes."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves

from lengthwise.exporter.annotation import Annotation, Input, is_length
from lengthwise.exporter.errors import ExportError

# Operations whose results hold only values of their inputs.
_MOVES = {
    *("alias", "cat", "chunk", "clone", "contiguous", "detach", "expand", "flatten", "flip"),
    *("gather", "index", "index_select", "narrow", "permute", "repeat", "reshape", "roll"),
    *("select", "slice", "split", "squeeze", "stack", "t", "to", "_to_copy", "transpose"),
    *("unbind", "unflatten", "unsqueeze", "view", operator.getitem.__name__),
}
# Operations that index with their other tensors, in ways that `_table_size` does not follow.
_OTHER_LOOKUPS = ("embedding_bag", "index_", "scatter", "take", "bincount")


def with_ranges(annotation: Annotation, program: ExportedProgram) -> Annotation:
    """Gives each integer input that callers send a range, and a pad value inside it."""
    nodes = program.graph.find_nodes(op="placeholder")[-len(annotation.inputs) :]
    return replace(annotation, inputs=tuple(map(_with_range, annotation.inputs, nodes)))


def _with_range(tensor: Input, node: fx.Node) -> Input:
    if tensor.derive is not None or not _holds_integers(node):
        return tensor
    lookups = list(_lookups(node, True, set()))
    if tensor.range is None:
        sizes = [size for _, size in lookups if size is not None]
        if len(sizes) < len(lookups):
            raise ExportError(
                f"input '{tensor.name}' ends up as an index, in a way that does not show its "
                "bounds, and an index out of bounds could crash the server. Give them: "
                f'"{tensor.name}": {{"shape": ..., "range": (LOW, HIGH)}}'
            )
        highest = min([torch.iinfo(getattr(torch, tensor.dtype)).max + 1, *sizes]) - 1
        tensor = replace(tensor, range=(0, highest) if sizes else "any")
    if tensor.pad is not None or not isinstance(tensor.range, tuple):
        return tensor
    if not any(map(is_length, tensor.shape)):
        return tensor
    low, high = tensor.range
    # A model that finds the padding by its id looks for the table's padding_idx.
    marked = [_padding_index(user) for user, size in lookups if size is not None]
    pad = next((index for index in [*marked, 0] if index is not None and low <= index <= high), low)
    return replace(tensor, pad=pad) if pad else tensor


def _lookups(
    node: fx.Node, is_unchanged: bool, seen: set[tuple[fx.Node, bool]]
) -> Iterator[tuple[fx.Node, int | None]]:
    """Each lookup that `node` reaches as an index, and the size of the table if that bounds it."""
    for user in node.users:
        if _is_index(node, user):
            yield user, _table_size(node, user) if is_unchanged else None
        elif _holds_integers(user):
            step = (user, is_unchanged and _name(user) in _MOVES)
            if step not in seen:
                seen.add(step)
                yield from _lookups(*step, seen)


def _name(node: fx.Node) -> str:
    return getattr(node.target, "__name__", "").partition(".")[0]


def _holds_integers(node: fx.Node) -> bool:
    tensors = [x for x in tree_leaves(node.meta.get("val")) if isinstance(x, torch.Tensor)]
    return any(
        not (x.is_floating_point() or x.is_complex() or x.dtype == torch.bool) for x in tensors
    )


def _is_index(node: fx.Node, user: fx.Node) -> bool:
    name = _name(user)
    if name == "one_hot":
        return True
    is_lookup = name in ("embedding", "index", "gather") or name.startswith(_OTHER_LOOKUPS)
    return is_lookup and any(node is argument for argument in tree_leaves(user.args[1:]))


def _table_size(node: fx.Node, user: fx.Node) -> int | None:
    arguments: Sequence[Any] = user.args
    table, *others = arguments
    shape = table.meta["val"].shape
    match _name(user):
        case "embedding" | "embedding_bag" if others[0] is node:
            size = shape[0]
        case "one_hot":
            size = user.meta["val"].shape[-1]
        case "index":
            size = shape[others[0].index(node)]
        case "gather" | "index_select":
            size = shape[others[0]]
        case _:
            size = None
    return size if isinstance(size, int) else None


def _padding_index(user: fx.Node) -> int | None:
    index = user.args[2] if _name(user) == "embedding" and len(user.args) > 2 else None
    return index if isinstance(index, int) else None
