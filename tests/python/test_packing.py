"""The packing pass, against each module on each row alone."""

import math
from dataclasses import replace

import pytest
import torch
import yaml
from small_modules import Function, described, planned, stored_graph, worst_error
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.nn import functional as F  # noqa: N812

from lengthwise.exporter.checking import planning
from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.graph.axes import arguments
from lengthwise.exporter.graph.findings import ObstacleError
from lengthwise.exporter.passes.cuda.flash import flash_attention
from lengthwise.exporter.passes.packing.module import PackedModule
from lengthwise.exporter.samples import check
from lengthwise.exporter.samples.rows import pack, random_rows
from lengthwise.exporter.sources.adapter import Adapter
from lengthwise.exporter.target import Target
from lengthwise.exporter.tracing.study import study
from lengthwise.exporter.tracing.trace import uncompiled

TOKENS = "(b, l_t, 16)"
CUDA = Target("cuda", "float16")
PACKED = torch.ops.lengthwise_export.packed_attention.default


def heads(x, count=2):
    return x.unflatten(2, (count, -1)).transpose(1, 2)


def distances(x):
    places = torch.arange(x.shape[1])
    return places - places[:, None]


def attends(mask=lambda x: None, **options):
    return lambda x: F.scaled_dot_product_attention(*[heads(x)] * 3, mask(x), **options).mean(1)


def written_out(x):
    scores = heads(x) @ heads(x).mT / 3
    scores = scores.masked_fill(distances(x) > 0, -1e9) * 2
    return (scores.softmax(-1) @ heads(x)).transpose(1, 2).flatten(2)


def grouped(x):
    shared = heads(x[..., :8])
    return F.scaled_dot_product_attention(heads(x, 4), shared, -shared, enable_gqa=True).sum(1)


def rotary(x):
    angles = torch.outer(torch.arange(x.shape[1]).float(), torch.linspace(1, 0.01, 8))
    angles = torch.cat([angles, angles], 1)
    return x * angles.cos() + torch.cat([-x[..., 8:], x[..., :8]], 2) * angles.sin()


