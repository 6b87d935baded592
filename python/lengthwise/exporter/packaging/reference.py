"""The small inputs that a folder keeps, with the original module's outputs for them.

reference.jsonl lets a server trust a module on its own device and PyTorch. examples.jsonl gives the
server's own check realistic rows, and the user a request to paste. answers.jsonl has the final
answers of a published model's library, which the server asks for again at each load.
"""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import Tensor

from lengthwise.exporter.annotation import BATCH, Annotation, Input, Output, wire_name
from lengthwise.exporter.samples.check import Case
from lengthwise.exporter.samples.rows import Batch, row_inputs, row_of, sizes_of

_ROWS = 3
_SECTIONS_THAT_ANSWER = ("source", "text", "image", "audio", "inputs", "outputs", "lengths")


def smallest_rows(cases: Sequence[Case]) -> list[Case]:
    """A few single rows of different sizes, small ones first."""
    by_sizes = {tuple(row.lengths[0].values()): row for case in cases for row in case.alone()}
    ordered = [by_sizes[sizes] for sizes in sorted(by_sizes, key=math.prod)]
    # The very shortest rows are a poor test on their own.
    return ordered[: 2 * _ROWS - 1 : 2]


def write_references(path: Path, annotation: Annotation, rows: Sequence[Case]) -> None:
    _write_lines(
        path,
        (
            {
                "inputs": _inputs(annotation, row.rows[0]),
                "outputs": _named(annotation.outputs, row.expected[0]),
            }
            for row in rows
        ),
    )


def write_examples(path: Path, annotation: Annotation, rows: Sequence[Batch]) -> None:
    _write_lines(path, (_inputs(annotation, row) for row in rows))


def write_answers(path: Path, annotation: Annotation, lines: Sequence[Mapping[str, Any]]) -> None:
    """The settings come first, as the server spells them, so that it can name one that changes."""
    keys = yaml.load(annotation.to_yaml(), yaml.BaseLoader)
    settings: dict[str, str] = defaultdict(str)

    def add(value: Any, name: str) -> None:
        if isinstance(value, str):
            settings[name] += f"{value}\n"
            return
        for step, part in value.items() if isinstance(value, dict) else enumerate(value):
            add(
                part,
                name if isinstance(value, list) and isinstance(part, str) else f"{name}.{step}",
            )

    for section in _SECTIONS_THAT_ANSWER:
        add(keys.get(section, {}), section)
    _write_lines(path, [{"settings": settings}, *lines])


def read_references(path: Path, annotation: Annotation, device: str) -> list[Case]:
    """Undoes `write_references`."""
    cases = []
    for line in path.read_text(encoding="utf-8").splitlines():
        saved = json.loads(line)
        sent = [tensor for tensor in annotation.inputs if tensor.derive is None]
        example = {tensor.name: _tensor(tensor, saved["inputs"]) for tensor in sent}
        row = tuple(tensor.to(device) for tensor in row_of(annotation, example))
        expected = [_tensor(tensor, saved["outputs"]) for tensor in annotation.outputs]
        cases.append(Case([sizes_of(annotation, row)], [row], [expected]))
    return cases


def example_of(annotation: Annotation, row: Batch) -> dict[str, Tensor]:
    """The inputs that callers send, by name, without the batch axis."""
    return {
        x.name: (values.squeeze(x.shape.index(BATCH)) if BATCH in x.shape else values).cpu()
        for x, values in zip(row_inputs(annotation), row, strict=True)
        if x.derive is None
    }


def _inputs(annotation: Annotation, row: Batch) -> dict[str, Any]:
    sent = [tensor for tensor in annotation.inputs if tensor.derive is None]
    return _named(sent, example_of(annotation, row).values())


def _named(tensors: Sequence[Input | Output], values: Iterable[Tensor]) -> dict[str, Any]:
    pairs = zip(tensors, values, strict=True)
    return {wire_name(tensor): _spelled(value.tolist()) for tensor, value in pairs}


def _spelled(value: Any) -> Any:
    """JSON has no numbers that are not finite, so they become "NaN", "Infinity" or "-Infinity"."""
    if isinstance(value, list):
        return [_spelled(part) for part in value]
    return value if math.isfinite(value) else json.dumps(value)


def _parsed(value: Any) -> Any:
    if isinstance(value, list):
        return [_parsed(part) for part in value]
    return float(value) if isinstance(value, str) else value


def _tensor(tensor: Input | Output, saved: dict[str, Any]) -> Tensor:
    return torch.tensor(_parsed(saved[wire_name(tensor)]), dtype=getattr(torch, tensor.dtype))


def _write_lines(path: Path, lines: Iterable[Any]) -> None:
    text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
    path.write_text(text, encoding="utf-8")
