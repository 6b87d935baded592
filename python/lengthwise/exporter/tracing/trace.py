"""A module to a program with dynamic sizes, and the conditions under which that program holds."""

import linecache
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.utils._pytree import tree_leaves

from lengthwise.exporter.annotation import BATCH, Annotation, Shape
from lengthwise.exporter.checking.samples import (
    NO_EXAMPLE,
    Batch,
    Example,
    collate,
    example_sizes,
    random_rows,
)
from lengthwise.exporter.errors import ExportError, explained
from lengthwise.exporter.passes.masking.errors import user_line
from lengthwise.exporter.passes.masking.sizes import Expr, Symbols
from lengthwise.exporter.tracing.substitutes import substituted

# CUDA's attention kernels put the batch on a grid axis of this size.
_MAX_ROWS = 65535
# Eight times the server's default for 512 tokens. A bound lets CUDA kernels index in 32 bits.
_MAX_TOTAL = 2**18

# Kernels are tuned for the traced sizes, so these are typical ones. A size of 1 would become a
# constant, and a multiple of 8 would let CUDA's attention assume that masks are aligned.
# A CPU convolution asks whether there are 16 rows, and a "no" would cap the package at 15.
TRACED_ROWS = 17
_TRACED_LENGTH = 61

_TRACING_FIX = (
    "It must pass torch.export: no Python branch on a tensor's values, and no NumPy in forward()."
)


@dataclass(frozen=True)
class Guard:
    """Something that was true of the traced sizes, and that the graph may rely on."""

    condition: Expr
    location: str


def trace(
    module: nn.Module, annotation: Annotation, device: str, example: Example = NO_EXAMPLE
) -> ExportedProgram:
    """Captures `module`, which is already on `device`, for every batch size and length."""
    sizes = traced_sizes(annotation, example)
    shortest = {label: limits.shortest for label, limits in annotation.lengths.items()}
    # With one short row, a model cannot take a short cut that it keeps for unpadded batches.
    rows = random_rows(annotation, [*[sizes] * (TRACED_ROWS - 1), shortest], device, example)
    is_packed = annotation.layout == "packed"
    with (
        torch.no_grad(),
        warnings.catch_warnings(),
        explained("the model cannot be traced", _TRACING_FIX),
    ):
        # Recurrent layers refresh a private list of their weights, which does no harm.
        warnings.filterwarnings("ignore", "The tensor attributes? .*_flat_weights")
        program = torch.export.export(
            _Labelled(module, () if is_packed else annotation.shapes),
            collate(annotation, rows),
            dynamic_shapes=(_dynamic_shapes(annotation),),
            strict=False,
        )
    if not is_packed:
        _require_free_sizes(program, annotation)
    return program


def traced_sizes(annotation: Annotation, example: Example) -> dict[str, int]:
    sizes = example_sizes(annotation, example)
    for label, limits in annotation.lengths.items():
        # Well above the shortest, where some inner size is likely to be 1.
        size = max(sizes.get(label, 0), min(4 * limits.shortest, limits.max), _TRACED_LENGTH)
        size = min(size, max(limits.max - 1, 2), limits.max)
        sizes[label] = max(size - (size % 8 == 0), limits.shortest)
    return sizes


def uncompiled(program: ExportedProgram) -> Callable[[Batch], Sequence[Tensor]]:
    """Runs the graph as a package does: without checking the lower bounds of its sizes."""
    graph = program.module(check_guards=False)
    return lambda batch: tree_leaves(graph.forward(*batch))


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


class _Labelled(nn.Module):
    """Tells the tracer that axes with one label have one size."""

    def __init__(self, module: nn.Module, shapes: Sequence[Shape]) -> None:
        super().__init__()
        self.module = module
        self._shapes = shapes

    def forward(self, *tensors: Any) -> Any:
        sizes: dict[str, int] = {}
        for tensor, shape in zip(tensors, self._shapes, strict=False):
            for axis, size in zip(shape, tensor.shape, strict=True):
                if isinstance(axis, str):
                    torch._check(size == sizes.setdefault(axis, size))
        with substituted(tensors[0].fake_mode.shape_env, list(sizes.values())):
            return self.module(*tensors)


def _dynamic_shapes(annotation: Annotation) -> tuple[Mapping[int, Any], ...]:
    if annotation.layout == "packed":
        rows, total = Dim(BATCH, min=1, max=_MAX_ROWS), Dim("total", min=1, max=_MAX_TOTAL)
        return tuple({0: rows + 1 if x.derive == "offsets" else total} for x in annotation.inputs)
    # A named Dim fails on any guard, even a harmless one. `limits` judges them instead.
    longest = {label: limits.max for label, limits in annotation.lengths.items()}
    fixed = {label for label, ends in annotation.lengths.items() if ends.shortest == ends.max}
    return tuple(
        {
            index: Dim.AUTO(max={**longest, BATCH: _MAX_ROWS}.get(axis))
            for index, axis in enumerate(shape)
            if isinstance(axis, str) and axis not in fixed
        }
        for shape in annotation.shapes
    )


def _require_free_sizes(program: ExportedProgram, annotation: Annotation) -> None:
    sizes = Symbols.of(program.graph, annotation.shapes).by_label
    for label, size in sizes.items():
        limits = annotation.lengths.get(label)
        if size.is_Number and not (limits and limits.shortest == limits.max):
            raise ExportError(
                f"the traced model works only for {label}={size}.{_cause_of(program, size)}\n"
                "A size becomes fixed when Python needs it as a plain number, as in range(n), "
                "int(n) or len(x), or when a weight has that size. Use tensor operations and "
                "x.shape[0], or write the size into the input's shape."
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
