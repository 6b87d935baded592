"""Attention in every build, against PyTorch in float64."""

import pytest
import torch
from torch.nn import functional

from lengthwise.exporter.passes.kernels import operators


def attend(kernels, query, key, value, mask=None, causal=False, offsets=None, window=None):
    arguments = (query, key, value, mask, offsets, *(window or (-1, 0 if causal else -1)), 0.3)
    return kernels.call(operators.attention, *arguments).transpose(1, 2)


def attend_packed(kernels, query, key, value, offsets, window=None):
    heads = (cells.transpose(0, 1)[None] for cells in (query, key, value))
    return attend(kernels, *heads, offsets=offsets, window=window)[0].transpose(0, 1)


def plain(query, key, value, mask=None, causal=False):
    mask = None if mask is None else mask.double()
    return functional.scaled_dot_product_attention(
        query.double(), key.double(), value.double(), mask, 0, causal, scale=0.3, enable_gqa=True
    )


@pytest.mark.parametrize(("heads", "width"), [(1, 1), (3, 26), (2, 64)])
@pytest.mark.parametrize("lengths", [[1], [16, 17, 0, 3, 33], [300, 2], [0, 0]], ids=str)
@pytest.mark.parametrize("spread", [1, 30])
def test_packed_rows_are_about_as_accurate_as_pytorch(kernels, lengths, heads, width, spread):
    torch.manual_seed(width)
    offsets = torch.tensor([0, *lengths]).cumsum(0).int()
    query, key, value = torch.randn(3, sum(lengths) + 2, heads, width)
    query = query * spread
    exact = operators.packed_attention(query.double(), key.double(), value.double(), offsets, 0.3)
    pytorch = operators.packed_attention(query, key, value, offsets, 0.3)
    ours = attend_packed(kernels, query, key, value, offsets)
    assert (ours - exact).abs().max() <= 2 * (pytorch - exact).abs().max() + 1e-6


@pytest.mark.parametrize("window", [(-1, 0), (0, 0), (5, 0), (16, 16), (40, 3), (-1, 7), (31, -1)])
def test_packed_rows_with_a_window_and_shared_heads(kernels, window):
    torch.manual_seed(0)
    lengths = [1, 530, 17, 48]
    query, key, value = torch.randn(596, 6, 20), torch.randn(596, 2, 20), torch.randn(596, 2, 9)
    offsets = torch.tensor([0, *lengths]).cumsum(0).int()
    ours = attend_packed(kernels, query, key, value, offsets, window)
    for *row, actual in zip(*(x.split(lengths) for x in (query, key, value, ours)), strict=True):
        ahead = torch.arange(len(actual)) - torch.arange(len(actual))[:, None]
        before, after = (side % 1000 for side in window)
        mask = torch.where((-before <= ahead) & (ahead <= after), 0, -torch.inf)
        expected = plain(*(x.transpose(0, 1) for x in row), mask).transpose(0, 1)
        torch.testing.assert_close(actual, expected.float())


def test_nan_stays_in_its_row(kernels):
    offsets = torch.tensor([0, 40, 45], dtype=torch.int32)
    cells = torch.randn(45, 4, 6)
    clean = attend_packed(kernels, cells, cells, cells, offsets)
    cells[:40] = torch.nan
    output = attend_packed(kernels, cells, cells, cells, offsets)
    assert output[:40].isnan().all()
    assert torch.equal(output[40:], clean[40:])


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (53, 53), (5, 70), (70, 5), (3, 0)])
@pytest.mark.parametrize("mask_axes", [None, "causal", (2, 1, 1), (1, 6, -1), (2, 1, -1)], ids=str)
def test_masks_shared_heads_and_unequal_sizes(kernels, queries, keys, mask_axes):
    torch.manual_seed(queries)
    query, key = torch.randn(2, 6, queries, 21), torch.randn(2, 2, keys, 21)
    value = torch.randn(2, 2, 35, keys).mT  # Its last axis is not contiguous.
    mask, causal = None, mask_axes == "causal"
    if isinstance(mask_axes, tuple):
        mask = torch.randn(*(queries if size < 0 else size for size in mask_axes), keys)
        mask[mask < -0.5] = -torch.inf
    actual = attend(kernels, query, key, value, mask, causal)
    torch.testing.assert_close(actual, plain(query, key, value, mask, causal).float())


def test_a_query_that_sees_no_key_is_answered_as_pytorch_does(kernels):
    query, key, value = torch.randn(3, 1, 2, 19, 8)
    mask = torch.zeros(1, 1, 19, 19)
    mask[..., 3, :], mask[..., 4, :] = -torch.inf, torch.finfo(torch.float32).min
    expected = functional.scaled_dot_product_attention(query, key, value, mask, scale=0.3)
    torch.testing.assert_close(attend(kernels, query, key, value, mask), expected)


@pytest.mark.parametrize(("real", "padded"), [(27, 90), (300, 600)])
def test_masked_padding_changes_no_bit(kernels, limited_to, real, padded):
    query, key, value = torch.randn(3, 1, 3, padded, 20)
    mask = torch.where(torch.arange(padded) < real, 0, -torch.inf).view(1, 1, 1, padded)
    reference = kernels if kernels.isa == "baseline" else limited_to("avx2")
    alone = attend(reference, query[:, :, :real], key[:, :, :real], value[:, :, :real])
    assert torch.equal(attend(kernels, query, key, value, mask)[:, :, :real], alone)


def test_a_long_run_of_like_frames_does_not_add_up_its_rounding(kernels):
    torch.manual_seed(0)
    frame = torch.rand(1, 1, 1, 64) + 1
    silence = frame.repeat(1, 1, 4096, 1)
    assert (attend(kernels, frame, silence, silence) / frame - 1).abs().max() < 1e-5


def test_keys_that_share_a_large_part_lose_no_precision(kernels):
    torch.manual_seed(0)
    query, key, value = torch.randn(3, 2, 4, 40, 16)
    exact = plain(query, key + 3000, value)
    assert (attend(kernels, query, key + 3000, value) - exact).abs().max() < 2e-6 * exact.max()
