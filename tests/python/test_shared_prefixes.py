"""Which graphs let rows share what they begin with, and that the answers stay the same."""

import math

import pytest
import torch
import transformers
from small_modules import Function, planned
from tiny_models import SIZES, tokenizer
from tiny_models import planned as planned_folder
from torch import nn
from torch.nn import functional

from harness.graphs import Graph
from lengthwise.exporter.checking.sharing import with_shared_prefixes
from lengthwise.exporter.graph.calls import arguments, calls_of
from lengthwise.exporter.graph.runtime import load_graph, open_graph
from lengthwise.exporter.graph.serializing import serialize
from lengthwise.exporter.passes.lowering import lowered
from lengthwise.exporter.samples import check
from lengthwise.exporter.samples.rows import collate, pack, row_of
from lengthwise.exporter.target import Target

GROUPED = {"num_key_value_heads": 1, "head_dim": 8}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
CAUSAL = {
    "qwen3": ("AutoModelForSequenceClassification", GROUPED),
    "gpt2": ("AutoModelForCausalLM", {}),
    "mistral": ("AutoModelForTokenClassification", {**GROUPED, "sliding_window": 6}),
    "qwen3_moe": ("AutoModelForSequenceClassification", GROUPED | EXPERTS),
}
# 34 cells, of which 18 are distinct. The fourth row is all shared.
START = [7, 8, 9, 10, 11]
ALIKE = [
    [*START, 5, 6],
    [*START, 5, 9, 9],
    [*START, 12, 13, 14],
    [7, 8, 9],
    [6, 8, 9],
    [6, 8, 7, 7, 7],
]


def plan_of(folder, family, kind, settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES, **settings, pad_token_id=0)
    getattr(transformers, kind).from_config(config).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return planned_folder(folder, layout="packed")


def sharing(plan):
    return with_shared_prefixes(plan, lowered(plan.program), Target())


def shares(plan):
    return any(x.derive == "shared" for x in sharing(plan)[0].annotation.inputs)


@pytest.mark.parametrize("family", CAUSAL)
def test_a_causal_model_computes_each_distinct_cell_once(tmp_path, family):
    plan, graph = sharing(plan_of(tmp_path, family, *CAUSAL[family]))
    annotation, original = plan.annotation, plan.original
    rows = [row_of(original.annotation, {"input_ids": torch.tensor(ids)}) for ids in ALIKE]
    case = check.case_of(original.run, original.annotation, rows)
    run = load_graph(serialize(graph, "float32"))
    assert check.compare(run, annotation, [case, *plan.cases], math.inf).error < 2e-5
    inputs = [arguments(call)["input"] for call in calls_of(graph, "linear")]
    given = load_graph(serialize(graph, "float32", inputs))(collate(annotation, rows))
    assert {math.prod(x.shape[:-1]) for x in given} - {len(ALIKE)} == {18}


@pytest.mark.parametrize("uses_kernels", [True, False])
def test_spare_rows_and_cells_change_nothing(tmp_path, uses_kernels):
    plan, graph = sharing(plan_of(tmp_path, "qwen3", *CAUSAL["qwen3"]))
    rows = [row_of(plan.annotation, {"input_ids": torch.tensor(ids)}) for ids in ALIKE]
    serialize(graph, "float32").write(tmp_path / "graph.json")
    run = open_graph(tmp_path / "graph.json", uses_kernels=uses_kernels)
    [scores] = run(pack(plan.annotation, rows, spare_rows=2, spare_cells=5))
    expected = torch.cat([run(collate(plan.annotation, [row]))[0] for row in rows])
    assert check.relative_error(scores[: len(rows)], expected) < 2e-5


def test_a_model_that_looks_ahead_is_left_as_it_was(tmp_path):
    assert not shares(plan_of(tmp_path, "bert", "AutoModelForSequenceClassification", {}))


def _attend(x, is_causal=True):
    heads = x[:, None]
    return functional.scaled_dot_product_attention(heads, heads, heads, is_causal=is_causal)[:, 0]


def _mean(x):
    return x.mean(1, keepdim=True)


# Each takes [rows, length, 4] and two linear layers, and has whether its rows may share.
MODULES = {
    "causal": (lambda x, f, g: g(_attend(f(x))), True),
    "pooled at the end": (lambda x, f, g: g(_attend(f(x))).mean(1), True),
    "centred at the end": (lambda x, f, g: g((y := _attend(f(x))) - _mean(y)), True),
    "centred at the start": (lambda x, f, g: g(_attend(f(x - _mean(x)))), False),
    "centred between two": (lambda x, f, g: _attend(g((y := _attend(f(x))) - _mean(y))), False),
    "scaled by the length": (lambda x, f, g: g(_attend(f(x) / x.shape[1])), False),
    "read backwards": (lambda x, f, g: g(_attend(f(x).flip(1))), False),
    "full after causal": (lambda x, f, g: _attend(g(_attend(f(x))), is_causal=False), False),
    "no attention": (lambda x, f, g: g(f(x).relu()), False),
}


@pytest.mark.parametrize("name", MODULES)
def test_rows_share_only_what_no_later_cell_can_change(name):
    function, expected = MODULES[name]
    module = Function(function, nn.Linear(4, 4), nn.Linear(4, 4))
    plan, graph = sharing(planned(module, "(b, l_t, 4)", layout="packed"))
    assert any(calls_of(graph, "distinct_cells")) == expected
    run = load_graph(serialize(graph, "float32"))
    assert check.compare(run, plan.annotation, plan.cases, math.inf).error < 2e-5


