"""A 16-bit export keeps in float32 whatever its model's library does, and every buffer."""

import json

import pytest
import torch
import transformers
from small_modules import Function, planned, worst_error
from tiny_models import WIDTH, described, save_pretrained
from torch import nn
from torch.nn import functional

import lengthwise
from harness.server import Server
from lengthwise.exporter.checking import planning
from lengthwise.exporter.graph.runtime import open_graph
from lengthwise.exporter.graph.serializing import serialize
from lengthwise.exporter.packaging import pipeline
from lengthwise.exporter.passes.lowering import lowered
from lengthwise.exporter.passes.quantizing import quantized
from lengthwise.exporter.samples.check import relative_error
from lengthwise.exporter.sources.casting import cast_weights
from lengthwise.exporter.target import TOLERANCES, Target

NARROW = ["float16", "bfloat16"]


def test_a_rotary_model_is_served_rightly_at_its_longest_row(tmp_path):
    longest = 4096
    settings = {"max_position_embeddings": longest, "head_dim": 16, "rope_theta": 100.0}
    source = save_pretrained(tmp_path / "source", "qwen3", **settings)
    target = Target(dtype="float16")
    plan = planning.plan(described(source, "embedding", pooling="lasttoken"), target)
    pipeline.write(plan, tmp_path / "model", target)

    ids = torch.randint(5, 23, [longest], generator=torch.Generator().manual_seed(0))
    with Server(tmp_path / "model") as server, lengthwise.Client(server.address) as client:
        served = client.infer({"input_ids": ids})["embedding"]
    model = transformers.AutoModel.from_pretrained(source)
    with torch.no_grad():
        expected = model(ids[None]).last_hidden_state[0, -1]
        rounded = model.half().float()(ids[None]).last_hidden_state[0, -1]
    assert served.shape == (WIDTH,)
    assert relative_error(served, expected) < TOLERANCES["float16"] / 3
    assert relative_error(rounded, expected) > TOLERANCES["float16"]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("family", ["t5", "qwen3", "esm", "modernbert"])
def test_types_are_those_that_transformers_loads(tmp_path, family, dtype):
    source = save_pretrained(tmp_path, family)
    expected = transformers.AutoModel.from_pretrained(source, dtype=dtype)
    model = transformers.AutoModel.from_pretrained(source)
    cast_weights(nn.Sequential(model), dtype)
    weights, buffers = dict(model.named_parameters()), dict(model.named_buffers())
    assert {k: x.dtype for k, x in weights.items()} == {
        k: x.dtype for k, x in expected.named_parameters()
    }
    for name, buffer in expected.named_buffers():
        assert torch.equal(buffers[name].to(buffer.dtype), buffer)


class Tables(nn.Module):
    """Each use of a buffer in code that was written for float32 alone."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.last = nn.Linear(4, 8), nn.Linear(8, 4)
        self.norm = nn.BatchNorm1d(8)
        self.register_buffer("frequencies", 3000 * torch.rand(8))
        self.register_buffer("places", torch.randn(40, 8))
        self.register_buffer("mixing", torch.randn(8, 8) / 3)
        self.register_buffer("turns", torch.polar(torch.ones(4), torch.rand(4)))
        # Beyond float16's range.
        self.norm.running_var.fill_(1e6)

    def forward(self, x):
        x = self.first(x)
        positions = torch.arange(x.shape[1])
        x = x * torch.outer(positions.type_as(self.frequencies), self.frequencies).cos()
        x = x + self.places[: x.shape[1]]
        x += functional.embedding(positions, self.places)
        x = self.norm(1e3 * (x @ self.mixing).mT).mT
        x = x * torch.view_as_real(self.turns).flatten().to(x)
        x = functional.scaled_dot_product_attention(x, x / 4, x)
        return self.last(x.to(self.last.weight.dtype))


@pytest.mark.parametrize("dtype", NARROW)
def test_a_module_of_ones_own_keeps_its_buffers(dtype):
    plan = planned(Tables(), "(b, l_t, 4)", dtype=dtype)
    assert worst_error(plan) < TOLERANCES[dtype]


@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_the_folder_stores_what_was_kept_in_float32(dtype):
    module = Tables()
    module._keep_in_fp32_modules_strict = ["last"]
    graph = lowered(planned(module, "(b, l_t, 4)", dtype=dtype).program)
    weights = serialize(quantized(graph, {}) if dtype == "int8" else graph, dtype).weights
    assert torch.equal(weights["places"], module.places)
    if dtype == "bfloat16":
        types = [weights[name].dtype for name in ("first.weight", "mixing", "last.weight")]
        assert types == [torch.bfloat16, torch.float32, torch.float32]


@pytest.mark.parametrize("dtype", NARROW)
def test_a_cpu_computes_with_the_sources_own_biases_and_a_gpu_rounds_them(tmp_path, dtype):
    layer = nn.Linear(4, 5)
    nn.init.zeros_(layer.weight)
    pipeline.write(planned(layer, "(b, l_t, 4)", dtype=dtype), tmp_path, Target(dtype=dtype))
    rounded = layer.bias.to(getattr(torch, dtype)).float()
    for uses_kernels, expected in ((True, layer.bias), (False, rounded)):
        run = open_graph(tmp_path / "graph.json", uses_kernels=uses_kernels)
        assert torch.equal(run([torch.ones(1, 1, 4)])[0].flatten(), expected)


class Drowned(nn.Module):
    """The first input is large, and its part in the answer cancels."""

    def __init__(self, level):
        super().__init__()
        self.layer = nn.Linear(64, 64, bias=False)
        self.layer.weight.data = self.layer.weight.data.half().float()
        self.register_buffer("level", functional.pad(torch.tensor([level]), (0, 63)))

    def forward(self, x):
        return self.layer(x + self.level) - self.layer.weight[:, 0] * self.level[0]


@pytest.mark.parametrize(("level", "allowed"), [(1.0, True), (512.0, False)])
def test_an_export_turns_integers_off_where_they_lose_more_than_float16(tmp_path, level, allowed):
    torch.manual_seed(0)
    plan = planned(Drowned(level), "(b, l_t, 64)", dtype="float16")
    report = pipeline.write(plan, tmp_path, Target(dtype="float16"))
    assert any("In 16-bit integers" in note for note in report.notes) != allowed
    assert json.loads((tmp_path / "graph.json").read_bytes()).get("allow_int16", True) == allowed
    assert report.error < 2**-9


def test_an_export_with_no_gpu_says_if_a_gpu_would_round_too_coarsely(tmp_path):
    def notes(function):
        plan = planned(Function(function), dtype="float16")
        return pipeline.write(plan, tmp_path / "model", Target(dtype="float16")).notes

    assert not notes(torch.sin)
    [note] = notes(lambda x: (x + 4096) - 4096)
    assert "right on a CPU, but a GPU may refuse it" in note
    assert "tolerance:" not in (tmp_path / "model/model.yaml").read_text().replace("_tolerance", "")
