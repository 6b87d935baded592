"""program.pt2: the uncompiled program, and a record of what else a recompile needs."""

import json
import math
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch._export.serde import serialize
from torch.export import ExportedProgram

from lengthwise.exporter.errors import explained
from lengthwise.exporter.graph import operators  # noqa: F401 - a program may call them
from lengthwise.exporter.graph.axes import arguments

EXPORT_AGAIN = "Export the model again from its source."

# Inside the archive, where no edit to model.yaml can change it.
RECORD = "lengthwise.json"


def save(program: ExportedProgram, record: Mapping[str, Any], path: Path) -> None:
    problem, fix = "the traced program cannot be saved", "Only a recompile needs it: pass "
    with explained(problem, f"{fix}keep_program=False.", f"{fix}--no-program."), _with_rounding():
        torch.export.save(program, path, extra_files={RECORD: json.dumps(record)})


def load(path: Path) -> tuple[ExportedProgram, dict[str, Any]]:
    extra = {RECORD: ""}
    problem = f"PyTorch {torch.__version__} cannot load {path}"
    with explained(problem, EXPORT_AGAIN), _with_rounding():
        program = torch.export.load(path, extra_files=extra)
        _forget_ranges_of_expressions(program)
        record = json.loads(extra[RECORD])
        _tell_attention_the_longest(program, record["annotation"]["lengths"])
        return program, record


def _tell_attention_the_longest(program: ExportedProgram, lengths: Mapping[str, Any]) -> None:
    """Release 397ba31 packed for the CPU alone, which need not know it."""
    target = torch.ops.lengthwise_export.packed_attention.default
    for node in program.graph.find_nodes(op="call_function", target=target):
        if not arguments(node)["longest"]:
            node.update_kwarg("longest", max(length["max"] for length in lengths.values()))


def _forget_ranges_of_expressions(program: ExportedProgram) -> None:
    """Loading puts them among the symbols' own, where a decomposition would trip on them."""
    last = program.graph.find_nodes(op="placeholder")[-1]
    ranges = last.meta["val"].fake_mode.shape_env.var_to_range
    for size in [size for size in ranges if not size.is_Symbol]:
        del ranges[size]


def _with_rounding() -> AbstractContextManager[object]:
    """PyTorch traces a size that is rounded up or down, but has left that out of its format."""
    return mock.patch.object(serialize, "_SYM_OPS", {*serialize._SYM_OPS, math.ceil, math.floor})
