"""Writes a folder's graph, and reads back what the exporter has noted in it."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Graph

from lengthwise.exporter.annotation import Annotation
from lengthwise.exporter.checking import precision
from lengthwise.exporter.errors import ExportError, explained
from lengthwise.exporter.graph import runtime
from lengthwise.exporter.graph.serializing import serialize, write_members
from lengthwise.exporter.packaging.folder import GRAPH_FILE
from lengthwise.exporter.passes.lowering import lowered
from lengthwise.exporter.passes.simplifying.positions import tabulate_positions
from lengthwise.exporter.progress import step
from lengthwise.exporter.samples import check
from lengthwise.exporter.target import Target
from lengthwise.exporter.tracing.trace import longest_sizes

VERSIONS_FIX = f"This is PyTorch {torch.__version__}; Lengthwise supports 2.11 and 2.14."
# Set, it has every pass's result checked, which shows a developer the one that is at fault.
CHECK_PASSES = "LENGTHWISE_CHECK_PASSES"


def lower(
    program: ExportedProgram,
    annotation: Annotation,
    case: check.Case,
    target: Target,
    vectors: Mapping[str, Tensor] | None = None,
) -> Graph:
    """`case` is for CHECK_PASSES, and `vectors` are a plan's."""

    def check_pass(name: str, graph: Graph) -> None:
        run = runtime.load_graph(serialize(graph, target.traced_dtype))
        worst = check.compare(run, annotation, [case], target.check_limit)
        if worst.error > target.check_limit:
            raise ExportError(f"after the pass {name}, {worst}")

    checks_passes = os.environ.get(CHECK_PASSES) and target.device == "cpu"
    with step("Fusing the graph"), explained("the graph cannot be lowered", VERSIONS_FIX):
        graph = lowered(program, check_pass if checks_passes else None, vectors)
    inputs = graph.find_nodes(op="placeholder")
    for node, longest in zip(inputs, longest_sizes(annotation), strict=True):
        node.meta["longest"] = longest
    with explained("the graph cannot be lowered", VERSIONS_FIX):
        tabulate_positions(graph)
    return graph


def write(
    graph: Graph, home: Path, target: Target, annotation: Annotation, cases: Sequence[check.Case]
) -> tuple[check.Run, str | None]:
    """Returns it as the server's runtime loads it from there, and why float16 is slow if it is."""
    path, trouble = home / GRAPH_FILE, None
    with explained("the graph cannot be stored", VERSIONS_FIX):
        serialize(graph, target.dtype).write(path)
    if target.dtype == "float16" and target.device == "cpu":
        with explained("the stored graph does not run", VERSIONS_FIX):
            trouble = precision.trouble_in_int16(path, annotation, cases)
    # An export for a GPU has not tried the CPU's integers.
    if trouble or (target.dtype == "float16" and target.device != "cpu"):
        _update(path, {"allow_int16": False})
    run = _opened(path, target)
    if target.dtype == "float32" and target.device == "cpu":
        with explained("the stored graph does not run", VERSIONS_FIX):
            is_delicate = precision.is_delicate(run, annotation, cases)
        if is_delicate:
            _update(path, {"allow_pairs": False})
            run = _opened(path, target)
    return run, trouble


def _opened(path: Path, target: Target) -> check.Run:
    with explained("the stored graph does not load", VERSIONS_FIX):
        return runtime.open_graph(path, target.device)


def annotate(home: Path, annotation: Annotation, cpu_tolerance: float | None) -> None:
    """Adds what is known only once the graph has run."""
    tolerance = {"cpu_tolerance": cpu_tolerance} if cpu_tolerance else {}
    # As a text, since it may hold numbers that JSON lacks.
    _update(home / GRAPH_FILE, {**tolerance, "annotation": json.dumps(asdict(annotation))})


def _update(path: Path, members: Mapping[str, Any]) -> None:
    write_members({**json.loads(path.read_bytes()), **members}, path)


def exported_annotation(home: Path) -> Annotation:
    """As the export wrote it into model.yaml, before any edit."""
    return Annotation.from_dict(
        json.loads(json.loads((home / GRAPH_FILE).read_bytes())["annotation"])
    )
