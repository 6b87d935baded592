"""The numbers of the Triton kernel, under TRITON_INTERPRET=1. See `run`."""

from itertools import accumulate

import pytest
import torch
from small_modules import Function, planned, worst_error
from torch import nn
from torch.nn import functional

from lengthwise.exporter.graph import editing
from lengthwise.exporter.graph.operators import packed_attention
from lengthwise.exporter.passes.cuda import tiled
from lengthwise.exporter.passes.cuda.attention import attention_choices
from lengthwise.exporter.passes.cuda.tiled import TILINGS, tiled_attention, tiles_of
from lengthwise.exporter.samples import check
from lengthwise.exporter.samples.check import relative_error

FULL, CAUSAL = (-1, -1), (-1, 0)
# Around the edges of every tiling, and then spare rows.
LENGTHS = [1, 31, 32, 33, 2, 64, 65, 129, 200, 0, 0]


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    """PyTorch wraps only kernels that are to be compiled."""
    monkeypatch.setattr(tiled, "wrap_triton", lambda kernel: kernel)


def batch(lengths, heads=2, shared=2, width=16, dtype=torch.float32):
    """Slices of one product, as in a package, with NaN in 5 spare cells."""
    offsets = torch.tensor([0, *accumulate(lengths)], dtype=torch.int32)
    generator = torch.Generator().manual_seed(0)
    whole = torch.randn(sum(lengths) + 5, heads + 2 * shared, width, generator=generator).to(dtype)
    whole[sum(lengths) :] = torch.nan
    return *whole.split([heads, shared, shared], dim=1), offsets


def attend(query, key, value, offsets, window=FULL, tiling=TILINGS[0]):
    tiles = tiles_of(offsets, query, tiling.height)
    return tiled_attention(query, key, value, tiles, 0.3, *window, *tiling)[: offsets[-1]]


def error(query, key, value, offsets, window=FULL, tiling=TILINGS[0]):
    expected = packed_attention(query.double(), key.double(), value.double(), offsets, 0.3, *window)
    actual = attend(query, key, value, offsets, window, tiling)
    return relative_error(actual, expected[: offsets[-1]])


@pytest.mark.parametrize("tiling", TILINGS)
@pytest.mark.parametrize("window", [FULL, CAUSAL, (5, 70), (40, -1), (0, 0)])
def test_each_row_attends_to_itself_within_its_window(tiling, window):
    assert error(*batch(LENGTHS), window, tiling) < 1e-6


@pytest.mark.parametrize(("heads", "shared", "width"), [(4, 2, 8), (3, 1, 40), (1, 1, 256)])
def test_heads_may_share_keys_and_have_any_of_flash_attentions_widths(heads, shared, width):
    assert error(*batch([70, 3], heads, shared, width)) < 1e-5


def test_float16_is_summed_in_32_bits():
    query, key, value, offsets = batch([300], width=64, dtype=torch.float16)
    assert error(query, key, value, offsets) < 1e-3
    # These scores are beyond the largest float16.
    assert error(200 * query, 200 * key, value, offsets) < 1e-2


def test_heads_may_lie_apart_and_columns_may_too():
    query, key, value, offsets = batch([40, 9])
    apart = key.transpose(0, 1).contiguous().transpose(0, 1)
    assert error(query, apart, value.mT.contiguous().mT, offsets) < 1e-6


def test_a_nan_stays_in_its_row():
    query, key, value, offsets = batch([3, 4, 5])
    clean = attend(query, key, value, offsets)
    for operand in (query, key, value):
        operand[3:7] = torch.nan
    poisoned = attend(query, key, value, offsets)
    assert poisoned[3:7].isnan().all()
    assert torch.equal(poisoned[:3], clean[:3])
    assert torch.equal(poisoned[7:], clean[7:])


@pytest.mark.parametrize("seed", range(50))
def test_every_cell_is_in_exactly_one_tile(seed):
    generator = torch.Generator().manual_seed(seed)
    lengths = torch.randint(0, 1 + 3 * seed, (1 + seed % 9,), generator=generator)
    offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)]).int()
    tiles = tiles_of(offsets, torch.empty(int(offsets[-1]) + seed % 3), 32).tolist()
    cells = [cell for _, end, first in tiles for cell in range(first, min(first + 32, end))]
    assert cells == list(range(offsets[-1]))


def test_in_a_graph_it_gives_the_models_answers_and_layers_share_their_tiles():
    def two_layers(x, first, second):
        for layer, is_causal in ((first, False), (second, True)):
            parts = layer(x).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4).unbind()
            mixed = functional.scaled_dot_product_attention(*parts, is_causal=is_causal)
            x = mixed.transpose(1, 2).flatten(2) / 4
        return x

    module = Function(two_layers, nn.Linear(16, 48), nn.Linear(16, 48))
    plan = planned(module, "(b, l_t, 16)", layout="packed")
    assert worst_error(plan) < 1e-5
    graph = editing.editable(plan.program)
    for choice in attention_choices(graph.graph):
        choice.alternatives[0].apply()
    graph.recompile()
    assert (graph.code.count("tiled_attention.default("), graph.code.count("tiles_of(")) == (2, 1)
    assert check.verify(lambda inputs: graph(*inputs), plan.annotation, plan.cases, 1e-5) < 1e-5
