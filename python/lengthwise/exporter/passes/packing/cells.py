"""Operations that keep the cells of a row apart: most of a transformer."""

import math
from typing import Any

import sympy
import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves, tree_map

from lengthwise.exporter.graph import axes
from lengthwise.exporter.graph.findings import NoRuleError
from lengthwise.exporter.graph.sizes import shape_of
from lengthwise.exporter.passes.packing.segments import Packed, along_first
from lengthwise.exporter.passes.packing.step import Step, rule


def as_it_is(step: Step, **changes: Any) -> Any:
    """For an operation that reads neither across the length nor across the rows."""
    values = {**step.values, **changes}
    pairs = list(zip(tree_leaves(step.sources), tree_leaves(values), strict=True))
    packed = {source: value for source, value in pairs if isinstance(value, Packed)}
    if not packed:
        return step.run(**changes)
    for source, along in axes.crossings(step.node):
        if source in packed and packed[source].axis in along:
            raise NoRuleError(f"reads across {'a length' if packed[source].per_cell else 'rows'}")
    if any(x.per_cell != step.per_cell for x in packed.values()):
        raise NoRuleError("combines each row's cells with a value of the whole row")
    if not step.per_cell:
        values = tree_map(lambda source, x: _for_each_row(step, source, x), step.sources, values)
        changes = {name: values[name] for name in step.values if _has_tensors(step.sources[name])}
    results, traced = step.run(**changes), step.node.meta["val"]
    if isinstance(results, Tensor):
        return step.result(results)
    return [step.result(*pair) for pair in zip(results, traced, strict=True)]


def pointwise(step: Step) -> Any:
    """A value of the whole row, or a length used as a number, reaches each of the row's cells."""
    operands = tree_leaves(dict(step.values))
    if not any(isinstance(x, Packed) or step.is_ragged(x) for x in operands):
        return step.run()
    if not any(step.is_ragged(x) for x in operands):
        changes = {name: _lined_up(step, x) for name, x in step.values.items() if _is_rows(x)}
        return step.result(step.run(**changes))
    return step.result(step.run(lambda x: _lined_up(step, x)).to(step.example.dtype))


@rule("expand")
def expand(step: Step) -> Any:
    if not (isinstance(step.x, Packed) or step.per_cell):
        return step.run()
    return step.result(_lined_up(step, step.x).expand(step.batch.shape(step.example)))


@rule(*axes.FACTORIES - {"arange", "sym_size"})
def constant(step: Step) -> Any:
    example, named = step.example, step.values
    value = named.get("fill_value", named.get("s", int("ones" in step.name)))
    options: dict[str, Any] = {"dtype": example.dtype, "device": example.device}
    if step.is_ragged(value):
        data = _lined_up(step, value).to(example.dtype)
        return step.result(data.expand(step.batch.shape(example)))
    value = step.batch.alone(value, None) if isinstance(value, sympy.Basic) else value
    if step.per_cell:
        return step.result(torch.full(step.batch.shape(example), value, **options))
    return torch.full([step.batch.alone(n, None) for n in shape_of(example)], value, **options)


@rule("arange")
def counting(step: Step) -> Any:
    if not step.per_cell:
        return step.run()
    start, stride = step.values.get("start", 0), step.values.get("step", 1)
    counts = step.segments.positions * (step.each(stride) if step.is_ragged(stride) else stride)
    counts = counts + (step.each(start) if isinstance(start, sympy.Basic) else start)
    return step.result(counts.to(step.example.dtype))


@rule("view", "_unsafe_view", "reshape", "squeeze", "unsqueeze")
def view(step: Step) -> Any:
    """The stretched axis must have as many cells before it afterwards as it has now."""
    x, symbols = step.x, step.batch.static.symbols
    if not isinstance(x, Packed) or step.values.get("dtype"):
        return as_it_is(step)
    axis, per_cell = step.batch.place(step.example)
    before, after = shape_of(step.sources["self"].meta["val"]), shape_of(step.example)
    outer = [
        math.prod(sizes, start=sympy.Integer(1)).xreplace({symbols.batch: sympy.Integer(1)})
        for sizes in (before[: x.axis], after[:axis])
    ]
    if per_cell != x.per_cell or not symbols.same(*outer):
        raise NoRuleError("moves cells from one position to another")
    return step.result(x.data.reshape(step.batch.shape(step.example)))


@rule("cat")
def concatenate(step: Step) -> Any:
    """PyTorch lets an empty vector stand in for a part of any rank, as empty caches do."""
    rank = step.example.dim()
    parts = [x for x in step["tensors"] if not (isinstance(x, Tensor) and x.dim() != rank)]
    return parts[0] if len(parts) == 1 else as_it_is(step)


@rule("embedding")
def embedding(step: Step) -> Any:
    return as_it_is(step, indices=harmless(step, step["indices"], step.sources["indices"]))


def harmless(step: Step, index: Any, source: fx.Node) -> Any:
    """An index that was computed for a spare cell could be out of bounds.

    One that was sent is padding there, and a static one is that of the first row's first cell.
    """
    if source.op == "placeholder" or source in step.batch.static.nodes:
        return index
    if not (isinstance(index, Packed) and index.per_cell):
        return index
    is_real = along_first(step.segments.is_real, index.data.dim()).movedim(0, index.axis)
    return Packed(torch.where(is_real, index.data, 0), index.axis, per_cell=True)


def _is_rows(x: Any) -> bool:
    return isinstance(x, Packed) and not x.per_cell


def _has_tensors(source: Any) -> bool:
    nodes = [leaf for leaf in tree_leaves(source) if isinstance(leaf, fx.Node)]
    return any(isinstance(node.meta.get("val"), Tensor) for node in nodes)


def _for_each_row(step: Step, source: Any, x: Any) -> Any:
    """A tensor that is the same for every row, along its batch axis if it has one."""
    if not isinstance(x, Tensor):
        return x
    traced = source.meta["val"]
    has_batch = any(map(step.batch.static.symbols.varies, shape_of(traced)))
    return x.expand(step.batch.shape(traced)) if has_batch else x


def _lined_up(step: Step, x: Any) -> Any:
    """Data that broadcasts against the result's."""
    rank, (axis, per_cell) = step.example.dim(), step.batch.place(step.example)
    if step.is_ragged(x):
        numbers = step.each(x)
        is_narrowed = numbers.is_floating_point() and step.example.dtype != torch.float64
        return along_first(numbers.float() if is_narrowed else numbers, rank).movedim(0, axis)
    if not (_is_rows(x) and per_cell):
        return x.data if isinstance(x, Packed) else x
    missing = rank - x.data.dim()
    cells = x.data.index_select(x.axis, step.segments.row_of_cell)[(None,) * missing]
    return cells.transpose(x.axis + missing, axis)