def picks(x):
    rows, best = torch.arange(x.shape[0]), x[..., 0].argmax(1)
    gathered = x.gather(1, best[:, None, None].expand(-1, 1, 16))
    return [x[:, 0], x[:, -1], x[:, -1:], x[:, x.shape[1] // 2], x[rows, best], gathered]


CASES = {
    "full attention": attends(),
    "causal attention": attends(is_causal=True),
    "a causal mask": attends(lambda x: torch.where(distances(x) > 0, -math.inf, 0)),
    "a sliding window": attends(lambda x: distances(x).abs() <= 3),
    "a causal window": attends(lambda x: distances(x) > -5, is_causal=False),
    "grouped heads": grouped,
    "attention written out": written_out,
    "nn.MultiheadAttention": Function(
        lambda x, attend: attend(*[x.transpose(0, 1)] * 3)[0].transpose(0, 1),
        nn.MultiheadAttention(16, 2),
    ),
    "rotary positions": rotary,
    "a table of positions": Function(
        lambda x, table: x + table.weight[2 : x.shape[1] + 2] * table(torch.arange(x.shape[1])),
        nn.Embedding(42, 16),
    ),
    "positions that skip cells": Function(
        lambda x, table: table((x[..., 0] > 0).cumsum(1)), nn.Embedding(41, 3)
    ),
    "pooling": lambda x: [x.mean(1), x.sum((1, 2)), x.amax(1), *x.min(1), (x > 2).any(1)],
    "attention pooling": lambda x: (x[..., :1].softmax(1) * x).sum(1),
    "picking cells": picks,
    "a row's value in each cell": lambda x: (x - x.mean(1, keepdim=True)).flip(1) * x[:, :1, :1],
    "a length as a value": lambda x: [x / x.shape[1], x[:, 0] * x.shape[1] ** -0.5],
    "a head after pooling": Function(
        lambda x, head: head(torch.cat([x[:, 0], torch.ones(x.shape[0], 2)], 1)).softmax(1),
        nn.Linear(18, 3),
    ),
    "cells as a flat list": Function(
        lambda x, layer: layer(x.reshape(-1, 16)).view(x.shape[0], -1, 3), nn.Linear(16, 3)
    ),
}


def module_of(case):
    return case if isinstance(case, nn.Module) else Function(case)


def with_spares(plan):
    """As on a GPU, and with NaN in the spare cells, which flash attention leaves unwritten."""
    inputs = [replace(x, pad=math.nan) if "float" in x.dtype else x for x in plan.annotation.inputs]
    assert plan.annotation.batching.spare_rows
    return replace(plan.annotation, inputs=tuple(inputs))


@pytest.mark.parametrize("name", CASES)
def test_packed_graph_is_exact_beside_spare_rows_and_cells(name):
    plan = planned(module_of(CASES[name]), TOKENS, layout="packed")
    for run in (uncompiled(plan.program), stored_graph(plan)):
        assert check.compare(run, with_spares(plan), plan.cases, math.inf).error <= 1e-5


@pytest.mark.parametrize(
    ("name", "window"),
    [
        ("full attention", (-1, -1)),
        ("a causal mask", (-1, 0)),
        ("attention written out", (-1, 0)),
        ("a sliding window", (3, 3)),
        ("a causal window", (4, -1)),
    ],
)
def test_a_mask_becomes_a_window(name, window):
    graph = planned(Function(CASES[name]), TOKENS, layout="packed").program.graph
    [call] = map(arguments, graph.find_nodes(op="call_function", target=PACKED))
    assert (call["before"], call["after"], call["longest"]) == (*window, 40)


def test_inputs_for_each_row_and_for_the_whole_batch_come_along():
    module = Function(lambda x, gain, offset: (x * gain[:, None] + offset).amax(1))
    plan = planned(module, TOKENS, "(b, 16)", "(16)", layout="packed")
    assert check.compare(uncompiled(plan.program), with_spares(plan), plan.cases, 1).error <= 1e-6


OBSTACLES = {
    "reads across a length": Function(lambda x, conv: conv(x.mT).mT, nn.Conv1d(16, 2, 3, 1, 1)),
    "adds a bias": attends(lambda x: torch.arange(x.shape[1])[None].sqrt()),
    "depends on the row's values": attends(lambda x: x[:, None, None, :, 0] < 9),
    "nor a sliding window": attends(lambda x: distances(x).abs() <= x.shape[1] // 2),
    "another mask for each head": attends(
        lambda x: torch.stack([distances(x) <= 0, distances(x) >= 0])
    ),
    "reads across rows": lambda x: x.mean(1).cumsum(0),
    "moves cells": lambda x: x.view(x.shape[0], 16, -1).mean(2),
    "has a length of its own": lambda x: x[:, ::2],
    "does not start with b, l_t": lambda x: x.mT,
}


@pytest.mark.parametrize("reason", OBSTACLES)
def test_what_cannot_run_packed_stays_padded_with_the_reason(reason):
    plan = planned(module_of(OBSTACLES[reason]), TOKENS, layout=None)
    assert plan.annotation.layout == "padded"
    assert reason in str(plan.unpacked)
    assert worst_error(plan) <= 1e-5
    with pytest.raises(ExportError, match="cannot run packed"):
        planned(module_of(OBSTACLES[reason]), TOKENS, layout="packed")


def for_target(target, function=CASES["full attention"]):
    description = described(Function(function), TOKENS)
    found = study(Adapter(description.module, ["x0"]), description, "cpu")
    module = PackedModule(found.graph, found.annotation, description.example, target)
    module.run(pack(module.annotation, random_rows(module.annotation, [3], "cpu")))
    return module.annotation


def test_batching_suits_any_device_and_only_a_package_has_flash_attentions_limits(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    for target, batching in [(CUDA, {"spare_rows": True}), (Target(), {"spare_rows": True})]:
        written = yaml.safe_load(for_target(target).to_yaml("m"))
        assert (written["layout"], written["batching"]) == ("packed", batching)
    with pytest.raises(ObstacleError, match="multiple of 8"):
        for_target(CUDA, grouped)
    with pytest.raises(ObstacleError, match="float16 or bfloat16"):
        for_target(Target("cuda"))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
    with pytest.raises(ObstacleError, match=r"capability 8\.0"):
        for_target(CUDA)


def test_spare_cells_and_rows_are_laid_out_as_the_server_does():
    annotation = planned(Function(rotary), TOKENS, layout="packed").annotation
    positions, offsets, x = pack(annotation, random_rows(annotation, [2, 3], "cpu"), 2, 2)
    assert positions.tolist() == [0, 1, 0, 1, 2, 0, 0]
    assert (offsets.tolist(), offsets.dtype) == ([0, 2, 5, 5, 5], torch.int32)
    assert x.any(1).tolist() == [True] * 5 + [False] * 2


def test_check_catches_a_package_that_spare_cells_disturb():
    plan = planning.plan(described(Function(rotary), TOKENS), Target())
    run = uncompiled(plan.program)
    with pytest.raises(ExportError, match="differs"):
        check.verify(lambda b: [run(b)[0] + b[2][-1] * 0], with_spares(plan), plan.cases, 1e-4)


@pytest.mark.parametrize(
    ("window", "is_causal", "sides"),
    [((-1, -1), False, (None, None)), ((-1, 0), True, (None, None)), ((64, -1), False, (64, 512))],
)
def test_flash_attention_is_given_the_window(window, is_causal, sides):
    class Attend(nn.Module):
        def forward(self, query, key, offsets):
            return flash_attention(query, key, key, offsets, 0.125, *window, 512)

    with FakeTensorMode() as mode:
        query, key = (torch.empty(700, n, 64, dtype=torch.float16, device="cuda") for n in (12, 4))
        offsets = torch.empty(9, dtype=torch.int32, device="cuda")
    module = torch.export.export(Attend(), (query, key, offsets)).module(check_guards=False)
    flash = torch.ops.aten._flash_attention_forward.default
    [call] = map(arguments, module.graph.find_nodes(op="call_function", target=flash))
    assert (call["is_causal"], call["window_size_left"], call["window_size_right"]) == (
        is_causal,
        *sides,
    )
    with mode:
        assert module(query, key, offsets).shape == query.shape
