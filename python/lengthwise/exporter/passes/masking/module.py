"""Runs an exported graph on a padded batch, with the rules applied."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from lengthwise.exporter.annotation import Annotation
from lengthwise.exporter.graph import axes
from lengthwise.exporter.graph.findings import Finding, NoRuleError, ObstacleError
from lengthwise.exporter.graph.sizes import Expr, Symbols, shape_of
from lengthwise.exporter.passes.masking import rules
from lengthwise.exporter.passes.masking.call import ALONG_ROWS, LIFTING, Call, Rule
from lengthwise.exporter.passes.masking.layout import Layout, inherit
from lengthwise.exporter.passes.masking.padded import Padded, Rows

_LIFTED = "reads a tensor that differs by row but has no batch axis"

Observer = Callable[[fx.Node, Any], None]


class MaskedModule(nn.Module):
    """Takes the graph's inputs, then an integer [b] tensor for each of `labels`.

    Returns the graph's outputs as a tuple, with the real cells first along every axis. Raises
    ObstacleError at an operation that reads across a length or across rows and has no rule,
    whether or not these inputs would show it. Exporting it gives an ordinary graph.

    Attributes:
        labels: The lengths that it needs: all of them, until `drop_unread_lengths`.
    """

    def __init__(self, graph: fx.GraphModule, annotation: Annotation) -> None:
        """`graph` has been pruned. If `annotation` limits mixing, it only keeps rows apart."""
        super().__init__()
        self.inner = graph
        self._shapes = annotation.shapes
        self.symbols = Symbols.of(graph.graph, annotation)
        self.labels = tuple(self.symbols.lengths)
        self._read: set[Expr] = set()

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return self.run(tensors)

    def run(self, tensors: Sequence[Tensor], observe: Observer | None = None) -> tuple[Tensor, ...]:
        """`observe` sees each node and its value, in which every tensor is a Padded."""
        inputs, lengths = tensors[: len(self._shapes)], tensors[len(self._shapes) :]
        padded = {
            self.symbols.by_label[axis]: size
            for tensor, shape in zip(inputs, self._shapes, strict=True)
            for axis, size in zip(shape, tensor.shape, strict=True)
            if isinstance(axis, str)
        }
        each = zip(self.labels, lengths, strict=True)
        own = {self.symbols.by_label[label]: sizes.long() for label, sizes in each}
        rows = Rows(self.symbols, padded, own, inputs[0].device)
        outputs = tuple(_Interpreter(self.inner, rows, observe).run(*inputs))
        self._read |= rows.symbols_read()
        return outputs

    def drop_unread_lengths(self) -> None:
        """After a run. With none left, padding could not reach a real cell anyway."""
        self.labels = tuple(x for x in self.labels if self.symbols.by_label[x] in self._read)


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
            raise ObstacleError(Finding.at(n, str(error))) from None
        except (RuntimeError, IndexError, TypeError) as error:
            # The model can still be served without masking, so this must not end its export.
            reason = str(error).partition("\n")[0]
            raise ObstacleError(Finding.at(n, f"fails on a padded batch: {reason}")) from error
        if self._observe:
            self._observe(n, value)
        return value

    def _compute(self, node: fx.Node) -> Any:
        traced = node.meta.get("val")
        if node.op != "call_function":
            return self._describe(super().run_node(node), traced, [])
        if not isinstance(node.target, torch._ops.OpOverload):
            return self._compute_other(node)
        call = Call.bind(node, self.env, self._rows, diagnosing=self._observe is not None)
        rule = rules.find(node.target)
        _require_treatable(call, rule)
        result = rule(call) if rule else call.run()
        return self._describe(result, traced, [x.layout for x in call.operands])

    def _compute_other(self, node: fx.Node) -> Any:
        """Arithmetic on sizes, picking one of several results, or a subgraph."""
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        if not callable(node.target):
            raise NoRuleError("is not a function")
        if not isinstance(node.target, torch._ops.HigherOrderOperator):
            return node.target(*args, **kwargs)
        operands = [x for x in tree_leaves(args) if isinstance(x, Padded)]
        if any(x.lifted for x in operands):
            raise NoRuleError(_LIFTED)
        if axes.name_of(node) == "scan":
            self._require_causal(args[0], args[2])
        elif any(x.batch_axis is not None or x.ragged() for x in operands):
            raise NoRuleError("hides what it does with the rows of a batch")
        args, kwargs = tree_map_only(Padded, lambda x: x.data, (args, kwargs))
        layouts = [x.layout for x in operands]
        return self._describe(node.target(*args, **kwargs), node.meta.get("val"), layouts)

    def _require_causal(self, body: fx.GraphModule, steps: Sequence[Padded]) -> None:
        """A scan reads no padding before a real cell, if its body keeps the rows apart."""
        symbols = self._rows.symbols
        if any(x.batch_axis == 0 for x in steps):
            raise NoRuleError("runs from one row of a batch to the next")
        for node in body.graph.nodes:
            is_operator = isinstance(node.target, torch._ops.OperatorBase)
            for source, along in axes.crossings(node) if is_operator else ():
                if any(symbols.varies(shape_of(source.meta["val"])[axis]) for axis in along):
                    raise NoRuleError("reads across the rows of a batch, or across a length")

    def _describe(self, value: Any, traced: Any, operands: Sequence[Layout]) -> Any:
        if isinstance(value, tuple | list):
            return [self._describe(*pair, operands) for pair in zip(value, traced, strict=True)]
        if not isinstance(value, Tensor):
            return value
        shape = shape_of(value if traced is None else traced)
        layout = inherit(shape, operands, self._rows.symbols)
        if sum(self._rows.symbols.batch in axis for axis in layout) > 1:
            raise NoRuleError("pairs each row of a batch with the others")
        return Padded(value, layout, self._rows)

    def _finish(self, source: fx.Node) -> Tensor:
        output: Padded = self.env[source]
        try:
            for axis in range(output.rank):
                output = output.compacted(axis)
        except NoRuleError as error:
            raise ObstacleError(Finding.at(source, str(error))) from None
        return output.data


def _require_treatable(call: Call, rule: Rule | None) -> None:
    for x in call.operands:
        if x.lifted and rule not in LIFTING:
            raise NoRuleError(_LIFTED)
        crossed = call.crossed(x)
        if x.batch_axis in crossed and rule not in ALONG_ROWS:
            raise NoRuleError("reads across the rows of a batch")
        if rule is None and x.ragged(crossed):
            raise NoRuleError("reads across a length, and has no rule")
    if rule is None and call.takes_a_size():
        raise NoRuleError("computes with a length, and has no rule")


def _sources_of(output: fx.Node) -> list[fx.Node]:
    sources: list[fx.Node] = []
    fx.map_arg(output.args, sources.append)
    return sources
