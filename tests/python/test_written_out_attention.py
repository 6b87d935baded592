"""Attention that is written out in a padded graph, and the masks and scales around it."""

import math

import pytest
import torch
import transformers
from lowered_graphs import Module, calls, ops, stored
from small_modules import Function, planned, worst_error
from test_packing import TOKENS, distances, heads
from tiny_models import SIZES
from torch import nn
from torch.nn import functional

from lengthwise.exporter.graph.serializing import serialize
from lengthwise.exporter.passes.lowering import lowered

LOWEST = torch.finfo(torch.float32).min


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def attend(x, change=lambda scores, x: scores, weigh=lambda scores: scores.softmax(-1)):
    scores = heads(x) @ heads(x.sin()).mT / 3
    return (weigh(change(scores, x)) @ heads(-x)).transpose(1, 2).flatten(2)


def changed(change):
    return lambda x: attend(x, change)


def merged_heads(x):
    query, key = (heads(y).flatten(0, 1) for y in (x, x.sin()))
    scores = torch.baddbmm(query[..., :1].mT, query, key.mT, beta=2, alpha=0.25)
    scores = scores.unflatten(0, (-1, 2)) + x[:, None, :, :1].mT
    return (scores.flatten(0, 1).softmax(-1) @ key).unflatten(0, (-1, 2))


def by_einsum(x):
    cells = x.unflatten(2, (2, -1))
    weights = (torch.einsum("bqhd,bkhd->bhqk", cells, cells.sin()) * 0.5).softmax(-1)
    return torch.einsum("bhqk,bkhd->bqhd", weights, -cells)


def in_windows(x):
    cells = heads(x, 4).unflatten(1, (2, 2))
    return (cells @ cells.sin().mT + x[:, None, None, None, :, 0]).softmax(-1) @ cells


JOINED = {
    "plain": attend,
    "one head": lambda x: (x @ x.sin().mT).softmax(2) @ x[..., :5],
    "a bias and then a scale": changed(lambda s, x: (distances(x).abs().float() + s) * 0.7),
    "two products": changed(lambda s, x: s + heads(x.cos()) @ heads(x).mT),
    "a causal mask": changed(lambda s, x: s.masked_fill(distances(x) > 0, -math.inf)),
    "a query that sees no key": changed(lambda s, x: torch.where(distances(x) > 0, s, LOWEST)),
    "a value for some keys": changed(lambda s, x: s.masked_fill(x[:, None, None, :, 0] > 0, -2)),
    "a bias for each query": changed(lambda s, x: s + x[:, None, :, :1]),
    "heads merged with rows": merged_heads,
    "einsum": by_einsum,
    "five axes": in_windows,
}
LEFT = {
    "a negative scale": changed(lambda s, x: s * -1),
    "a cap": changed(lambda s, x: s.tanh()),
    "a value for some pairs": changed(lambda s, x: s.masked_fill(distances(x) > 0, -3)),
    "scores in 16 bits": changed(lambda s, x: (s * 0).half().float()),
    "along the queries": lambda x: attend(x, weigh=lambda s: s.softmax(-2)),
    "weights that are changed": lambda x: attend(x, weigh=lambda s: s.softmax(-1) * 2),
    "weights that are hidden late": lambda x: attend(
        x, weigh=lambda s: s.softmax(-1).masked_fill(distances(x) > 0, 0)
    ),
    "weights that are returned": lambda x: [w := (x @ x.mT).softmax(-1), w @ x],
}


@pytest.mark.parametrize("name", JOINED | LEFT)
def test_it_is_named_only_where_that_is_exact(name):
    function = (JOINED | LEFT)[name]
    x, y = torch.randn(2, 7, 16), torch.randn(3, 21, 16)
    names = ops(stored(Module(lambda _, x: function(x)), x, y))
    assert ("attention" in names, "softmax" in names) == (name in JOINED, name in LEFT)


@pytest.mark.parametrize("name", ["plain", "one head", "a causal mask", "two products", "einsum"])
def test_padding_that_holds_nan_stays_out_of_it(name):
    plan = planned(Function(JOINED[name]), TOKENS)
    assert plan.mixing == "padded"
    assert "attention" in ops(serialize(lowered(plan.program), "float32"))
    assert worst_error(plan, math.nan) <= 1e-5


def test_it_takes_in_the_scales_that_only_it_reads():
    def forward(_, x):
        query, key = x * 0.5, x.sin() / 4
        return functional.scaled_dot_product_attention(heads(query), heads(key), heads(x)), key

    graph = stored(Module(forward), torch.randn(2, 5, 16))
    assert [call["scale"] for call in calls(graph, "attention")] == [pytest.approx(0.5 / 8**0.5)]
    assert (ops(graph).count("mul"), ops(graph).count("div")) == (0, 1)


class Cells(nn.Module):
    def __init__(self, name, **settings):
        super().__init__()
        kind = getattr(transformers, name)
        self.model = kind(kind.config_class(attn_implementation="eager", **settings))
        for weight in self.parameters():
            weight.data = torch.randn_like(weight) / 3

    def forward(self, x):
        return self.model(x).last_hidden_state


_PHOTOS = {**SIZES, "image_size": 32, "patch_size": 2}
_WINDOWS = {"embed_dim": 8, "depths": [2], "num_heads": [2], "window_size": 8}


@pytest.mark.parametrize(
    ("name", "settings", "has_mask"),
    [
        ("ViTModel", _PHOTOS, False),
        ("BeitModel", {**_PHOTOS, "use_relative_position_bias": True}, True),
        ("SwinModel", {"image_size": 32, "patch_size": 2, **_WINDOWS}, True),
    ],
)
def test_a_model_of_fixed_shape_computes_no_bias_for_a_batch(name, settings, has_mask):
    x, y = torch.randn(2, 3, 32, 32), torch.randn(3, 3, 32, 32)
    graph = stored(Cells(name, **settings), x, y, is_pruned=True)
    assert ["mask" in call for call in calls(graph, "attention")] == [has_mask] * 2
    assert not {"softmax", "index", "pad", "mask", "where", "select_scatter"} & {*ops(graph)}


def test_a_mask_that_shows_every_key_is_not_built():
    def forward(_, x):
        visible = (torch.arange(x.shape[1])[:, None] >= 0).expand(x.shape[0], 1, -1, x.shape[1])
        return attend(x, lambda scores, x: scores.where(visible, LOWEST))

    graph = stored(Module(forward), torch.randn(2, 7, 16), torch.randn(3, 21, 16))
    assert ["mask" in call for call in calls(graph, "attention")] == [False]
    assert "arange" not in ops(graph)
