"""The rewrite that puts the kernels into a graph, run without compiling."""

import pytest
import torch
from lengthwise.exporter.passes.kernels import operators
from lengthwise.exporter.passes.kernels.rewrite import KernelGraph
from torch import nn
from torch.nn import functional

from lengthwise.exporter.graph.axes import arguments
from lengthwise.exporter.graph.operators import Activation
from lengthwise.exporter.samples.check import relative_error


class Module(nn.Module):
    def __init__(self, forward, **parts):
        super().__init__()
        self.function = forward
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def rewritten(module, x, dtype="float32", limit=1e-5):
    """Also checks the answers, and that the traced program still gives them too."""
    program = torch.export.export(module.eval(), (x.clone(),))
    graph = KernelGraph(program, dtype)
    with torch.no_grad():
        expected = module(x.clone())
        [actual] = graph.run([x.clone()])
        assert actual.dtype == expected.dtype
        assert relative_error(actual, expected) <= limit
        assert torch.equal(program.module()(x.clone()), expected)
    return graph


def calls(graph, target):
    return graph.module.graph.find_nodes(op="call_function", target=target)


def fused(graph, kernel=operators.linear):
    """Each call's width, activation, and whether it has a residual and a norm."""
    return [
        (named["width"], named["activation"], bool(named["residual"]), bool(named.get("norm")))
        for named in map(arguments, calls(graph, kernel))
    ]


def trained_norm(norm):
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        nn.init.uniform_(tensor, 0.5, 2)
    return norm


def test_an_encoder_layer_is_four_products_and_one_attention():
    def block(m, x):
        q, k, v = (part(x).view(2, 7, 3, 8).transpose(1, 2) for part in (m.q, m.k, m.v))
        mixed = functional.scaled_dot_product_attention(q, k, v, x[:, None, None, :, 0] > -1)
        x = m.first(m.drop(m.out(mixed.transpose(1, 2).reshape(2, 7, 24))) + x)
        return m.second(x + m.down(functional.gelu(m.up(x))))

    parts = {name: nn.Linear(24, 24) for name in ("q", "k", "v", "out")}
    parts |= {"up": nn.Linear(24, 50), "down": nn.Linear(50, 24, bias=False), "drop": nn.Dropout()}
    parts |= {"first": nn.LayerNorm(24), "second": nn.LayerNorm(24, elementwise_affine=False)}
    graph = rewritten(Module(block, **parts), torch.randn(2, 7, 24))
    assert fused(graph) == [
        (72, Activation.NONE, False, False),
        (24, Activation.NONE, True, True),
        (50, Activation.GELU, False, False),
        (24, Activation.NONE, True, True),
    ]
    assert len(calls(graph, operators.attention)) == 1


@pytest.mark.parametrize(
    ("forward", "expected"),
    [
        (lambda m, x: (y := m.a(x)) * y.relu(), (0, False, False)),
        (lambda m, x: m.a(x).relu() + x, (Activation.RELU, False, False)),
        (lambda m, x: functional.silu(m.a(x).relu()), (Activation.RELU, False, False)),
        (lambda m, x: m.norm(m.a(x)).relu() + x, (0, False, True)),
        (lambda m, x: m.a(x) + x[:1], (0, False, False)),
        (lambda m, x: (y := m.a(x)) + y, (0, False, False)),
        (lambda m, x: torch.add(m.a(x), x, alpha=2), (0, False, False)),
        (lambda m, x: m.a(x) + x.double(), (0, False, False)),
        (lambda m, x: functional.layer_norm(m.a(x), (5, 9)), (0, False, False)),
        (lambda m, x: m.a(x).add_(x).relu_(), (Activation.RELU, True, False)),
        (lambda m, x: m.a(x) + x.mul_(2), (0, True, False)),
        (lambda m, x: functional.gelu(x @ m.a.weight, approximate="tanh"), (3, False, False)),
        (lambda m, x: torch.addmm(m.a.bias, x, 2 * m.a.weight @ m.a.weight), (0, False, False)),
    ],
)
def test_only_what_keeps_the_answer_is_fused(forward, expected):
    graph = rewritten(Module(forward, a=nn.Linear(9, 9), norm=nn.LayerNorm(9)), torch.randn(5, 9))
    assert fused(graph) == [(9, *expected)]


