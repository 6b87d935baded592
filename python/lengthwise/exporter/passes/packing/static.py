"""The part of a graph that depends on a row's length and on the weights, but not on its values."""

import operator
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.node import map_aggregate

from lengthwise.exporter.annotation import Annotation
from lengthwise.exporter.graph import axes
from lengthwise.exporter.graph.sizes import Symbols, evaluate, expression, is_number, shape_of
from lengthwise.exporter.samples.rows import Example, collate, example_sizes, random_rows


class Static:
    """Attributes:
    nodes: Those that read no input that callers send. A derived input is not sent.
    lengths: Legal ones to evaluate them at, the longest first.
    """

    def __init__(self, graph: fx.GraphModule, annotation: Annotation, example: Example) -> None:
        """`annotation` is the padded one, and has one length."""
        self.symbols = Symbols.of(graph.graph, annotation)
        [(self._label, limits)] = annotation.lengths.items()
        self.length = self.symbols.by_label[self._label]
        self.lengths = sorted(
            {limits.nearest(n) for n in (1, 2, 3, 17, 64, limits.max // 2, limits.max)},
            reverse=True,
        )
        self._graph, self._annotation, self._example = graph, annotation, example
        self._inputs = graph.graph.find_nodes(op="placeholder")
        pairs = zip(self._inputs, annotation.inputs, strict=True)
        self.nodes = {node for node, tensor in pairs if tensor.derive}
        for node in graph.graph.nodes:
            if node.op != "placeholder" and self.nodes.issuperset(_read_by(node)):
                self.nodes.add(node)

    def value(
        self, wanted: fx.Node, length: int, blanks: Collection[fx.Node] = (), fill: float = 0
    ) -> Tensor:
        """For one row of `length`. The nodes in `blanks` count as static, and as holding `fill`.

        It is computed on the CPU, since the mask of a very long row may not fit on a GPU.
        """
        annotation = self._annotation
        sizes = {**example_sizes(annotation, self._example), self._label: length, "b": 1}
        values = {self.symbols.by_label[label]: size for label, size in sizes.items()}
        row = collate(annotation, random_rows(annotation, [length], "cpu", self._example))
        known: dict[fx.Node, Any] = dict(zip(self._inputs, row, strict=True))

        def blank(node: fx.Node) -> Tensor:
            traced = node.meta["val"]
            shape = [evaluate(size, values) for size in shape_of(traced)]
            return torch.full((), fill if node in blanks else 0, dtype=traced.dtype).expand(shape)

        def compute(node: fx.Node) -> Any:
            if is_number(node.meta.get("val")):
                return evaluate(expression(node.meta["val"]), values)
            if node in blanks or (node not in self.nodes and node not in needed):
                return blank(node)
            if isinstance(node.target, str):
                return _on_cpu(operator.attrgetter(node.target)(self._graph))
            args, kwargs = map_aggregate(fx.map_arg((node.args, node.kwargs), read), _on_cpu)
            return node.target(*args, **kwargs)

        def read(node: fx.Node) -> Any:
            return known[node] if node in known else compute(node)

        needed = {wanted}
        for node in reversed(self._graph.graph.nodes):
            if node in needed and node not in blanks:
                needed.update(_read_by(node))
        for node in sorted(needed):
            known[node] = read(node)
        result: Tensor = known[wanted]
        return result


def _on_cpu(value: Any) -> Any:
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return value.cpu() if isinstance(value, Tensor) else value


def _read_by(node: fx.Node) -> list[fx.Node]:
    """The nodes whose values matter, and not only their shapes."""
    if axes.name_of(node) in axes.FACTORIES:
        return [x for x in node.all_input_nodes if is_number(x.meta.get("val"))]
    return node.all_input_nodes
