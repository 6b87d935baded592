"""A graph of calls as graph.json and weights.safetensors. docs/graph-format.md describes both."""

import json
import math
import shutil
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from torch.fx import Graph, Node

from lengthwise.exporter.annotation import FORMAT
from lengthwise.exporter.graph.calls import (
    RESULT,
    arguments,
    aten_operator,
    blocks_of,
    form_of,
    op_of,
    weight_of,
)

WEIGHTS_FILE = "weights.safetensors"


@dataclass(frozen=True)
class Serialized:
    """graph.json's members, and the weights by name."""

    members: Mapping[str, Any]
    weights: dict[str, Tensor]

    def write(self, path: Path) -> None:
        checksums = {name: zlib.crc32(bytes_of(tensor)) for name, tensor in self.weights.items()}
        write_members({**self.members, "weights": checksums}, path)
        safetensors.torch.save_file(self.weights, path.with_name(WEIGHTS_FILE))
        # The library makes its file for the owner alone, and a server may run as another user.
        shutil.copymode(path, path.with_name(WEIGHTS_FILE))


def write_members(members: Mapping[str, Any], path: Path) -> None:
    """With a line for each call and each weight."""
    lines = (f' "{key}": {_listed(value)}' for key, value in members.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def bytes_of(tensor: Tensor) -> Any:
    return tensor.contiguous().flatten().view(torch.uint8).numpy().data


def serialize(graph: Graph, dtype: str, outputs: Sequence[Node] = ()) -> Serialized:
    """`dtype` is what it was exported as. With `outputs`, it returns those in place of its own."""
    writer = _Writer(dtype)
    block = writer.block(graph, outputs)
    for entry, node in zip(block["inputs"], graph.find_nodes(op="placeholder"), strict=True):
        entry |= {"dtype": _spelled(form_of(node).dtype), "shape": _bounds(node)}
    for entry, node in zip(block["outputs"], outputs or _outputs_of(graph), strict=True):
        entry["dtype"] = _spelled(form_of(node).dtype)
    unrounded = {"unrounded": writer.unrounded} if writer.unrounded else {}
    return Serialized({"format": FORMAT, "dtype": dtype, **block, **unrounded}, writer.weights)


class _Writer:
    def __init__(self, dtype: str) -> None:
        self.weights: dict[str, Tensor] = {}
        self.unrounded: list[str] = []  # Vectors of a 16-bit graph that are stored in float32.
        self._dtype = getattr(torch, dtype)
        self._names: dict[Node, str] = {}

    def block(self, graph: Graph, outputs: Sequence[Node] = ()) -> dict[str, Any]:
        return {
            "inputs": [{"name": node.name} for node in graph.find_nodes(op="placeholder")],
            "calls": [self._call(node) for node in graph.nodes if op_of(node) not in ("", RESULT)],
            "outputs": [{"value": self._value(x)} for x in outputs or _outputs_of(graph)],
        }

    def _call(self, node: Node) -> dict[str, Any]:
        form, operator = form_of(node), aten_operator(str(node.target))
        defaults = {x.name: x.default_value for x in operator._schema.arguments} if operator else {}
        given = {
            name: self._value(value)
            for name, value in arguments(node).items()
            if value is not None and repr(value) != repr(defaults.get(name))
        }
        if isinstance(form, list):
            results = [f"{node.name}.{index}" for index in range(len(form))]
        else:
            results = [] if node.target == "require" else [node.name]
        call = {"op": node.target, "args": given, "results": results}
        return call | (
            {"blocks": list(map(self.block, blocks_of(node)))} if blocks_of(node) else {}
        )

    def _value(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(self._value, value))
        if not isinstance(value, Node):
            return _spelled(value)
        if op_of(value) == RESULT:
            return f"%{arguments(value)['call'].name}.{arguments(value)['index']}"
        return f"@{self._stored(value)}" if weight_of(value) else f"%{value.name}"

    def _stored(self, node: Node) -> str:
        if node not in self._names:
            weight = node.meta["weight"]
            name = (
                weight.name
                if weight.name not in self.weights
                else f"{weight.name}#{len(self.weights)}"
            )
            dtype = form_of(node).dtype
            if dtype == self._dtype != weight.tensor.dtype == torch.float32 and _is_vector(node):
                dtype = torch.float32
                self.unrounded.append(name)
            tensor = weight.tensor.to(dtype).contiguous()
            # safetensors refuses views that share their memory.
            is_whole = tensor.untyped_storage().nbytes() == tensor.nbytes and tensor._base is None
            self._names[node], self.weights[name] = name, tensor if is_whole else tensor.clone()
        return self._names[node]


def _is_vector(node: Node) -> bool:
    return len(form_of(node).shape) == 1 and form_of(node).dtype.is_floating_point


def _bounds(node: Node) -> list[Any]:
    """An input may have `longest`, the most that each axis was exported for."""
    sizes = enumerate(form_of(node).shape)
    longest = {axis: {"max": most} for axis, most in node.meta.get("longest", {}).items()}
    return [size if isinstance(size, int) else longest.get(axis) for axis, size in sizes]


def _outputs_of(graph: Graph) -> Any:
    return graph.output_node().args[0]


def _spelled(literal: Any) -> Any:
    if isinstance(literal, torch.dtype | torch.memory_format):
        return str(literal).removeprefix("torch.")
    if isinstance(literal, complex):
        return {"real": literal.real, "imag": literal.imag}
    if isinstance(literal, float) and not math.isfinite(literal):
        return {"float": str(literal)}
    return literal


def _listed(value: Any) -> str:
    if not value or not isinstance(value, list | dict):
        return json.dumps(value)
    if isinstance(value, list):
        return "[\n" + ",\n".join(f"  {json.dumps(item)}" for item in value) + "\n ]"
    lines = (f"  {json.dumps(key)}: {json.dumps(item)}" for key, item in value.items())
    return "{\n" + ",\n".join(lines) + "\n }"
