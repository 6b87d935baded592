"""The scans that `tracing.recurrent` makes of an LSTM, a GRU or an RNN."""

from collections.abc import Sequence
from typing import Any

from torch.fx import Graph, GraphModule, Node

from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.graph.calls import (
    are_weights,
    arguments,
    blocks_of,
    calls_of,
    form_of,
    is_fusable,
    shape_of,
)
from lengthwise.exporter.graph.patterns import Call, Either, Found, match, result
from lengthwise.exporter.graph.rewriting import Builder, replace
from lengthwise.exporter.passes.conversion import converted_block
from lengthwise.exporter.passes.simplifying.identities import remove_identities


def _add(*terms: Any) -> Call:
    return Call("aten::add", *terms)


def _mul(*factors: Any) -> Call:
    return Call("aten::mul", *factors)


def _gate(gates: Any, index: int) -> Call:
    return result(Call("aten::split", gates, "width", Either(-1, 1)), index)


def _sigmoid(x: Any) -> Call:
    return Call("aten::sigmoid", x)


def _tanh(x: Any) -> Call:
    return Call("aten::tanh", x)


_RECALLED = Call("aten::linear", "hidden", "weight", "bias")
_SUM = _add("gates", _RECALLED)
_MEMORY = _add(
    _mul(_sigmoid(_gate(_SUM, 1)), "memory"), _mul(_sigmoid(_gate(_SUM, 0)), _tanh(_gate(_SUM, 2)))
)
_RESET, _KEEP = (_sigmoid(_add(_gate("gates", i), _gate(_RECALLED, i))) for i in (0, 1))
_CANDIDATE = _tanh(_add(_gate("gates", 2), _mul(_RESET, _gate(_RECALLED, 2))))
# How many gates each has, and its next states.
_CELLS = {
    "lstm": (4, [_mul(_sigmoid(_gate(_SUM, 3)), _tanh(_MEMORY)), _MEMORY]),
    "gru": (3, [_add(_CANDIDATE, _mul(_KEEP, Call("aten::sub", "hidden", _CANDIDATE)))]),
    "tanh": (1, [_tanh(_SUM)]),
    "relu": (1, [Call("aten::relu", _SUM)]),
}


def name_recurrences(graph: Graph) -> None:
    for scan in calls_of(graph, "scan"):
        given = arguments(scan)
        found = _cell_of(blocks_of(scan)[0], given["states"], given["steps"], given["operands"])
        if found and are_weights(found[1]["weight"], found[1].get("bias")):
            _replace(scan, *found)


def cell_of_traced(scan: Node, body: GraphModule) -> tuple[str, dict[str, Node]] | None:
    """For a scan that has not been converted yet."""
    try:
        block = converted_block(body)
    except ExportError:
        return None
    remove_identities(block)
    parts: Any = scan.args[1:]
    return _cell_of(block, *parts)


def _cell_of(
    body: Graph, states: Sequence[Node], steps: Sequence[Node], operands: Sequence[Node]
) -> tuple[str, dict[str, Node]] | None:
    """Its name, and the scan's arguments by their parts in it, if each plays its usual one."""
    inputs = body.find_nodes(op="placeholder")
    outer = dict(zip(inputs, [*states, *steps, *operands], strict=True))
    fixed = [None, *inputs[len(states) + len(steps) :]]
    for cell, (gates, after) in _CELLS.items():
        # The body returns its states twice: to carry, and to keep.
        found = match(after * 2, body.output_node().args[0])
        if not (found and steps and len(states) == len(after)):
            continue
        carried = [found[name] for name in ("hidden", "memory", "gates") if name in found]
        is_usual = inputs[: len(carried)] == carried and _fits(found, gates)
        if is_usual and found["weight"] in fixed and found["bias"] in fixed:
            return cell, {name: outer[x] for name, x in found.items() if x in outer}
    return None


def _fits(found: Found, gates: int) -> bool:
    shape = shape_of(found["hidden"])
    if len(shape) != 2 or not is_fusable(found["gates"]):
        return False
    rows, width = shape
    return shape_of(found["gates"]) == (rows, gates * width) and found.get("width", width) == width


def _replace(scan: Node, cell: str, named: dict[str, Any]) -> None:
    build, count = Builder(scan), len(arguments(scan)["states"])
    histories = build.results(build.call("recurrent", form_of(scan)[count:], cell=cell, **named))
    for reader in list(scan.users):
        index = arguments(reader)["index"]
        history = histories[index % count]
        if index < count:
            history = build.call("aten::select.int", form_of(reader), self=history, dim=0, index=-1)
        replace(reader, history)
