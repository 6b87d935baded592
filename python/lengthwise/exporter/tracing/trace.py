"""A module to a program with dynamic sizes, and the conditions under which that program holds."""

import io
import linecache
import logging
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.utils._pytree import tree_leaves

from lengthwise.exporter.annotation import BATCH, MOST_CELLS, Annotation, Shape, is_length
from lengthwise.exporter.blame import user_line
from lengthwise.exporter.errors import ExportError, explained
from lengthwise.exporter.graph.sizes import Expr, Symbols
from lengthwise.exporter.samples.rows import (
    NO_EXAMPLE,
    Batch,
    Example,
    collate,
    example_sizes,
    random_rows,
)
from lengthwise.exporter.tracing.experts import experts_by_cell
from lengthwise.exporter.tracing.idioms import rewritten
from lengthwise.exporter.tracing.reads import Reads, Replaying
from lengthwise.exporter.tracing.simple_sizes import SimpleSizes
from lengthwise.exporter.tracing.substitutes import substituted
from lengthwise.exporter.tracing.time_limit import time_limit

# CUDA's attention kernels put the batch on a grid axis of this size.
_MAX_ROWS = 65535
# The axes of a packed batch.
_TOTAL, _OFFSETS = "total", "offsets"

# Kernels are tuned for the traced sizes, so these are typical ones. A size of 1 would become a
# constant, and a multiple of 8 would let CUDA's attention assume that masks are aligned.
# A CPU convolution asks whether there are 16 rows, and a "no" would cap the package at 15.
TRACED_ROWS = 17
_TRACED_LENGTH = 61

_TRACING_FIXES = (
    "It must pass torch.export: no Python branch on a tensor's values, and no NumPy in forward(). "
    "torch.where can take the place of a branch.",
    "This model's code cannot be captured by torch.export as it is. Copy its class, rewrite that "
    "line, and export it with lengthwise.export.",
)


class FixedSizeError(ExportError):
    """Python has needed a size as a plain number."""


@dataclass(frozen=True)
class Guard:
    """Something that was true of the traced sizes, and that the graph may rely on."""

    condition: Expr
    location: str


def trace(
    module: nn.Module,
    annotation: Annotation,
    device: str,
    example: Example = NO_EXAMPLE,
    reads: Reads | None = None,
) -> ExportedProgram:
    """Captures `module`, which is already on `device`, for every batch size and length.

    Raises ValueNeeded if it reads a tensor's value and there are no `reads`.
    """
    sizes = traced_sizes(annotation, example)
    shortest = {label: limits.shortest for label, limits in annotation.lengths.items()}
    # With one short row, the total of a packed batch is no multiple of its rows.
    rows = random_rows(annotation, [*[sizes] * (TRACED_ROWS - 1), shortest], device, example)
    with (
        torch.no_grad(),
        time_limit(),
        _quietly(),
        explained("the model cannot be traced", *_TRACING_FIXES),
    ):
        program = torch.export.export(
            _Labelled(module, annotation, reads),
            collate(annotation, rows),
            dynamic_shapes=(_dynamic_shapes(annotation),),
            strict=False,
        )
    if annotation.layout == "padded":
        _require_free_sizes(program, annotation)
    return program


def traced_sizes(annotation: Annotation, example: Example) -> dict[str, int]:
    sizes = example_sizes(annotation, example)
    for label, limits in annotation.lengths.items():
        step = limits.multiple_of or 1
        # Well above the shortest, where some inner size is likely to be 1.
        size = max(sizes.get(label, 0), min(4 * limits.shortest, limits.max), _TRACED_LENGTH)
        size = min(size, max(limits.max - step, 2), limits.max)
        sizes[label] = limits.nearest(size - (size % 8 == 0 and step == 1))
    return sizes


def uncompiled(program: ExportedProgram) -> Callable[[Batch], Sequence[Tensor]]:
    """Runs the graph as a stored one runs: without checking the lower bounds of its sizes."""
    graph = program.module(check_guards=False)
    return lambda batch: tree_leaves(graph.forward(*batch))


def symbols_of(program: ExportedProgram, annotation: Annotation) -> Symbols:
    """Of a packed program, the length stands for the total, which it is for a lone row."""
    if annotation.layout == "padded":
        return Symbols.of(program.graph, annotation)
    names = {_OFFSETS: BATCH, _TOTAL: next(iter(annotation.lengths))}
    shapes = [tuple(names.get(str(a), a) for a in shape) for shape in _given_shapes(annotation)]
    inputs = [replace(x, shape=shape) for x, shape in zip(annotation.inputs, shapes, strict=True)]
    return Symbols.of(program.graph, replace(annotation, inputs=tuple(inputs)))


