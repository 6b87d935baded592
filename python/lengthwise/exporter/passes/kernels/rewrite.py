"""Turns a traced program into a graph that calls the kernels."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Interpreter, Node
from torch.utils._pytree import tree_leaves

from lengthwise.exporter.graph import editing
from lengthwise.exporter.graph.axes import arguments
from lengthwise.exporter.passes.kernels import operators, precision, weights
from lengthwise.exporter.passes.kernels.attention import replace_attention
from lengthwise.exporter.passes.kernels.layers import Layer, find_layers, layer_name
from lengthwise.exporter.passes.kernels.weights import Layout, Matrix

_aten = torch.ops.aten

# Where a layer's `Layout` starts among its kernel's arguments.
_LAYOUT_ARGUMENT = 1
_TABLE_DTYPES = {"float16": torch.float16, "bfloat16": torch.bfloat16, "int8": torch.bfloat16}


class KernelGraph:
    """The same function as `program`, which is left as it was.

    Attributes:
        module: Takes and returns what the program does. Its code is stale until `recompile`.
        matrices: Each distinct layer, in order of first use, and the kernel calls that use it.
    """

    def __init__(self, program: ExportedProgram, dtype: str) -> None:
        """`dtype` is the target's. Layers of an int8 one are in float32 until they are laid out."""
        self.module = editing.editable(program)
        self.matrices: dict[Matrix, list[Node]] = defaultdict(list)
        self._distinct: dict[bytes, Matrix] = {}
        kept = precision.kept_weights(self.module, dtype)
        self._kept = set(map(layer_name, kept))
        if dtype != "float32":
            precision.widen(self.module)
        self._add_kernels()
        for matrix in self.matrices:
            is_narrow = dtype == "bfloat16" and matrix.name not in self._kept
            stored = torch.bfloat16 if is_narrow else torch.float32
            self.lay_out(matrix, weights.floating(matrix, stored))
            if dtype != "int8":
                self._share_with_table(matrix)
        if dtype != "float32":
            precision.narrow_tables(self.module, _TABLE_DTYPES[dtype], kept)

    def lay_out(self, matrix: Matrix, layout: Layout) -> None:
        """Gives a layer other weights."""
        calls = self.matrices[matrix]
        for index, (field, tensor) in enumerate(layout._asdict().items(), _LAYOUT_ARGUMENT):
            with self.module.graph.inserting_before(min(calls)):
                name = f"{calls[0].name}_{field}"
                node = None if tensor is None else editing.keep(self.module, name, tensor)
            for call in calls:
                call.update_arg(index, node)

    def run(self, batch: Sequence[Tensor]) -> list[Tensor]:
        """Without compiling, and with the layers as they are now."""
        return tree_leaves(Interpreter(self.module).run(*batch, enable_io_processing=False))

    def _add_kernels(self) -> None:
        graph = self.module.graph
        graph.eliminate_dead_code()
        layers = list(find_layers(graph, editing.Constants(self.module)))
        # Convolutions and joined layers leave their results with other strides.
        if editing.free_strides(graph):
            families = _families(layers, self._kept)
        else:
            families = [[layer] for layer in layers if not layer.window]
        for family in families:
            with graph.inserting_before(min(layer.result for layer in family)):
                self._replace(family)
        replace_attention(graph)
        graph.eliminate_dead_code()

    def _replace(self, family: Sequence[Layer]) -> None:
        first = family[0]
        if len(family) == 1:
            editing.replace(first.result, self._call(first))
            return
        joined = Matrix(
            first.matrix.name,
            torch.cat([layer.matrix.weight for layer in family], dim=1),
            torch.cat([layer.matrix.bias for layer in family], dim=1),
        )
        whole = self._call(replace(first, matrix=joined))
        editing.replace_with_slices([layer.result for layer in family], whole)

    def _call(self, layer: Layer) -> Node:
        call = self.module.graph.call_function
        source, residual = layer.source, layer.residual
        rest: list[Any]
        if layer.window:
            source, residual = _channels_last(source), residual and _channels_last(residual)
            kernel, rest = operators.convolution, [layer.window]
        else:
            name = f"{layer.result.name}_norm"
            norm = None if layer.norm is None else editing.keep(self.module, name, layer.norm)
            kernel, rest = operators.linear, [norm, layer.epsilon]
        layout, width = (None, None, None), layer.matrix.bias.numel()
        node = call(kernel, (source, *layout, width, residual, int(layer.activation), *rest))
        self.matrices[self._shared(layer.matrix)].append(node)
        if not layer.window:
            return node
        images = call(_aten.permute.default, (node, [0, 3, 1, 2]))
        return (
            images
            if len(editing.shape(layer.source)) == 4
            else call(_aten.squeeze.dim, (images, 2))
        )

    def _share_with_table(self, matrix: Matrix) -> None:
        """An embedding that is tied to a layer, as in a language model, reads the layer's copy."""
        graph, stored = self.module.graph, arguments(self.matrices[matrix][0])["words"]
        for node in graph.find_nodes(op="call_function", target=_aten.embedding.default):
            table, ids = node.args[:2]
            if table.op == "get_attr" and torch.equal(
                attrgetter(table.target)(self.module)[None], matrix.weight
            ):
                with graph.inserting_before(node):
                    words = graph.get_attr(stored.target)
                    found = graph.call_function(
                        weights.look_up, (words, ids, matrix.weight.shape[2])
                    )
                editing.replace(node, found)

    def _shared(self, matrix: Matrix) -> Matrix:
        """A layer that is applied several times, as ALBERT's are, is stored once."""
        digest = hashlib.sha256(repr(matrix.weight.shape).encode())
        for tensor in (matrix.weight, matrix.bias):
            digest.update(tensor.contiguous().numpy().data)
        if digest.digest() not in self._distinct:
            if any(other.name == matrix.name for other in self.matrices):
                matrix = replace(matrix, name=f"{matrix.name} #{len(self.matrices)}")
            self._distinct[digest.digest()] = matrix
        return self._distinct[digest.digest()]


def _families(layers: Iterable[Layer], kept: set[str]) -> list[list[Layer]]:
    """Bare linear layers with one source, such as a query, key and value, become one product."""
    by_key: dict[tuple[Node, bool], list[Layer]] = defaultdict(list)
    alone = []
    for layer in layers:
        if layer.is_bare and not layer.window:
            by_key[layer.source, layer.matrix.name in kept].append(layer)
        else:
            alone.append([layer])
    return sorted([*alone, *by_key.values()], key=lambda family: family[0].result)


def _channels_last(node: Node) -> Node:
    call = node.graph.call_function
    images = node if len(editing.shape(node)) == 4 else call(_aten.unsqueeze.default, (node, 2))
    return call(_aten.permute.default, (images, [0, 2, 3, 1]))
