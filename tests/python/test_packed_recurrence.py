"""Recurrent layers on packed rows, against PyTorch's own on each row alone."""

import itertools
import math
from dataclasses import replace
from functools import partial

import pytest
import torch
from lowered_graphs import calls, ops
from small_modules import Function, described, planned, worst_error
from torch import nn
from torch.nn.utils import parametrizations

from harness.graphs import Graph
from lengthwise.exporter.graph.findings import ObstacleError
from lengthwise.exporter.graph.runtime import open_graph
from lengthwise.exporter.graph.serializing import serialize
from lengthwise.exporter.passes.lowering import lowered
from lengthwise.exporter.passes.packing.module import PackedModule
from lengthwise.exporter.samples import check
from lengthwise.exporter.samples.rows import pack, random_rows
from lengthwise.exporter.sources.adapter import Adapter
from lengthwise.exporter.target import Target
from lengthwise.exporter.tracing.study import study
from lengthwise.exporter.tracing.trace import uncompiled

FRAMES = "(b, l_t, 4)"
LAYERS = {
    "lstm": nn.LSTM,
    "gru": nn.GRU,
    "tanh": nn.RNN,
    "relu": partial(nn.RNN, nonlinearity="relu"),
}
BOTH = {"batch_first": True, "bidirectional": True}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def steps(x, layer):
    return layer(x)[0]


def everything(x, layer, first=None):
    cells, last = layer(x, first)
    return [cells, *(last if isinstance(last, tuple) else [last])]


def from_given_states(x, state, lstm):
    """One state differs by row, and the other is learned."""
    learned = lstm.bias_ih_l0[:10].view(2, 1, 5).expand(-1, x.shape[0], -1)
    return everything(x, lstm, (state, learned.contiguous()))


def encodes_and_decodes(x, encoder, decoder):
    x = x.transpose(0, 1)
    cells = decoder(x.flip(0), encoder(x)[1])[0]
    return [cells.transpose(0, 1), cells[0], cells[-1:][0], cells.flip(0).mean(0)]