def test_a_folder_with_a_package_for_a_gpu_takes_no_more_inputs():
    module = Function(MODULES["causal"][0], nn.Linear(4, 4), nn.Linear(4, 4))
    plan = planned(module, "(b, l_t, 4)", layout="packed")
    graph = lowered(plan.program)
    assert with_shared_prefixes(plan, graph, Target("cuda")) == (plan, graph)


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


def distinct_cells(folder, keys, offsets, shared, uses_kernels=True):
    graph = Graph()
    names = graph.call(
        "distinct_cells",
        results=2,
        keys=list(map(graph.input, keys)),
        offsets=graph.input(offsets),
        shared=graph.input(shared),
    )
    path = graph.write(folder, dict.fromkeys(names, torch.int64))
    return [x.tolist() for x in open_graph(path, uses_kernels=uses_kernels)(graph.examples)]


def take_cells(folder, x, cells, axis, uses_kernels=True, **others):
    graph = Graph()
    given = {"input": graph.input(x), "cells": graph.input(torch.as_tensor(cells))}
    path = graph.write(folder, {graph.call("take_cells", **given, axis=axis, **others): x.dtype})
    return open_graph(path, uses_kernels=uses_kernels)(graph.examples)[0]


def test_cells_are_numbered_through_a_chain_of_rows(tmp_path):
    # abc, abd, an empty row, ab, abe, and two spare cells.
    key, offsets = ints(1, 2, 3, 1, 2, 4, 1, 2, 1, 2, 5, 1, 2), ints(0, 3, 6, 6, 8, 11)
    kept, places = distinct_cells(tmp_path, [key], offsets, ints(0, 2, 0, 2, 2))
    assert kept == [0, 1, 2, 5, 6, 7, 10, 11, 12]
    assert places == [0, 1, 2, 0, 1, 3, 4, 5, 4, 5, 6, 7, 8]


@pytest.mark.parametrize(("claim", "granted"), [(1, 1), (2, 2), (3, 2), (2**31 - 1, 2), (-5, 0)])
def test_a_row_shares_only_what_it_may_and_every_key_has_in_common(tmp_path, claim, granted):
    wide = torch.tensor([[math.nan, math.inf, 1e38]]).repeat(8, 1)
    wide[6, 2] = 0
    keys = [torch.ones(8, dtype=torch.bool), wide.T.contiguous().T]
    kept, _ = distinct_cells(tmp_path, keys, ints(0, 4, 8), ints(9, claim))
    assert kept == ([0, 1, 2, 3, *range(4 + granted, 8)] if granted else [])


def test_what_a_gpu_runs_shares_nothing_and_copies_nothing(tmp_path):
    key = torch.ones(4)
    assert distinct_cells(tmp_path, [key], ints(0, 2, 4), ints(0, 2), False) == [[], []]
    none = torch.zeros(0, dtype=torch.int64)
    assert take_cells(tmp_path, key, none, 0, False, nan="fail").tolist() == [1] * 4


@pytest.mark.parametrize(
    ("keys", "offsets", "shared", "message"),
    [
        ([], ints(0, 2, 4), ints(0, 1), "at least one"),
        ([torch.ones(4), torch.ones(3)], ints(0, 2, 4), ints(0, 1), "first axis"),
        ([torch.tensor(1.0)], ints(0, 1), ints(0), "first axis"),
        ([torch.ones(4)], ints(0, 2, 5), ints(0, 1), "offsets"),
        ([torch.ones(4)], ints(0, 3, 2), ints(0, 1), "offsets"),
        ([torch.ones(4)], ints(0, 2, 4), ints(0, 1, 1), "shared"),
        ([torch.ones(4)], ints(0, 2, 4), torch.tensor([0, 1]), "int32"),
    ],
)
def test_distinct_cells_refuses_what_does_not_fit(tmp_path, keys, offsets, shared, message):
    with pytest.raises(RuntimeError, match=message):
        distinct_cells(tmp_path, keys, offsets, shared)


@pytest.mark.parametrize("uses_kernels", [True, False])
@pytest.mark.parametrize("shape", [(1, 7, 5), (1, 7, 3, 11), (2, 7, 3), (1, 7, 0), (1, 7, 30001)])
def test_taking_cells_equals_indexing(tmp_path, shape, uses_kernels):
    cells = [6, 0, 0, 3, 1]
    wider = torch.randn(*shape[:-1], shape[-1] + 3, generator=torch.Generator().manual_seed(0))
    wider[:, 2], wider[:, 3, ..., :2], wider[:, 1] = math.nan, math.inf, -1e38
    for x in (wider[..., 1:-2], wider[..., 1:-2].contiguous(), (wider[..., 3:] > 0).long()):
        assert torch.equal(take_cells(tmp_path, x, cells, 1, uses_kernels), x[:, cells])


@pytest.mark.parametrize(
    ("cells", "axis", "message"),
    [
        ([3], 1, "from 0 to below 3"),
        ([-1], 1, "from 0 to below 3"),
        ([0], 3, "no axis 3"),
        ([[0]], 1, "a vector of int64"),
        ([0.0], 1, "a vector of int64"),
    ],
)
def test_take_cells_refuses_what_does_not_fit(tmp_path, cells, axis, message):
    with pytest.raises(RuntimeError, match=message):
        take_cells(tmp_path, torch.ones(1, 3, 2), cells, axis)


def test_take_cells_can_fail_on_a_nan_that_it_takes(tmp_path):
    x = torch.tensor([[1.0], [math.nan]])
    assert take_cells(tmp_path, x, [1], 0).isnan().all()
    assert take_cells(tmp_path, x, [0], 0, nan="fail").tolist() == [[1]]
    with pytest.raises(RuntimeError, match="has NaN"):
        take_cells(tmp_path, x, [0, 1], 0, nan="fail")
