"""The passes that put fused operators into a graph, and those that take calls out of it."""

import math

import pytest
import torch
from lowered_graphs import Module, calls, ops, stored
from small_modules import Function, planned, worst_error
from torch import nn
from torch.nn import functional

from lengthwise.exporter.graph.serializing import serialize
from lengthwise.exporter.passes.lowering import lowered


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def epilogues(graph, op="linear"):
    """Each call's activation, and whether it has a residual and a norm."""
    return [(x.get("activation"), "residual" in x, "norm_epsilon" in x) for x in calls(graph, op)]


def trained(norm):
    for tensor in (*norm.parameters(), *norm.buffers()):
        if tensor.is_floating_point():
            nn.init.uniform_(tensor, 0.5, 2)
    return norm


def heads(x, count):
    return x.unflatten(2, (count, -1)).transpose(1, 2)


def test_an_encoder_layer_is_five_calls():
    def block(m, x):
        q, k, v = (heads(part(x), 3) for part in (m.q, m.k, m.v))
        mixed = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).contiguous()
        x = m.first(m.drop(m.out(mixed.view(*x.shape))) + x)
        return m.second(x + m.down(functional.gelu(m.up(x))))

    parts = {name: nn.Linear(24, 24) for name in ("q", "k", "v", "out")}
    parts |= {"up": nn.Linear(24, 50), "down": nn.Linear(50, 24, bias=False), "drop": nn.Dropout()}
    parts |= {
        "first": trained(nn.LayerNorm(24)),
        "second": nn.LayerNorm(24, elementwise_affine=False),
    }
    graph = stored(Module(block, **parts), torch.randn(2, 7, 24), torch.randn(1, 1, 24))
    assert ops(graph) == ["linear", "attention", "linear", "linear", "linear"]
    assert epilogues(graph) == [
        (None, False, False),
        (None, True, True),
        ("gelu", False, False),
        (None, True, True),
    ]


@pytest.mark.parametrize(
    ("cut", "is_taken_in"),
    [
        (lambda y: y.unflatten(2, (3, 2, 4)).permute(2, 0, 3, 1, 4).unbind(), True),
        (lambda y: y.split([4, 20], -1), True),
        (lambda y: y.unflatten(2, (6, 4)).transpose(1, 2).chunk(2, 1), True),
        (lambda y: y.unflatten(2, (2, 3, 4)).unbind(3), False),
        (lambda y: y[:, :2].unbind(1), False),
        (lambda y: (*y.chunk(2, -1), y), False),
    ],
)
def test_a_layer_hands_out_the_parts_that_are_runs_of_its_outputs(cut, is_taken_in):
    module = Module(lambda m, x: [part.sin() for part in cut(m.a(x))], a=nn.Linear(5, 24))
    [layer] = calls(stored(module, torch.randn(2, 7, 5), torch.randn(3, 4, 5)), "linear")
    assert ("widths" in layer) == is_taken_in


def test_a_decoder_layer_has_its_norms_rotations_shared_heads_and_gate():
    def rms(x, weight):
        return weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))

    def rotated(x):
        angles = torch.arange(x.shape[2])[None, None, :, None] * torch.linspace(0.1, 1, 8)
        return x * angles.cos() + torch.cat([-x[..., 4:], x[..., :4]], -1) * angles.sin()

    def repeated(x):
        return x[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2)

    def block(m, x):
        y = rms(x, m.weight)
        q, k, v = rotated(heads(m.q(y), 4)), rotated(heads(m.k(y), 2)), heads(m.v(y), 2)
        mixed = functional.scaled_dot_product_attention(q, repeated(k), repeated(v), is_causal=True)
        y = mixed.transpose(1, 2).flatten(2)
        return functional.silu(m.gate(y)) * m.up(y)

    parts = {"q": nn.Linear(12, 32), "k": nn.Linear(12, 16), "v": nn.Linear(12, 16)}
    parts |= {
        "gate": nn.Linear(32, 9),
        "up": nn.Linear(32, 9),
        "weight": nn.Parameter(torch.rand(12)),
    }
    graph = stored(Module(block, **parts), torch.randn(2, 7, 12), torch.randn(3, 1, 12))
    [attention], [norm] = calls(graph, "attention"), calls(graph, "norm")
    assert (attention["heads"], attention["key_heads"], attention["after"]) == (4, 2, 0)
    assert (norm["kind"], norm["weight"]) == ("rms", "@weight")
    assert ops(graph).count("rotary") == 2
    assert not {"cat", "neg", "expand", "transpose", "rsqrt"} & set(ops(graph))


