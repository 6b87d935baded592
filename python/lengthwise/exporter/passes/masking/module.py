"""Runs an exported graph on a padded batch, with the rules applied."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_map_only

from lengthwise.exporter.passes.masking import rules
from lengthwise.exporter.passes.masking.call import LIFTING, Call
from lengthwise.exporter.passes.masking.errors import Finding, MaskingError, NoRuleError
from lengthwise.exporter.passes.masking.layout import Layout, inherit
from lengthwise.exporter.passes.masking.padded import Padded, Rows
from lengthwise.exporter.passes.masking.sizes import Symbols, shape_of

Shapes = Sequence[Sequence[str | int]]
Observer = Callable[[fx.Node, Any], None]


def is_size_assertion(node: fx.Node) -> bool:
    """These restate guards, which the exporter judges itself before it relies on a graph."""
    aten = torch.ops.aten
    if node.target is aten._assert_scalar.default and isinstance(node.args[0], fx.Node):
        return not free_unbacked_symbols(node.args[0].meta.get("val", ()))
    return node.target is aten._assert_tensor_metadata.default


class MaskedModule(nn.Module):
    """Takes the program's inputs, then an integer [b] tensor for each of `labels`.

    Returns the program's outputs as a tuple, with the real cells first along every axis, or raises
    MaskingError where it loses track of the rows. Not every operation has a rule, so its answers
    must be compared with those of lone rows. Exporting it gives an ordinary graph.
    """

    def __init__(self, program: ExportedProgram, shapes: Shapes) -> None:
        """`program` takes and returns flat tensors, and `shapes` labels the inputs' axes."""
        super().__init__()
        # An empty table removes mutation and aliasing, and keeps attention and the norms whole.
        self.inner = program.run_decompositions({}).module(check_guards=False)
        self._shapes = shapes
        self.symbols = Symbols.of(self.inner.graph, shapes)
        self.labels = tuple(self.symbols.lengths)

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return self.run(tensors)

    def run(self, tensors: Sequence[Tensor], observe: Observer | None = None) -> tuple[Tensor, ...]:
        """`observe` sees each node and its value, in which every tensor is a Padded.

        With it, an operation that its rule cannot treat is an error. Otherwise it runs as it is.
        """
        inputs, lengths = tensors[: len(self._shapes)], tensors[len(self._shapes) :]
        padded = {
            self.symbols.by_label[axis]: size
            for tensor, shape in zip(inputs, self._shapes, strict=True)
            for axis, size in zip(shape, tensor.shape, strict=True)
            if isinstance(axis, str)
        }
        each = zip(self.symbols.lengths.values(), lengths, strict=True)
        rows = Rows(self.symbols, padded, {s: sizes.long() for s, sizes in each}, inputs[0].device)
        interpreter = _Interpreter(self.inner, rows, observe)
        return tuple(interpreter.run(*inputs, enable_io_processing=False))


class _Interpreter(fx.Interpreter):
    def __init__(self, module: nn.Module, rows: Rows, observe: Observer | None) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._rows = rows
        self._observe = observe

    def run_node(self, n: fx.Node) -> Any:
        if n.op == "output":
            return [self._finish(source) for source in _sources_of(n)]
        try:
            value = self._compute(n)
        except NoRuleError as error:
            raise MaskingError(Finding.at(n, str(error))) from None
        except (RuntimeError, IndexError, TypeError) as error:
            # The model can still be served without masking, so this must not end its export.
            reason = str(error).partition("\n")[0]
            raise MaskingError(Finding.at(n, f"fails on a padded batch: {reason}")) from error
        if self._observe:
            self._observe(n, value)
        return value

    def _compute(self, node: fx.Node) -> Any:
        traced = node.meta.get("val")
        if node.op != "call_function":
            return self._describe(super().run_node(node), traced, [])
        if not isinstance(node.target, torch._ops.OpOverload):
            return self._compute_other(node)
        if is_size_assertion(node):
            return None
        call = Call.bind(node, self.env, self._rows)
        rule = rules.find(node.target)
        if rule not in LIFTING and any(x.lifted for x in call.operands):
            raise NoRuleError("reads a tensor that differs by row but has no batch axis")
        try:
            result = rule(call)
        except NoRuleError:
            if self._observe or any(x.lifted for x in call.operands):
                raise
            # Later steps may undo the harm, as they do for a Conformer's relative positions.
            result = (
                call.run(call.x.data.contiguous()) if rule is rules.movement.view else call.run()
            )
        return self._describe(result, traced, [x.layout for x in call.operands])

    def _compute_other(self, node: fx.Node) -> Any:
        """Arithmetic on sizes, picking one of several results, or a subgraph."""
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        if not callable(node.target):
            raise NoRuleError("is not a function")
        if not isinstance(node.target, torch._ops.HigherOrderOperator):
            return node.target(*args, **kwargs)
        args, kwargs = tree_map_only(Padded, lambda x: x.data, (args, kwargs))
        return self._describe(node.target(*args, **kwargs), node.meta.get("val"), [])

    def _describe(self, value: Any, traced: Any, operands: Sequence[Layout]) -> Any:
        if isinstance(value, tuple | list):
            return [self._describe(*pair, operands) for pair in zip(value, traced, strict=True)]
        if not isinstance(value, Tensor):
            return value
        shape = shape_of(value if traced is None else traced)
        return Padded(value, inherit(shape, operands, self._rows.symbols), self._rows)

    def _finish(self, source: fx.Node) -> Tensor:
        output: Padded = self.env[source]
        try:
            for axis in range(output.rank):
                output = output.compacted(axis)
        except NoRuleError as error:
            raise MaskingError(Finding.at(source, str(error))) from None
        return output.data


def _sources_of(output: fx.Node) -> list[fx.Node]:
    sources: list[fx.Node] = []
    fx.map_arg(output.args, sources.append)
    return sources
