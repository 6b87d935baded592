"""What depends on positions alone is stored, and a mask that hides nothing is not applied."""

import math

import pytest
import torch
import transformers
from lowered_graphs import ops
from small_modules import Function, described
from test_fused_operators import runner
from tiny_models import SIZES
from torch import nn

from lengthwise.exporter.checking import planning
from lengthwise.exporter.graph.runtime import load_graph
from lengthwise.exporter.graph.serializing import serialize
from lengthwise.exporter.packaging import graph_file
from lengthwise.exporter.samples.check import relative_error
from lengthwise.exporter.samples.rows import collate, random_rows
from lengthwise.exporter.target import Target


def stored(module, shape="(b, l_t, 16)", longest=40):
    """Checks it against the module, from the shortest length to the longest."""
    plan = planning.plan(described(module.eval(), shape, longest=longest), Target(), "padded")
    graph = serialize(
        graph_file.lower(plan.program, plan.annotation, plan.cases[0], Target()), "float32"
    )
    run = load_graph(graph)
    for length in (1, 2, 17, longest):
        batch = collate(plan.annotation, random_rows(plan.annotation, [length] * 2, "cpu"))
        assert relative_error(run(batch)[0], module(batch[0]).detach()) <= 1e-5
    return graph


def sinusoids(places):
    angles = places[:, None] * torch.linspace(1, 0.01, 8)
    return torch.cat([angles.sin(), angles.cos()], 1)


def counted(x):
    return torch.arange(x.shape[1])


def by_distance(x, layer):
    places = torch.arange(x.shape[1] - 1, -x.shape[1], -1)
    return (x @ layer(sinusoids(places).expand(x.shape[0], -1, -1)).mT).square().sum(2)


STORED = {
    "sinusoids": lambda x, layer: x + sinusoids(counted(x) + 2),
    "a layer over distances, for each row": by_distance,
    "a layer over a run of a table": lambda x, layer: (
        x + layer(torch.linspace(0, 1, 1600).view(100, 16)[60 - x.shape[1] : 60])
    ),
}
COMPUTED = {
    "by the length": lambda x, layer: x + sinusoids(counted(x) / x.shape[1]),
    "by other positions": lambda x, layer: x + sinusoids(counted(x).flip(0).cumsum(0)),
    "by two runs": lambda x, layer: x + sinusoids(counted(x) * torch.arange(x.shape[1], 0, -1)),
    "by the values": lambda x, layer: x + (counted(x)[:, None] * x).sin(),
}


@pytest.mark.parametrize("name", STORED | COMPUTED)
def test_only_what_goes_by_positions_alone_is_stored(name):
    names = ops(stored(Function((STORED | COMPUTED)[name], nn.Linear(16, 16))))
    assert bool({"sin", "linear"} & {*names}) == (name in COMPUTED)


def test_a_table_that_would_swell_the_folder_is_not_stored():
    def add(x):
        return x + (counted(x)[:, None] * torch.linspace(1, 0.01, 2048)).sin()[:, ::128]

    assert "sin" in ops(stored(Function(add), longest=600))


def speech(name, **settings):
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**SIZES, **settings))
    return Function(lambda x, model: model(x).last_hidden_state, model)


def test_a_conformer_projects_its_positions_at_export():
    model = speech("ParakeetEncoder", num_mel_bins=16, subsampling_conv_channels=4)
    model.layers[0].init_weights()
    graph = stored(model, longest=100)
    assert not {"sin", "arange"} & {*ops(graph)}
    assert sum(name.endswith("by_position") for name in graph.weights) == 2


def test_shaws_positions_need_no_vector_for_each_pair_of_cells():
    sizes = {"feature_projection_input_dim": 16, "left_max_position_embeddings": 9}
    model = speech("Wav2Vec2BertModel", conv_depthwise_kernel_size=3, **sizes)
    names = ops(stored(model))
    assert (names.count("gather"), {"einsum", "embedding"} & {*names}) == (2, set())


@pytest.mark.parametrize("hidden", [[], [0], [66]])
def test_a_mask_hides_even_one_cell_and_changes_nothing_if_it_hides_none(tmp_path, hidden):
    x, keep = torch.randn(2, 67, 3), torch.ones(67, 1, dtype=torch.bool)
    x[:, 66], keep[hidden] = math.nan, False
    actual = runner(tmp_path, uses_kernels=True)("mask", input=x, keep=keep, fill=2.0)
    torch.testing.assert_close(actual, x.where(keep, 2), rtol=0, atol=0, equal_nan=True)