def test_weights_that_depend_on_the_input_or_change_are_left_to_pytorch():
    def forward(m, x):
        result = functional.linear(x, x) + functional.linear(x, m.memory)
        m.memory.copy_(x)
        return result

    module = Module(forward)
    module.register_buffer("memory", torch.ones(4, 4))
    assert not KernelGraph(torch.export.export(module, (torch.ones(4, 4),)), "float32").matrices


@pytest.mark.parametrize(("dtype", "limit"), [("float32", 1e-5), ("bfloat16", 2e-2)])
def test_a_shared_layer_and_a_tied_table_are_each_stored_once(dtype, limit):
    module = Module(
        lambda m, x: m.head(m.a(m.a(m.table(x)).relu()).relu()),
        table=nn.Embedding(20, 8),
        a=nn.Linear(8, 8),
        head=nn.Linear(8, 20, bias=False),
    )
    module.head.weight = module.table.weight
    graph = rewritten(module, torch.arange(20).view(4, 5), dtype, limit)
    assert [len(users) for users in graph.matrices.values()] == [2, 1]
    assert not calls(graph, torch.ops.aten.embedding.default)


def test_a_residual_block_is_two_convolutions():
    def block(m, x):
        y = m.second(m.b(m.first(m.a(x)).relu_()))
        y += x
        return y.relu_().view(2, -1)

    parts = {"a": nn.Conv2d(6, 10, 3, padding="same"), "b": nn.Conv2d(10, 6, 1, bias=False)}
    parts |= {"first": trained_norm(nn.BatchNorm2d(10)), "second": trained_norm(nn.BatchNorm2d(6))}
    graph = rewritten(Module(block, **parts), torch.randn(2, 6, 5, 7))
    assert fused(graph, operators.convolution) == [
        (10, Activation.RELU, False, False),
        (6, Activation.RELU, True, False),
    ]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("make", "count"),
    [
        (lambda: nn.Conv1d(32, 7, 5, stride=2, padding=3, dilation=2), 1),
        (lambda: nn.Conv1d(32, 7, 4, padding="valid"), 1),
        (lambda: nn.Conv1d(32, 7, 3, padding=1, padding_mode="reflect"), 1),
        (lambda: nn.utils.parametrizations.weight_norm(nn.Conv1d(32, 32, 4, groups=2)), 1),
        (lambda: nn.Sequential(nn.Linear(19, 32), trained_norm(nn.BatchNorm1d(32))), 0),
        (lambda: nn.Conv1d(32, 7, 4, padding="same"), 0),
        (lambda: nn.Conv1d(32, 32, 3, groups=32), 0),
        (lambda: nn.ConvTranspose1d(32, 7, 3), 0),
    ],
)
def test_convolutions_along_one_axis(make, count):
    graph = rewritten(make(), torch.randn(2, 32, 19))
    assert len(calls(graph, operators.convolution)) == count


def test_a_graph_that_reads_strides_keeps_them():
    module = Module(lambda m, x: m.a(x).as_strided((4, 6), (7, 1)), a=nn.Conv1d(3, 5, 3))
    assert not rewritten(module, torch.randn(1, 3, 12)).matrices


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_16_bit_model_computes_in_float32_and_keeps_its_types(dtype):
    narrow = getattr(torch, dtype)
    module = Module(
        lambda m, x: m.norm(m.a(x + m.table((x[:, 0] > 0).long())).float().to(narrow)),
        table=nn.Embedding(2, 40),
        a=nn.Linear(40, 40),
        norm=nn.LayerNorm(40),
    )
    graph = rewritten(module.to(narrow), torch.randn(5, 40).to(narrow), dtype, limit=2e-2)
    assert fused(graph) == [(40, 0, False, True)]
    assert graph.module.table.weight.dtype == module.a.weight.dtype == narrow
    [call] = calls(graph, operators.linear)
    words = graph.module.get_buffer(arguments(call)["words"].target)
    assert words.dtype == (torch.bfloat16 if dtype == "bfloat16" else torch.float32)