def test_keys_that_are_repeated_as_a_whole_are_not_taken_for_shared_heads():
    def forward(m, x):
        tiled = x[:, None].expand(-1, 2, -1, -1, -1).flatten(1, 2)
        return functional.scaled_dot_product_attention(torch.cat([x, -x], 1), tiled, tiled)

    [attention] = calls(stored(Module(forward), torch.randn(2, 3, 5, 4)), "attention")
    assert attention["key_heads"] == 6


@pytest.mark.parametrize(
    ("forward", "expected"),
    [
        (lambda m, x: (y := m.a(x)) * y.relu(), (None, False, False)),
        (lambda m, x: m.a(x).relu() + x, ("relu", False, False)),
        (lambda m, x: functional.silu(m.a(x).relu()), ("relu", False, False)),
        (lambda m, x: m.norm(m.a(x)).relu() + x, (None, False, True)),
        (lambda m, x: m.a(x) + x[:1], (None, False, False)),
        (lambda m, x: (y := m.a(x)) + y, (None, False, False)),
        (lambda m, x: torch.add(m.a(x), x, alpha=2), (None, False, False)),
        (lambda m, x: m.a(x) + x.double(), (None, False, False)),
        (lambda m, x: functional.layer_norm(m.a(x), (5, 9)), (None, False, False)),
        (lambda m, x: functional.rms_norm(m.a(x), (9,)), (None, False, False)),
        (lambda m, x: m.a(x).add_(x).relu_(), ("relu", True, False)),
        (lambda m, x: m.a(x) + x.clone().mul_(2), (None, True, False)),
        (
            lambda m, x: functional.gelu(x @ m.a.weight, approximate="tanh"),
            ("gelu_tanh", False, False),
        ),
        (lambda m, x: torch.addmm(m.a.bias, x, 2 * m.a.weight @ m.a.weight), (None, False, False)),
    ],
)
def test_only_what_keeps_the_answer_is_fused(forward, expected):
    graph = stored(Module(forward, a=nn.Linear(9, 9), norm=nn.LayerNorm(9)), torch.randn(5, 9))
    assert epilogues(graph) == [expected]


def cubic(x, factor):
    return torch.tanh(math.sqrt(2 / math.pi) * (x + factor * torch.pow(x, 3.0)))


@pytest.mark.parametrize(
    ("forward", "name"),
    [
        (lambda x: 0.5 * x * (1.0 + cubic(x, 0.044715)), "gelu_tanh"),
        (lambda x: 0.5 * x * (1.0 + cubic(x, 0.045)), "tanh"),
        (lambda x: x * (0.5 * (torch.erf(x / math.sqrt(2.0)) + 1)), "gelu"),
        (lambda x: x.sigmoid() * x, "silu"),
        (lambda x: x * (1.702 * x).sigmoid(), "sigmoid"),
        (functional.relu6, "relu6"),
        (functional.glu, "sigmoid"),
    ],
)
def test_an_activation_is_found_however_it_is_written(forward, name):
    graph = stored(Module(lambda _, x: forward(x)), 4 * torch.randn(5, 10))
    assert [x["activation"] for x in calls(graph, "activation") if "activation" in x] == [name]


