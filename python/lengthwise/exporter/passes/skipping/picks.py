"""Calls that read a few cells of a tensor, such as each row's first or last, in one form."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import sympy
from torch.fx import Node

from lengthwise.exporter.graph.calls import arguments, calls_of, form_of, op_of, shape_of
from lengthwise.exporter.graph.rewriting import Builder
from lengthwise.exporter.graph.sizes import Expr
from lengthwise.exporter.passes.skipping.cellwise import resized, same_count, sources_of

# Does to an axis of any tensor what a pick does, and keeps its rank. Raises NoSizeError.
Take = Callable[[Builder, Node, int], Node]


@dataclass(frozen=True)
class Pick:
    """`reader` keeps `count` cells along an axis of its `self`. Reshaped, they are the result."""

    reader: Node
    axis: int
    count: Expr
    take: Take
    # Whether it picks along the axis before as well, so that each row gives cells of its own.
    is_per_row: bool = False

    @property
    def source(self) -> Node:
        source: Node = arguments(self.reader)["self"]
        return source


def pick_of(node: Node) -> Pick | None:
    """None unless its source surely has far more cells."""
    named = arguments(node)
    pick = READERS[op_of(node)](node, named) if shape_of(named["self"]) else None
    if pick is None:
        return None
    form = form_of(pick.source)
    is_whole = same_count(resized(form, pick.axis, pick.count).shape, shape_of(node))
    return pick if is_whole and _are_few(node, pick.count, form.shape[pick.axis]) else None


def _are_few(node: Node, count: Expr, size: Expr) -> bool:
    """A fixed number of cells is, and so is a fixed number for each packed row."""
    if isinstance(count, int):
        return count > 0 and (not isinstance(size, int) or 2 * count <= size)
    packed = (x for x in map(arguments, calls_of(node.graph, "attention")) if "offsets" in x)
    return any(
        size == shape_of(x["query"])[1]
        and sympy.cancel(count / (shape_of(x["offsets"])[0] - 1)).is_Integer
        for x in packed
    )


def _axis_of(named: Mapping[str, Any]) -> int:
    return int(named["dim"]) % len(shape_of(named["self"]))


def _by_call(target: str, count: Expr, **others: Any) -> Take:
    return lambda build, x, axis: build.call(
        target, resized(form_of(x), axis, count), self=x, dim=axis, **others
    )


def _by_places(count: Expr, places: Node, rows: Node | None = None) -> Take:
    """`places` has `count` indices, or so many for each of `rows`."""

    def take(build: Builder, x: Node, axis: int) -> Node:
        if rows is None:
            indices = [build.reshape(places, count)]
        else:
            size = shape_of(x)[axis - 1]
            indices = [build.reshape(rows, size, 1), build.reshape(places, size, count)]
        before = [None] * (axis + 1 - len(indices))
        form = resized(form_of(x), axis, count)
        return build.call("aten::index.Tensor", form, self=x, indices=[*before, *indices])

    return take


def _select(node: Node, named: Mapping[str, Any]) -> Pick:
    take = _by_call("aten::narrow", 1, start=named["index"], length=1)
    return Pick(node, _axis_of(named), 1, take)


def _slice(node: Node, named: Mapping[str, Any]) -> Pick:
    ends = {name: value for name, value in named.items() if name not in ("self", "dim")}
    count = shape_of(node)[_axis_of(named)]
    return Pick(node, _axis_of(named), count, _by_call(str(node.target), count, **ends))


def _index_select(node: Node, named: Mapping[str, Any]) -> Pick:
    count = shape_of(node)[_axis_of(named)]
    return Pick(node, _axis_of(named), count, _by_places(count, named["index"]))


def _index(node: Node, named: Mapping[str, Any]) -> Pick | None:
    x, indices = named["self"], named["indices"]
    given = [axis for axis, each in enumerate(indices) if each is not None]
    has_mask = any(form_of(indices[axis]).dtype.itemsize == 1 for axis in given)
    if has_mask or given != list(range(given[0], given[-1] + 1)):
        return None
    # An index of an axis of 1 can only be that one.
    match [axis for axis in given if shape_of(x)[axis] != 1]:
        case [axis]:
            count = _count(shape_of(indices[axis]))
            return Pick(node, axis, count, _by_places(count, indices[axis]))
        case [before, axis] if before + 1 == axis:
            rows, places = indices[before], indices[axis]
            size, shape = shape_of(x)[before], shape_of(places)
            if shape[:1] == (size,) and shape_of(rows) == (size, *[1] * (len(shape) - 1)):
                count = _count(shape[1:])
                return Pick(node, axis, count, _by_places(count, places, rows), is_per_row=True)
    return None


def _gather(node: Node, named: Mapping[str, Any]) -> Pick | None:
    """It picks whole cells if its index is the same all along the later axes."""
    x, index, axis = named["self"], named["index"], _axis_of(named)
    shape = shape_of(index)
    later = [each for each in range(axis + 1, len(shape)) if shape[each] != 1]
    if not shape or resized(form_of(x), axis, shape[axis]).shape != shape:
        return None
    if not all(_is_uniform(index, each) for each in later):
        return None
    build = Builder(node)
    for each in later:
        index = _by_call("aten::narrow", 1, start=0, length=1)(build, index, each)
    if _count(shape[:axis]) == 1:
        return Pick(node, axis, shape[axis], _by_places(shape[axis], index))
    if _is_one_row_repeated(x, axis):
        count = _count(shape[: axis + 1])
        return Pick(x, axis, count, _by_places(count, index))
    if _count(shape[: axis - 1]) != 1:
        return None
    form = form_of(index).with_shape(shape[axis - 1])
    rows = build.call("aten::arange", form, end=build.size(*form.shape, index), dtype=form.dtype)
    return Pick(node, axis, shape[axis], _by_places(shape[axis], index, rows), is_per_row=True)


def _count(shape: tuple[Expr, ...]) -> Expr:
    count = sympy.expand(math.prod(shape))
    return int(count) if count.is_Integer else count


def _is_one_row_repeated(x: Node, axis: int) -> bool:
    """As packed cells are, for each row to gather from."""
    if op_of(x) != "aten::expand" or len(x.users) > 1:
        return False
    return shape_of(arguments(x)["self"]) == (*[1] * axis, *shape_of(x)[axis:])


def _is_uniform(x: Node, axis: int) -> bool:
    if op_of(x) == "aten::expand":
        source = shape_of(arguments(x)["self"])
        if (own := axis - len(shape_of(x)) + len(source)) < 0 or source[own] == 1:
            return True
    sources = sources_of(x, axis)
    return sources is not None and all(_is_uniform(*source) for source in sources.items())


# They may add calls that nothing reads yet.
READERS: dict[str, Callable[[Node, Mapping[str, Any]], Pick | None]] = {
    "aten::select": _select,
    "aten::slice": _slice,
    "aten::narrow": _slice,
    "aten::index_select": _index_select,
    "aten::index": _index,
    "aten::gather": _gather,
}
