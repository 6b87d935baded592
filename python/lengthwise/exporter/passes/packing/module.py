"""Runs a pruned graph on a packed batch, with the rules applied."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils._pytree import tree_leaves

from lengthwise.exporter.annotation import (
    BATCH,
    MASKS,
    MOST_CELLS,
    Annotation,
    Input,
    Output,
    is_length,
)
from lengthwise.exporter.graph import axes
from lengthwise.exporter.graph.findings import Finding, NoRuleError, ObstacleError
from lengthwise.exporter.graph.sizes import Expr, expression, is_number
from lengthwise.exporter.passes.packing import (
    along,  # noqa: F401 - its rules
    attention,
    cells,
    recurrent,
    relative,
)
from lengthwise.exporter.passes.packing.segments import Packed, Segments
from lengthwise.exporter.passes.packing.static import Static
from lengthwise.exporter.passes.packing.step import RULES, Batch, Step
from lengthwise.exporter.samples.rows import Example
from lengthwise.exporter.target import Target


class PackedModule(nn.Module):
    """Takes the positions, the offsets and then the graph's inputs, as `annotation` says.

    Raises ObstacleError at an operation that has no packed form, whatever the inputs.
    """

    def __init__(
        self, graph: fx.GraphModule, padded: Annotation, example: Example, target: Target
    ) -> None:
        super().__init__()
        attends = any(
            "softmax" in axes.name_of(n) or "attention" in axes.name_of(n)
            for n in graph.graph.nodes
        )
        if problem := _unfit_shapes(padded) or (attends and _unfit_device(target)):
            raise ObstacleError(Finding("", problem, ""))
        self.inner = graph
        self.annotation = _packed(padded)
        self._inputs = padded.inputs
        self._for_flash = target.device != "cpu"
        widens = target.traced_dtype != "float32" and not self._for_flash
        self._static = Static(graph, padded, example, widens=widens)

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return self.run(tensors)

    def run(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        positions, offsets, *given = tensors
        symbols = self._static.symbols.by_label
        inputs: list[Tensor | Packed] = []
        sizes: dict[Expr, int] = {}
        for tensor, spec in zip(given, self._inputs, strict=True):
            shape, per_cell = spec.shape, any(map(is_length, spec.shape))
            if spec.derive in MASKS:
                # No cell of a row is padding, so the work that a mask causes can be folded away.
                tensor = torch.full_like(tensor, MASKS[spec.derive][0])
            tensor = tensor[None] if per_cell else tensor
            rows = shape.index(BATCH) if BATCH in shape else None
            inputs.append(tensor if rows is None else Packed(tensor, rows + per_cell, per_cell))
            named = zip(map(str, shape), tensor.shape, strict=True)
            sizes |= {symbols[axis]: size for axis, size in named if axis.startswith("m_")}
        batch = Batch(self._static, Segments(positions, offsets), sizes, self._for_flash)
        return tuple(_Interpreter(self.inner, batch).run(*inputs))


@dataclass(frozen=True)
class _Unpacked:
    """A static value that has no packed form. That is no obstacle if only attention reads it."""

    obstacle: ObstacleError


class _Interpreter(fx.Interpreter):
    def __init__(self, module: nn.Module, batch: Batch) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._batch = batch

    def run_node(self, n: fx.Node) -> Any:
        try:
            if n.op == "output":
                return [self._finish(source) for source in tree_leaves(n.args)]
            return self._compute(n)
        except (NoRuleError, RuntimeError, IndexError, TypeError) as error:
            reason = str(error).partition("\n")[0]
            problem = reason if isinstance(error, NoRuleError) else f"fails when packed: {reason}"
            obstacle = ObstacleError(Finding.at(n, problem))
        except ObstacleError as error:
            obstacle = error
        if n not in self._batch.static.nodes or n.op == "output":
            raise obstacle
        return _Unpacked(obstacle)

    def _compute(self, node: fx.Node) -> Any:
        traced, name = node.meta.get("val"), axes.name_of(node)
        if is_number(traced):
            if not expression(traced).free_symbols <= {
                *self._batch.static.symbols.by_label.values()
            }:
                raise NoRuleError("has a size that depends on the data")
            return expression(traced)
        if node.op != "call_function" or name == "getitem":
            self._require_packed(node.all_input_nodes)
            return super().run_node(node)
        if name == "scan":
            self._require_packed(node.all_input_nodes)
            return recurrent.scan(node, self.env, self._batch)
        if not isinstance(node.target, torch._ops.OpOverload):
            raise NoRuleError("has no packed form")
        sources = axes.arguments(node)
        values = {key: fx.map_arg(arg, self.env.__getitem__) for key, arg in sources.items()}
        step = Step(node, values, self._batch)
        if any(isinstance(self.env[source], attention.Scores) for source in node.all_input_nodes):
            return attention.on_scores(step)
        if term := relative.term_of(step):
            return attention.Scores(terms=(term,))
        if name not in axes.FACTORIES:
            is_mask = {"scaled_dot_product_attention": "attn_mask", "baddbmm": "self"}.get(name)
            mask = sources[is_mask] if is_mask else None
            self._require_packed([x for x in node.all_input_nodes if x is not mask])
        if axes.is_pointwise(node.target):
            return cells.pointwise(step)
        return RULES.get(name, cells.as_it_is)(step)

    def _require_packed(self, sources: Sequence[fx.Node]) -> None:
        for source in sources:
            if isinstance(self.env[source], _Unpacked):
                raise self.env[source].obstacle

    def _finish(self, source: fx.Node) -> Tensor:
        self._require_packed([source])
        value = self.env[source]
        if isinstance(value, Tensor):
            return value.expand(self._batch.shape(source.meta["val"]))
        if not isinstance(value, Packed):
            raise NoRuleError("returns attention's scores")
        return value.data[0] if value.per_cell else value.data


def _unfit_shapes(annotation: Annotation) -> str | None:
    lengths = annotation.lengths
    if len(lengths) != 1 or any(limits.shortest == limits.max for limits in lengths.values()):
        return "it does not have exactly one length that varies"
    if annotation.output_lengths:
        return "an output has a length of its own"
    if any(limits.max > MOST_CELLS for limits in lengths.values()):
        return f"its length may be over {MOST_CELLS}"
    tensors: list[Input | Output] = [*annotation.inputs, *annotation.outputs]
    for tensor in tensors:
        leading, count = (BATCH, *lengths), sum(map(is_length, tensor.shape))
        if BATCH in tensor.shape and count and (tensor.shape[:2] != leading or count > 1):
            return f"the shape of '{tensor.name}' does not start with {', '.join(leading)}"
    return None


def _unfit_device(target: Target) -> str | None:
    if target.device == "cpu":
        return None
    if target.dtype == "float32":
        return "flash attention needs float16 or bfloat16"
    if not target.has_ampere():
        return "flash attention needs a GPU of compute capability 8.0 or later"
    return None


def _packed(annotation: Annotation) -> Annotation:
    [label] = annotation.lengths
    derived = (
        Input("lengthwise_positions", "int64", (BATCH, label), derive="positions"),
        Input("lengthwise_offsets", "int32", (), derive="offsets", of=label),
    )
    batching = replace(annotation.batching, spare_rows=True)
    inputs = (*derived, *annotation.inputs)
    return replace(annotation, inputs=inputs, layout="packed", batching=batching)