def guards(program: ExportedProgram, symbols: Symbols) -> list[Guard]:
    """Those on the sizes of the inputs."""
    known = set(symbols.by_label.values())
    environment = _shape_environment(program)
    found: dict[Expr, str] = {}
    for guard in environment.guards:
        condition = environment.replace(guard.expr)
        if condition.free_symbols and condition.free_symbols <= known:
            found.setdefault(condition, _location(guard.sloc.framework_loc))
    return [Guard(condition, location) for condition, location in found.items()]


@contextmanager
def _quietly() -> Iterator[None]:
    """The tracer warns of harmless things, and on failure prints the whole graph so far."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)


class _Labelled(nn.Module):
    """Tells the tracer that axes with one label have one size, and puts the stand-ins in place."""

    def __init__(self, module: nn.Module, annotation: Annotation, reads: Reads | None) -> None:
        super().__init__()
        self.module = module
        self._annotation = annotation
        self._reads = reads

    def forward(self, *tensors: Any) -> Any:
        sizes: dict[str, int] = {}
        for tensor, shape in zip(tensors, _given_shapes(self._annotation), strict=True):
            for axis, size in zip(shape, tensor.shape, strict=True):
                if axis == _OFFSETS:
                    axis, size = BATCH, size - 1
                if isinstance(axis, str):
                    torch._check(size == sizes.setdefault(axis, size))
        for label, limits in self._annotation.lengths.items():
            if limits.multiple_of and label in sizes:
                torch._check(sizes[label] % limits.multiple_of == 0)
        simple = SimpleSizes(sizes, self._annotation.lengths)
        with (
            rewritten(self.module, with_builtins=self._reads is not None),
            experts_by_cell(self.module),
            substituted(tensors[0].fake_mode.shape_env, list(sizes.values()), simple),
            Replaying(self._reads, sizes),
        ):
            return self.module(*tensors)


def _given_shapes(annotation: Annotation) -> list[Shape]:
    """As the module gets them."""
    if annotation.layout == "padded":
        return annotation.shapes
    return [
        (_OFFSETS,)
        if x.derive == "offsets"
        else (_TOTAL, *x.shape[2:])
        if any(map(is_length, x.shape))
        else x.shape
        for x in annotation.inputs
    ]


def longest_sizes(annotation: Annotation) -> list[dict[int, int]]:
    """For each input, the most that a trace holds for, by axis."""
    longest: dict[Any, int] = {label: limits.max for label, limits in annotation.lengths.items()}
    longest |= {BATCH: _MAX_ROWS, _OFFSETS: _MAX_ROWS + 1, _TOTAL: MOST_CELLS}
    return [
        {index: longest[axis] for index, axis in enumerate(shape) if axis in longest}
        for shape in _given_shapes(annotation)
    ]


def _dynamic_shapes(annotation: Annotation) -> tuple[Mapping[int, Any], ...]:
    # A named Dim fails on any guard, even a harmless one. `limits` judges them instead.
    fixed = {label for label, ends in annotation.lengths.items() if ends.shortest == ends.max}
    return tuple(
        {
            index: Dim.AUTO(max=longest.get(index))
            for index, axis in enumerate(shape)
            if isinstance(axis, str) and axis not in fixed
        }
        for shape, longest in zip(_given_shapes(annotation), longest_sizes(annotation), strict=True)
    )


def _require_free_sizes(program: ExportedProgram, annotation: Annotation) -> None:
    sizes = Symbols.of(program.graph, annotation).by_label
    for label, size in sizes.items():
        limits = annotation.lengths.get(label)
        if size.is_Number and not (limits and limits.shortest == limits.max):
            raise FixedSizeError(
                f"the traced model works only for {label}={size}.{_cause_of(program, size)}\n",
                "A size becomes fixed when Python needs it as a plain number, as in a loop over "
                "range(n), or when a weight has that size. Use tensor operations, or write the "
                "size into the input's shape.",
                _TRACING_FIXES[1],
            )
        twin = next(
            other
            for other in sizes
            if sizes[other].free_symbols & size.free_symbols or other == label
        )
        if twin != label:
            raise ExportError(
                f"the model ties {label} to {twin}, so they cannot vary on their own. "
                "If they are always equal, give both axes one label."
            )


def _cause_of(program: ExportedProgram, size: Expr) -> str:
    environment = _shape_environment(program)
    for guard in environment.guards if environment else ():
        hints = {symbol: environment.replace(symbol) for symbol in guard.expr.free_symbols}
        location = _location(guard.sloc.framework_loc)
        if guard.expr.is_Equality and size in hints.values() and location:
            return f" It is fixed at\n  {location}"
    return ""


def _shape_environment(program: ExportedProgram) -> Any:
    last = program.graph.find_nodes(op="placeholder")[-1]
    return last.meta["val"].fake_mode.shape_env


def _location(frame: object) -> str:
    if not isinstance(frame, traceback.FrameSummary):
        return ""
    code = linecache.getline(frame.filename, frame.lineno or 0).strip()
    return user_line(f'File "{frame.filename}", line {frame.lineno}, in {frame.name}\n  {code}')
