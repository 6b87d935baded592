"""The scans that `tracing.recurrent` makes of an LSTM, a GRU or an RNN."""

from typing import Any

from torch.fx import Graph, Node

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
        [body] = blocks_of(scan)
        for cell, (gates, states) in _CELLS.items():
            # The body returns its states twice: to carry, and to keep.
            found = match(states * 2, body.output_node().args[0])
            if found and (named := _arguments_of(scan, found, gates)):
                _replace(scan, cell, named)
                break


def _arguments_of(scan: Node, found: Found, gates: int) -> dict[str, Any] | None:
    """Those of the scan that the body's inputs stand for, if each plays its usual part."""
    given = arguments(scan)
    inputs = blocks_of(scan)[0].find_nodes(op="placeholder")
    carried = [found[name] for name in ("hidden", "memory", "gates") if name in found]
    outer = dict(zip(inputs, [*given["states"], *given["steps"], *given["operands"]], strict=True))
    fixed = [None, *inputs[len(given["states"]) + len(given["steps"]) :]]
    if inputs[: len(carried)] != carried or len(given["states"]) != len(carried) - 1:
        return None
    if not (given["steps"] and found["weight"] in fixed and found["bias"] in fixed):
        return None
    named: dict[str, Any] = {name: outer.get(x) for name, x in found.items() if name != "width"}
    if not (is_fusable(named["gates"]) and are_weights(named["weight"], named["bias"])):
        return None
    *rows, width = shape_of(named["hidden"])
    fits = len(rows) == 1 and shape_of(named["gates"])[1:] == (*rows, gates * width)
    return named if fits and found.get("width", width) == width else None


def _replace(scan: Node, cell: str, named: dict[str, Any]) -> None:
    build, count = Builder(scan), len(arguments(scan)["states"])
    histories = build.results(build.call("recurrent", form_of(scan)[count:], cell=cell, **named))
    for reader in list(scan.users):
        index = arguments(reader)["index"]
        history = histories[index % count]
        if index < count:
            history = build.call("aten::select.int", form_of(reader), self=history, dim=0, index=-1)
        replace(reader, history)