# The module, its other inputs, and whether each `recurrent` call is in reverse.
MODELS = {
    "two layers": (lambda: Function(everything, nn.LSTM(4, 5, 2, **BOTH)), [], [False, True] * 2),
    "no bias": (lambda: Function(everything, nn.GRU(4, 5, bias=False, **BOTH)), [], [False, True]),
    "tanh": (lambda: Function(everything, nn.RNN(4, 3, batch_first=True)), [], [False]),
    "first states": (
        lambda: Function(from_given_states, nn.LSTM(4, 5, **BOTH)),
        ["(2, b, 5)"],
        [False, True],
    ),
    "flipped by hand": (
        lambda: Function(encodes_and_decodes, nn.GRU(4, 3), nn.GRU(4, 3)),
        [],
        [False, True],
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_recurrent_model_packs_and_is_exact_beside_spare_rows_and_cells(tmp_path, name):
    make, others, reverses = MODELS[name]
    plan = planned(make(), FRAMES, *others, layout=None)
    assert plan.annotation.layout == "packed", plan.unpacked
    graph = serialize(lowered(plan.program), "float32")
    assert [call.get("reverse", False) for call in calls(graph, "recurrent")] == reverses
    inputs = [replace(x, pad=math.nan) if "float" in x.dtype else x for x in plan.annotation.inputs]
    spared = replace(plan.annotation, inputs=tuple(inputs))
    graph.write(path := tmp_path / "graph.json")
    for run in uncompiled(plan.program), open_graph(path), open_graph(path, uses_kernels=False):
        assert check.compare(run, spared, plan.cases, math.inf).error <= 1e-5


def test_both_directions_share_one_product_and_move_no_cell():
    plan = planned(Function(steps, nn.LSTM(4, 5, **BOTH)), FRAMES, layout="packed")
    found = ops(serialize(lowered(plan.program), "float32"))
    assert found.count("linear") == 1
    assert not {"index", "index_select", "gather", "flip"} & set(found)


OBSTACLES = {
    "has no packed form": lambda: Function(steps, nn.LSTM(4, 5, batch_first=True, proj_size=3)),
    "computes its recurrent weights": lambda: Function(
        steps, parametrizations.weight_norm(nn.GRU(4, 3, batch_first=True), "weight_hh_l0")
    ),
    "does not step along each row's length": lambda: Function(
        lambda x, gru: gru(x.mean(1)[..., None])[0], nn.GRU(1, 3, batch_first=True)
    ),
}


@pytest.mark.parametrize("reason", OBSTACLES)
def test_another_scan_stays_padded_with_the_reason(reason):
    plan = planned(OBSTACLES[reason](), FRAMES, layout=None)
    assert plan.annotation.layout == "padded"
    assert reason in str(plan.unpacked)
    assert worst_error(plan) <= 1e-5


def test_an_export_for_a_gpu_stays_padded():
    description = described(Function(steps, nn.GRU(4, 3, batch_first=True)), FRAMES)
    found = study(Adapter(description.module, ["x0"]), description, "cpu")
    module = PackedModule(found.graph, found.annotation, description.example, Target("cuda"))
    with pytest.raises(ObstacleError, match="as many steps on a GPU"):
        module.run(pack(module.annotation, random_rows(module.annotation, [3], "cpu")))


def offsets_of(*lengths):
    return torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32)


def call(folder, uses_kernels, **args):
    graph = Graph()
    for name, value in args.items():
        if isinstance(value, torch.Tensor):
            args[name] = graph.weight(value) if name in ("weight", "bias") else graph.input(value)
    names = graph.call("recurrent", results=1 + ("memory" in args), **args)
    outputs = dict.fromkeys(names if "memory" in args else [names], torch.float32)
    return open_graph(graph.write(folder, outputs), uses_kernels=uses_kernels)(graph.examples)


@pytest.mark.parametrize("uses_kernels", [True, False])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("cell", LAYERS)
def test_the_operator_is_pytorchs_layer_on_each_row(tmp_path, cell, reverse, uses_kernels):
    layer = LAYERS[cell](4, 19).requires_grad_(False)
    offsets = offsets_of(3, 0, 7, 2, 1, 7, 0)
    x, first = torch.randn(22, 4), torch.randn(1 + (cell == "lstm"), 7, 19)
    x[10:12] = x[20:] = math.nan
    gates = torch.full((22, len(layer.weight_ih_l0) + 3), math.nan)[:, 1:-2]
    actual = call(
        tmp_path,
        uses_kernels,
        cell=cell,
        gates=gates.copy_(x @ layer.weight_ih_l0.T + layer.bias_ih_l0),
        weight=layer.weight_hh_l0.clone(),
        bias=layer.bias_hh_l0.clone(),
        **dict(zip(("hidden", "memory"), first, strict=False)),
        offsets=offsets,
        longest=7,
        reverse=reverse,
    )
    expected = torch.zeros(len(first), 22, 19, dtype=torch.float64)
    for row, (start, end) in enumerate(itertools.pairwise(offsets.tolist())):
        states = first[:, row, None].double()
        for place in range(start, end)[:: -1 if reverse else 1]:
            given = tuple(states) if cell == "lstm" else states[0]
            after = layer.double()(x[place, None].double(), given)[1]
            states = torch.stack(after if cell == "lstm" else [after])
            expected[:, place] = states[:, 0]
    torch.testing.assert_close(
        torch.stack(list(actual)).double(), expected, rtol=0, atol=1e-5, equal_nan=True
    )


@pytest.mark.parametrize("uses_kernels", [True, False])
def test_the_operator_takes_no_cells_and_refuses_what_does_not_fit(tmp_path, uses_kernels):
    fit = {"cell": "tanh", "gates": torch.ones(5, 3), "hidden": torch.ones(2, 3)}
    fit |= {"weight": torch.ones(3, 3), "offsets": offsets_of(2, 3), "longest": 3}
    run = partial(call, tmp_path, uses_kernels)
    [none] = run(**{**fit, "gates": torch.ones(0, 3), "offsets": offsets_of(0, 0)})
    assert none.shape == (0, 3)
    faults = [
        ({"offsets": offsets_of(2, 4)}, "offsets must rise"),
        ({"offsets": offsets_of(3, -1)}, "offsets must rise"),
        ({"offsets": offsets_of(2, 3).long()}, "vector of int32"),
        ({"offsets": offsets_of(2, 2, 1)}, "`hidden` must"),
        ({"gates": torch.ones(5, 2, 3)}, "`gates` cannot"),
        ({"reverse": 1}, "true or false"),
        ({"longest": None}, "longest"),
        ({"offsets": None, "longest": None, "reverse": True}, "only packed rows"),
        *([] if uses_kernels else [({"longest": 2}, "longer than `longest`")]),
    ]
    for change, message in faults:
        with pytest.raises(Exception, match=message):
            run(**{name: x for name, x in {**fit, **change}.items() if x is not None})