@pytest.mark.parametrize(
    ("forward", "count"),
    [
        (lambda x: torch.where(x[:, :1] > 0, x, 0), 1),
        (lambda x: torch.where(x[:, :1] > 0, x.new_full([], -math.inf), x).exp(), 1),
        (lambda x: x.masked_fill(~(x > 0), 3), 1),
        (lambda x: torch.where(x > 0, x[:, :1], 0), 0),
        (lambda x: torch.where(x > 0, x, -x), 0),
    ],
)
def test_a_choice_between_a_tensor_and_one_number_is_a_mask(forward, count):
    assert ops(stored(Module(lambda _, x: forward(x)), torch.randn(5, 9))).count("mask") == count


def test_weights_that_depend_on_the_input_are_left_to_pytorch():
    graph = stored(Module(lambda m, x: functional.linear(x, x)), torch.randn(4, 4))
    assert [call["op"] for call in graph.members["calls"]] == ["aten::linear"]


def test_a_shared_layer_and_a_tied_table_are_each_stored_once():
    module = Module(
        lambda m, x: m.a(m.a(m.table(x)).relu()).relu() @ m.table.weight.T,
        table=nn.Embedding(20, 8),
        a=nn.Linear(8, 8),
    )
    graph = stored(module, torch.arange(20).view(4, 5))
    assert sorted(graph.weights) == ["a.bias", "a.weight", "table.weight"]
    assert ops(graph) == ["embedding", "linear", "linear", "linear"]


def test_what_depends_on_the_weights_alone_is_stored_unless_it_would_swell_the_folder():
    def forward(m, x):
        return x * m.a(m.vector).exp().sum() + torch.outer(m.vector, m.vector)

    module = Module(forward, a=nn.Linear(1100, 3), vector=nn.Parameter(torch.randn(1100)))
    graph = stored(module, torch.randn(1100))
    assert ops(graph) == ["mul", "outer", "add"]
    assert sum(weight.numel() for weight in graph.weights.values()) == 1101


def test_views_that_undo_each_other_and_repeated_calls_go():
    def forward(_, x):
        back = x.unflatten(2, (2, 3)).permute(2, 0, 3, 1).flatten(0, 1).unflatten(0, (2, -1))
        return (back.movedim((0, 2), (2, 3)).flatten(2).cos() * 1 + 0) - 2 * x.cos()

    graph = stored(Module(forward), torch.randn(4, 5, 6), torch.randn(1, 2, 6))
    assert ops(graph) == ["cos", "mul", "sub"]


def test_random_calls_are_neither_folded_nor_merged():
    module = Module(lambda _, x: x + torch.rand(3) - torch.rand(3))
    graph = serialize(lowered(torch.export.export(module, (torch.ones(3),))), "float32")
    assert ops(graph).count("rand") == 2


def test_a_length_that_is_one_by_chance_is_not_squeezed():
    module = Module(lambda _, x: x.sum(2, keepdim=True).squeeze())
    program = torch.export.export(
        module, (torch.ones(2, 5, 3),), dynamic_shapes=({1: torch.export.Dim.AUTO},)
    )
    [squeeze] = calls(serialize(lowered(program), "float32"), "aten::squeeze.dims")
    assert squeeze["dim"] == [2]


def test_a_residual_block_is_two_convolutions():
    def block(m, x):
        y = m.second(m.b(m.first(m.a(functional.pad(x, (0, 2, 1, 1)))).relu_()))
        y += x
        return y.relu_()

    parts = {"a": nn.Conv2d(6, 10, 3), "b": nn.Conv2d(10, 6, 1, bias=False)}
    parts |= {"first": trained(nn.BatchNorm2d(10)), "second": trained(nn.BatchNorm2d(6))}
    graph = stored(Module(block, **parts), torch.randn(2, 6, 5, 7))
    assert ops(graph) == ["convolution"] * 2
    assert epilogues(graph, "convolution") == [("relu", False, False), ("relu", True, False)]


