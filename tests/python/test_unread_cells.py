"""The last layers compute only the cells that an output reads."""

import math

import pytest
import torch
import transformers
from lowered_graphs import Module
from small_modules import Function, planned, worst_error
from tiny_models import WIDTH, save_pretrained, save_tiny_model
from tiny_models import planned as planned_folder
from torch import nn
from torch.nn import functional

from lengthwise.exporter.graph.calls import arguments, calls_of, shape_of
from lengthwise.exporter.graph.runtime import load_graph
from lengthwise.exporter.graph.serializing import serialize
from lengthwise.exporter.passes.lowering import lowered
from lengthwise.exporter.samples.check import relative_error
from lengthwise.exporter.samples.rows import collate, random_rows

ROWS, LENGTH = 3, 20
EVERY = ROWS * LENGTH


def cells_into_layers(graph, batch):
    """How many cells each linear layer is given, in order."""
    inputs = [arguments(call)["input"] for call in calls_of(graph, "linear")]
    return [math.prod(x.shape[:-1]) for x in load_graph(serialize(graph, "float32", inputs))(batch)]


def cells_of(plan):
    """For a batch of ROWS rows of LENGTH, once the plan is known to give the model's answers."""
    assert worst_error(plan) < 2e-5
    rows = random_rows(plan.annotation, [LENGTH] * ROWS, "cpu", plan.original.example)
    return cells_into_layers(lowered(plan.program), collate(plan.annotation, rows))


def test_a_packed_classifier_computes_only_its_first_tokens_after_the_last_attention(tmp_path):
    folder = save_pretrained(tmp_path, "bert", "AutoModelForSequenceClassification")
    assert cells_of(planned_folder(folder, layout="packed")) == [EVERY] * 5 + [ROWS] * 5


def test_a_padded_classifier_drops_its_other_queries_too(tmp_path):
    folder = save_pretrained(tmp_path, "bert", "AutoModelForSequenceClassification")
    plan = planned_folder(folder, layout="padded")
    assert cells_of(plan) == [EVERY] * 5 + [ROWS] * 6
    *_, last = calls_of(lowered(plan.program), "attention")
    assert shape_of(last)[1] == 1


def test_the_layers_that_are_moved_keep_what_was_fused_into_them(tmp_path):
    folder = save_pretrained(tmp_path, "bert", "AutoModelForSequenceClassification")
    graph = lowered(planned_folder(folder, layout="packed").program)
    layers = [arguments(call).keys() for call in calls_of(graph, "linear")]
    assert layers[:4] == layers[4:8]


@pytest.mark.parametrize("layout", ["packed", "padded"])
@pytest.mark.parametrize("kind", ["AutoModelForCausalLM", "AutoModelForSequenceClassification"])
def test_a_decoder_computes_only_its_last_tokens(tmp_path, kind, layout):
    folder = save_pretrained(tmp_path, "qwen3", kind, pad_token_id=0)
    assert cells_of(planned_folder(folder, layout=layout)) == [EVERY] * 6 + [ROWS] * 5


@pytest.mark.parametrize("layout", ["packed", "padded"])
@pytest.mark.parametrize(
    ("family", "pooling", "spared"),
    [("qwen3", "lasttoken", 4), ("modernbert", "cls", 3), ("bert", "mean", 0)],
)
def test_pooling_that_reads_one_token_spares_the_others(tmp_path, family, pooling, spared, layout):
    cells = cells_of(
        planned_folder(save_tiny_model(tmp_path / "m", family, pooling), layout=layout)
    )
    assert cells == [EVERY] * (len(cells) - spared) + [ROWS] * spared


def test_a_vision_transformer_computes_only_its_class_token():
    torch.manual_seed(0)
    sizes = {"hidden_size": WIDTH, "num_attention_heads": 2, "intermediate_size": 24}
    config = transformers.ViTConfig(**sizes, num_hidden_layers=2, image_size=8, patch_size=2)
    module = Module(
        lambda m, x: m.vit(x).logits, vit=transformers.ViTForImageClassification(config)
    )
    photos = torch.randn(ROWS, 3, 8, 8)
    with torch.no_grad():
        graph = lowered(torch.export.export(module.eval(), (photos,)))
        [scores] = load_graph(serialize(graph, "float32"))([photos])
        assert relative_error(scores, module(photos)) < 1e-5
    assert cells_into_layers(graph, [photos]) == [ROWS * 17] * 5 + [ROWS] * 5


def _gathered(y, x):
    return y.gather(1, x[..., 0].argmax(1)[:, None, None].expand(-1, 1, y.shape[2]))


def _gated(x, layer):
    first, second = layer(x).chunk(2, -1)
    return (first * second.softmax(-1))[:, 0]


# Each takes [rows, length, 4] and a linear layer, and has how many cells of a row it should need.
PICKS = {
    "first": (lambda x, f: f(x)[:, 0], 1),
    "last": (lambda x, f: f(x)[:, -1], 1),
    "three": (lambda x, f: f(x)[:, :3], 3),
    "listed": (lambda x, f: f(x)[:, [2, 0]], 2),
    "loudest": (lambda x, f: f(x)[torch.arange(x.shape[0]), x[..., 0].argmax(1)], 1),
    "gathered": (lambda x, f: _gathered(f(x).tanh() + x, x), 1),
    "transposed": (lambda x, f: f(x).transpose(1, 2).relu()[..., 0], 1),
    "gated": (_gated, 1),
    "normalized": (lambda x, f: functional.normalize(f(x), dim=2)[:, 1], 1),
    "with a value of the row": (lambda x, f: (f(x) - x.mean(1, keepdim=True))[:, 0], 1),
    "also read whole": (lambda x, f: (y := f(x))[:, 0] + y.mean(1), LENGTH),
    "mixed along the length": (lambda x, f: f(x).softmax(1)[:, 0], LENGTH),
    "summed along the length": (lambda x, f: f(x).cumsum(1)[:, 2], LENGTH),
    "placed by its result": (lambda x, f: _gathered(y := f(x), y), LENGTH),
    "a place for each channel": (lambda x, f: f(x).gather(1, x.argmax(1, keepdim=True)), LENGTH),
    "a channel": (lambda x, f: f(x)[..., 0], LENGTH),
    "all but one": (lambda x, f: f(x)[:, 1:].sum(1), LENGTH),
}


@pytest.mark.parametrize("name", PICKS)
def test_a_pick_moves_up_only_where_nothing_else_needs_the_cells(name):
    function, needed = PICKS[name]
    plan = planned(Function(function, nn.Linear(4, 4)), "(b, l_t, 4)", l_t={"min": 8})
    assert cells_of(plan) == [ROWS * needed]


def test_a_causal_window_keeps_all_its_queries():
    def forward(m, x):
        query, key = m.query(x)[:, None], m.key(x)[:, None]
        mixed = functional.scaled_dot_product_attention(query, key, key, is_causal=True)
        return m.last(mixed[:, 0])[:, -1]

    module = Module(forward, **{name: nn.Linear(4, 4) for name in ("query", "key", "last")})
    x = torch.randn(ROWS, LENGTH, 4)
    with torch.no_grad():
        graph = lowered(torch.export.export(module, (x,)))
        assert relative_error(*load_graph(serialize(graph, "float32"))([x]), module(x)) < 1e-5
    assert cells_into_layers(graph, [x]) == [EVERY, ROWS]
