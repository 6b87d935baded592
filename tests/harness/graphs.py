"""Writes small graphs by hand, in the format of docs/graph-format.md."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lengthwise.exporter.graph.serializing import Serialized


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


class Graph:
    """A graph, or one of its blocks. Each method returns how an argument names what it has added.

    graph = Graph()
    y = graph.call("linear", input=graph.input(x), weight=graph.weight(w))
    graph.write(folder, {y: torch.float32})
    """

    def __init__(self) -> None:
        self.examples: list[Tensor] = []
        self._inputs: list[dict[str, Any]] = []
        self._calls: list[dict[str, Any]] = []
        self._weights: dict[str, Tensor] = {}

    def input(self, example: Tensor | None = None) -> str:
        """It takes any sizes. A block's input needs no example."""
        entry: dict[str, Any] = {"name": f"x{len(self._inputs)}"}
        if example is not None:
            entry |= {"dtype": type_name(example.dtype), "shape": [None] * example.dim()}
            self.examples.append(example)
        self._inputs.append(entry)
        return f"%{entry['name']}"

    def weight(self, tensor: Tensor) -> str:
        name = f"w{len(self._weights)}"
        self._weights[name] = tensor.detach().clone(memory_format=torch.contiguous_format)
        return f"@{name}"

    def call(self, op: str, /, results: int = 1, blocks: Sequence[Any] = (), **args: Any) -> Any:
        """A list of names, unless it has one result."""
        names = [f"v{len(self._calls)}.{index}" for index in range(results)]
        spelled = {name: _spelled(value) for name, value in args.items()}
        call = {"op": op, "args": spelled, "results": names}
        self._calls.append(call | ({"blocks": list(blocks)} if blocks else {}))
        return f"%{names[0]}" if results == 1 else [f"%{name}" for name in names]

    def block(self, *outputs: str) -> dict[str, Any]:
        values = [{"value": name} for name in outputs]
        return {"inputs": self._inputs, "calls": self._calls, "outputs": values}

    def serialized(self, outputs: Mapping[str, torch.dtype]) -> Serialized:
        typed = [{"value": name, "dtype": type_name(dtype)} for name, dtype in outputs.items()]
        held = {x.dtype for x in (*self.examples, *self._weights.values())}
        precision = next((x for x in (torch.float16, torch.bfloat16) if x in held), torch.float32)
        members = {"format": 2, "dtype": type_name(precision), **self.block(), "outputs": typed}
        return Serialized(members, self._weights)

    def write(self, folder: Path, outputs: Mapping[str, torch.dtype]) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        self.serialized(outputs).write(folder / "graph.json")
        return folder / "graph.json"


def _spelled(value: Any) -> Any:
    return {"float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value