@pytest.mark.parametrize(("is_read_twice", "expected"), [(False, "gelu"), (True, None)])
def test_a_convolution_takes_in_an_activation_of_its_rearranged_result(is_read_twice, expected):
    def block(m, x):
        cells = m.a(x).flatten(2).mT
        return functional.gelu(cells) + cells if is_read_twice else functional.gelu(cells)

    graph = stored(Module(block, a=nn.Conv2d(6, 10, 3)), torch.randn(2, 6, 5, 7))
    assert epilogues(graph, "convolution") == [(expected, False, False)]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("make", "count"),
    [
        (lambda: nn.Conv1d(32, 7, 5, stride=2, padding=3, dilation=2), 1),
        (lambda: nn.Conv1d(32, 7, 4, padding="valid"), 1),
        (lambda: nn.Conv1d(32, 7, 3, padding=1, padding_mode="reflect"), 1),
        (lambda: nn.utils.parametrizations.weight_norm(nn.Conv1d(32, 32, 4, groups=2)), 1),
        (lambda: nn.Sequential(nn.Linear(19, 32), trained(nn.BatchNorm1d(32))), 0),
        (lambda: nn.Conv1d(32, 7, 4, padding="same"), 1),
        (lambda: nn.Sequential(nn.Conv1d(32, 32, 3, groups=32), trained(nn.BatchNorm1d(32))), 1),
        (lambda: nn.Conv1d(32, 32, 3, groups=8), 1),
        (lambda: nn.Conv1d(32, 16, 3, groups=8), 0),
        (lambda: nn.ConvTranspose1d(32, 7, 3), 0),
    ],
)
def test_convolutions_along_one_axis(make, count):
    assert ops(stored(make(), torch.randn(2, 32, 19))).count("convolution") == count


def test_max_pooling_with_ceil_mode_is_right_at_every_size():
    pool = nn.MaxPool2d((3, 2), (2, 3), (0, 1), ceil_mode=True)
    first, *others = (torch.randn(2, 3, size, size + 1) for size in range(11, 3, -1))
    assert ops(stored(pool, first, *others)) == ["max_pool"]
    for size in range(4, 8):
        pool = nn.MaxPool1d(3, 2, 1, 2, ceil_mode=True)
        assert ops(stored(pool, torch.randn(2, 3, size))) == ["max_pool"]


def test_a_graph_that_reads_strides_gets_those_of_its_trace():
    module = Module(lambda m, x: m.a(x).as_strided((4, 6), (7, 1)), a=nn.Conv1d(3, 5, 3))
    assert "convolution" in ops(stored(module, torch.randn(1, 3, 12)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_16_bit_model_keeps_its_types(dtype):
    module = Module(
        lambda m, x: m.norm(m.a(x + m.table((x[:, 0] > 0).long()))),
        table=nn.Embedding(2, 40),
        a=nn.Linear(40, 40),
        norm=nn.LayerNorm(40),
    )
    graph = stored(module.to(dtype), torch.randn(5, 40).to(dtype), limit=2e-2)
    assert epilogues(graph) == [(None, False, True)]
    assert {weight.dtype for weight in graph.weights.values()} == {dtype}


@pytest.mark.parametrize(
    ("make", "cells"),
    [
        (lambda: nn.LSTM(4, 5, 2, batch_first=True, bidirectional=True), ["lstm"] * 4),
        (lambda: nn.GRU(4, 5, batch_first=True, bias=False), ["gru"]),
        (lambda: nn.RNN(4, 5, batch_first=True), ["tanh"]),
        (lambda: nn.RNN(4, 5, batch_first=True, nonlinearity="relu"), ["relu"]),
        (lambda: nn.LSTM(4, 5, batch_first=True, proj_size=3), []),
    ],
)
def test_recurrent_layers_are_one_call_for_each_direction(make, cells):
    plan = planned(Function(lambda x, layer: layer(x)[0], make()), "(b, l_t, 4)")
    graph = serialize(lowered(plan.program), "float32")
    assert [call["cell"] for call in calls(graph, "recurrent")] == cells
    assert ("scan" in ops(graph)) == (not cells)
    assert worst_error(plan) < 1e-5
