"""The part of a graph that depends on a row's length and on the weights, but not on its values."""

import math
import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.node import map_aggregate

from lengthwise.exporter.annotation import Annotation
from lengthwise.exporter.graph import axes
from lengthwise.exporter.graph.sizes import Expr, Symbols, evaluate, expression, is_number, shape_of
from lengthwise.exporter.samples.rows import Example, collate, example_sizes, random_rows

_NARROW = (torch.float16, torch.bfloat16)
_RESHAPES = ("view", "_unsafe_view", "reshape")


class Static:
    """Attributes:
    nodes: Those that read no input that callers send. A derived input is not sent.
    lengths: Legal ones to evaluate them at, the longest first.
    """

    def __init__(
        self, graph: fx.GraphModule, annotation: Annotation, example: Example, *, widens: bool
    ) -> None:
        """`annotation` is the padded one, and has one length. If it `widens`, 16-bit types are
        computed in float32, as a CPU serves them.
        """
        self.symbols = Symbols.of(graph.graph, annotation)
        [(self._label, limits)] = annotation.lengths.items()
        self.length = self.symbols.by_label[self._label]
        self.lengths = sorted(
            {limits.nearest(n) for n in (1, 2, 3, 17, 64, limits.max // 2, limits.max)},
            reverse=True,
        )
        self._graph, self._annotation, self._example = graph, annotation, example
        self._widens = widens
        self._inputs = graph.graph.find_nodes(op="placeholder")
        pairs = zip(self._inputs, annotation.inputs, strict=True)
        self.nodes = {node for node, tensor in pairs if tensor.derive}
        self._constants: set[fx.Node] = set()
        for node in graph.graph.nodes:
            if node.op != "placeholder" and self.nodes.issuperset(_read_by(node)):
                self.nodes.add(node)
                is_size = is_number(node.meta.get("val"))
                if not is_size and self._constants.issuperset(_read_by(node)):
                    self._constants.add(node)

    def number(self, x: Any) -> float | None:
        """What an argument is, if it is one number whatever the inputs and their sizes."""
        if not isinstance(x, fx.Node):
            return x if isinstance(x, int | float) else None
        if x not in self._constants or any(size != 1 for size in shape_of(x.meta["val"])):
            return None
        if "number" not in x.meta:
            x.meta["number"] = self.value(x, self.lengths[-1]).item()
        number: float = x.meta["number"]
        return number

    def value(
        self,
        wanted: fx.Node,
        length: int,
        blanks: Mapping[fx.Node, float] | None = None,
        places: Tensor | None = None,
    ) -> Tensor:
        """For one row of `length`. The nodes in `blanks` count as static, and as full of a number.

        With `places`, it has only those along each length. A tensor that pairs a row's cells is
        then computed only there too, unless an operation reads along its lengths.
        It is computed on the CPU, since the mask of a very long row may not fit on a GPU.
        """
        annotation, fills = self._annotation, blanks or {}
        sizes = {**example_sizes(annotation, self._example), self._label: length, "b": 1}
        whole = {self.symbols.by_label[label]: size for label, size in sizes.items()}
        fewer = whole if places is None else {**whole, self.length: len(places)}
        row = collate(annotation, random_rows(annotation, [length], "cpu", self._example))
        known: dict[fx.Node, Any] = dict(zip(self._inputs, map(self._plain, row), strict=True))
        needed, thinned = self._plan(wanted, fills, thins=places is not None)

        def read(node: fx.Node, is_thinned: bool) -> Any:
            if is_number(node.meta.get("val")):
                return evaluate(expression(node.meta["val"]), whole)
            value = known[node]
            if places is not None and is_thinned and node not in thinned:
                for axis in self._length_axes(node):
                    value = value.index_select(axis, places)
            return value

        def compute(node: fx.Node) -> Any:
            own = fewer if node in thinned else whole
            if node in fills:
                return self._full(node, own, fills[node])
            if isinstance(node.target, str):
                return self._plain(operator.attrgetter(node.target)(self._graph))
            given = {x: read(x, node in thinned) for x in _read_by(node)}
            given |= {x: self._full(x, own, 0) for x in node.all_input_nodes if x not in given}
            args, kwargs = fx.map_arg((node.args, node.kwargs), given.__getitem__)
            if node in thinned:
                args = tuple(_with_sizes(node, args, own))
            args, kwargs = map_aggregate((args, kwargs), self._plain)
            return node.target(*args, **kwargs)

        for node in sorted(needed - known.keys()):
            known[node] = compute(node)
        result: Tensor = read(wanted, is_thinned=True)
        return result

    def _plan(
        self, wanted: fx.Node, blanks: Mapping[fx.Node, float], *, thins: bool
    ) -> tuple[set[fx.Node], set[fx.Node]]:
        """The tensors to compute, and those of them that need only some of their places."""
        needed, whole, thinned = {wanted}, set[fx.Node](), set[fx.Node]()
        for node in reversed(self._graph.graph.nodes):
            if node not in needed:
                continue
            sources = [] if node in blanks else _read_by(node)
            sources = [x for x in sources if not is_number(x.meta.get("val"))]
            needed.update(sources)
            if thins and node not in whole and self._keeps_pairs_apart(node, sources):
                thinned.add(node)
            else:
                whole.update(sources)
        return needed, thinned

    def _keeps_pairs_apart(self, node: fx.Node, sources: list[fx.Node]) -> bool:
        traced: list[Any] = [x.meta.get("val") for x in (node, *sources)]
        if not all(isinstance(x, Tensor) for x in traced) or len(self._length_axes(node)) < 2:
            return False
        shapes = [shape_of(x) for x in traced]
        if any(size != self.length and self.symbols.is_ragged(size) for x in shapes for size in x):
            return False
        if axes.name_of(node) in _RESHAPES:
            before, after = (
                [math.prod(shape[:axis]) for axis in self._length_axes(x)]
                for x, shape in zip((node, sources[0]), shapes, strict=True)
            )
            return before == after
        if axes.name_of(node) == "slice":
            return shapes[0] == shapes[1] and axes.arguments(node)["start"] in (None, 0)
        return not any(
            source in sources and set(along) & set(self._length_axes(source))
            for source, along in axes.crossings(node)
        )

    def _length_axes(self, node: fx.Node) -> list[int]:
        sizes = enumerate(shape_of(node.meta["val"]))
        return [axis for axis, size in sizes if self.symbols.is_ragged(size)]

    def _full(self, like: fx.Node, sizes: Mapping[Expr, int], fill: float) -> Tensor:
        traced = like.meta["val"]
        shape = [evaluate(size, sizes) for size in shape_of(traced)]
        return torch.full((), fill, dtype=self._plain(traced.dtype)).expand(shape)

    def _plain(self, value: Any) -> Any:
        if isinstance(value, torch.device):
            return torch.device("cpu")
        if isinstance(value, Tensor):
            return value.to("cpu", self._plain(value.dtype))
        is_widened = self._widens and isinstance(value, torch.dtype) and value in _NARROW
        return torch.float32 if is_widened else value


def _with_sizes(node: fx.Node, args: Any, sizes: Mapping[Expr, int]) -> list[Any]:
    """Its arguments, with the shape that it would have at these sizes, if one of them is that."""
    shape = [evaluate(size, sizes) for size in shape_of(node.meta["val"])]
    named = zip(axes.arguments(node), args, strict=False)
    return [shape if name in ("size", "shape") else value for name, value in named]


def _read_by(node: fx.Node) -> list[fx.Node]:
    """The nodes whose values matter, and not only their shapes."""
    if axes.name_of(node) in axes.FACTORIES:
        return [x for x in node.all_input_nodes if is_number(x.meta.get("val"))]
    return node.all_input_nodes
