"""The C++ kernels, built on their own in about a second, against the operators that define them."""

import ctypes
import os
import subprocess

import pytest
import torch
from torch import nn

from lengthwise.exporter.kernels import operators, rewrite, source

ENTRY_POINTS = """
using namespace lengthwise::kernels;
extern "C" void linear(float* input, Line* panels, Line* bias, float* output,
                       int rows, int depth, int width, int gelu) {
  Run(Linear{input, panels, bias, output, rows, depth, width, gelu != 0});
}
extern "C" void attention(float* query, float* key, float* value, int32_t* offsets, float* output,
                          int rows, int heads, int width, float scale) {
  Run(Attention{query, key, value, offsets, output, rows, heads, width, scale});
}
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("kernels") / "kernels.so"
    flags = ["-std=c++17", "-O1", "-march=native", "-fopenmp", "-shared", "-fPIC", "-xc++", "-"]
    text = source.kernel_source() + ENTRY_POINTS
    subprocess.run([os.environ.get("CXX", "g++"), *flags, "-o", path], input=text, text=True)
    return ctypes.CDLL(path)


def pointers(*tensors):
    return [ctypes.c_void_p(None if t is None else t.data_ptr()) for t in tensors]


def run_linear(library, features, weight, bias, gelu):
    """Also checks that nothing is written past the last row."""
    rows, (width, depth) = len(features), weight.shape
    panels, output = operators.to_panels(weight), torch.full((rows + 1, width), 7.0)
    library.linear(*pointers(features, panels, bias, output), rows, depth, width, gelu)
    assert (output[-1] == 7).all()
    return output[:-1]


def run_attention(library, query, key, value, offsets):
    output = torch.zeros_like(query)
    arguments = (len(offsets) - 1, *query.shape[1:], ctypes.c_float(0.3))
    library.attention(*pointers(query, key, value, offsets, output), *arguments)
    return output


@pytest.mark.parametrize("rows", [0, 1, 2, 3, 4, 5, 6, 13, 49, 433])
@pytest.mark.parametrize(("depth", "has_bias", "gelu"), [(1, 1, 0), (37, 0, 1), (1500, 1, 1)])
def test_linear_matches_pytorch(library, rows, depth, has_bias, gelu):
    torch.manual_seed(rows)
    features, weight = torch.randn(rows, depth), torch.randn(96, depth) / depth**0.5
    bias = torch.randn(96) if has_bias else None
    expected = nn.functional.linear(features, weight, bias)
    expected = nn.functional.gelu(expected) if gelu else expected
    actual = run_linear(library, features, weight, bias, gelu)
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-5)


def test_a_large_bias_is_rounded_in_once(library):
    torch.manual_seed(0)
    features, weight, bias = torch.randn(7, 768), torch.randn(32, 768) / 28, torch.full([32], 1e3)
    exact = nn.functional.linear(features.double(), weight.double(), bias.double())
    step = 2.0**-14  # Between neighbouring floats near 1000.
    assert (run_linear(library, features, weight, bias, gelu=False) - exact).abs().max() < step


def test_gelu_is_accurate_at_every_magnitude_and_keeps_nan(library):
    x = torch.cat([torch.linspace(-12, 12, 4001), torch.tensor([-1e9, 1e9, 1e30, torch.nan])])
    actual = run_linear(library, x[:, None], torch.ones(32, 1), None, gelu=True)[:, 0]
    expected = nn.functional.gelu(x.double()).float()
    torch.testing.assert_close(actual, expected, rtol=1e-6, atol=5e-7, equal_nan=True)


@pytest.mark.parametrize(("heads", "width"), [(1, 1), (3, 26), (2, 64)])
@pytest.mark.parametrize("lengths", [[1], [16, 17, 0, 3, 33], [300, 2], [0, 0]], ids=str)
@pytest.mark.parametrize("spread", [1, 30])
def test_attention_is_about_as_accurate_as_pytorch(library, lengths, heads, width, spread):
    torch.manual_seed(width)
    offsets = torch.tensor([0, *lengths]).cumsum(0).int()
    query, key, value = torch.randn(3, sum(lengths) + 2, heads, width)
    query = query * spread
    exact = operators.packed_attention(query.double(), key.double(), value.double(), offsets, 0.3)
    pytorch = operators.packed_attention(query, key, value, offsets, 0.3)
    ours = run_attention(library, query, key, value, offsets)
    assert (ours - exact).abs().max() <= 2 * (pytorch - exact).abs().max() + 1e-6


def test_nan_stays_in_its_row(library):
    offsets = torch.tensor([0, 40, 45], dtype=torch.int32)
    cells = torch.randn(45, 4, 6)
    clean = run_attention(library, cells, cells, cells, offsets)
    cells[:40] = torch.nan
    output = run_attention(library, cells, cells, cells, offsets)
    assert output[:40].isnan().all()
    assert torch.equal(output[40:], clean[40:])


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(32, 32)
        self.fused, self.read_twice, self.tanh = (nn.Linear(32, 32) for _ in range(3))
        self.no_bias, self.tied = (nn.Linear(32, 32, bias=False) for _ in range(2))
        self.tied.weight = self.table.weight
        self.narrow = nn.Linear(32, 5)

    def forward(self, ids):
        gelu = nn.functional.gelu
        x = self.read_twice(self.no_bias(self.tied(self.table(ids))))
        x = gelu(self.tanh(x + gelu(x)), approximate="tanh")
        return self.narrow(x), gelu(self.fused(x))


def test_rewrite_takes_only_the_layers_that_it_can_and_keeps_the_answers():
    module, ids = Layers(), torch.arange(32)
    program = torch.export.export(module, (ids,))
    rewritten = rewrite.with_panel_linears(program)
    target = torch.ops.lengthwise_export.panel_linear.default
    calls = rewritten.graph.find_nodes(op="call_function", target=target)
    assert {call.args[1].name: call.args[3] for call in calls} == {
        "p_fused_weight": True,
        "p_read_twice_weight": False,
        "p_tanh_weight": False,
        "p_no_bias_weight": False,
    }
    assert source.inductor_settings(rewritten)
    assert not source.inductor_settings(program)
    for each in (rewritten, program):
        torch.testing.assert_close(each.module()(ids), module(ids))
