"""Each module is wrong when padded as it is, and exact after the pass, even with NaN as padding."""

import math

import pytest
import torch
from small_modules import IMAGE, SEQUENCE, Function, planned, worst_error
from torch import nn
from torch.nn import functional as F  # noqa: N812

TOKENS = "(b, l_t, 4)"


def sequence(function, *layers):
    # The offset stands for earlier layers, after which padding is no longer zero.
    return Function(lambda x, *layers: function(x + 3, *layers), *layers), SEQUENCE


def tokens(function, *layers):
    return sequence(function, *layers)[0], TOKENS


def image(function, *layers):
    return sequence(function, *layers)[0], IMAGE


def each(*layers):
    return (lambda x, *layers: [layer(x) for layer in layers], *layers)


def heads(x):
    return x.unflatten(-1, (2, 2)).transpose(1, 2)


def merged_attention(x):
    merged = heads(x).flatten(0, 1)
    weights = torch.bmm(merged, merged.mT).softmax(-1)
    return torch.bmm(weights, merged).unflatten(0, (-1, 2))


def time_major(x, linear):
    steps, rows = x.shape[1], x.shape[0]
    flat = linear(x.transpose(0, 1).reshape(steps * rows, 4))
    return flat.view(steps, rows, 4).mean(0)


def stacked_frames(x):
    x = F.pad(x, (0, 0, 0, -x.shape[1] % 3))
    return x.reshape(x.shape[0], -1, 12)


def patches(x, embed, attention):
    cells = embed(x).flatten(2).mT
    cells = torch.cat([cells.mean(1, keepdim=True), cells], 1)
    return attention(cells, cells, cells, need_weights=False)[0]


def assigned(x):
    x[..., -1] = x[..., 0] * 2
    x[:, :2, :-1] = x[:, 2:, 1:].clone()
    x[..., -2:] += 1
    return x


def relative_attention(x, table):
    """Scores for each distance, shifted into place by a view, as in a Conformer."""
    rows, steps = x.shape[:2]
    scores = F.pad(x @ table.weight[50 - steps + 1 : 50 + steps].T, (1, 0))
    scores = scores.view(rows, 2 * steps, steps)[:, 1:].reshape(rows, steps, -1)
    return scores[..., :steps].softmax(-1) @ x


CASES = {
    "convolution": sequence(
        *each(
            nn.Conv1d(4, 2, 3, padding=1),
            nn.Conv1d(4, 2, 4, padding="same", dilation=2),
            nn.Conv1d(4, 4, 5, stride=3, padding=2, groups=2),
            nn.ConvTranspose1d(4, 2, 4, stride=2, padding=1),
        )
    ),
    "convolution of images": image(*each(nn.Conv2d(4, 2, 3, stride=2, padding=1))),
    "max pooling": sequence(lambda x: F.max_pool1d(-x, 3, 2, 1)),
    "max pooling of images": image(lambda x: F.max_pool2d(-x, 3, 2, 1)),
    "average pooling": image(
        *each(nn.AvgPool2d(3, 2, 1), nn.AvgPool2d(3, 1, 1, count_include_pad=False))
    ),
    "a window as long as the input": sequence(
        lambda x: [F.max_pool1d(-x, x.size(2)), F.avg_pool1d(x, kernel_size=x.shape[2])]
    ),
    "a window as large as the image": image(
        lambda x: [F.max_pool2d(-x, x.shape[2:]), F.avg_pool2d(x, x.shape[2:], stride=1)]
    ),
    "adaptive pooling": image(
        *each(nn.AdaptiveAvgPool2d(1), nn.AdaptiveAvgPool2d((3, 2)), nn.AdaptiveMaxPool2d((1, 2)))
    ),
    "adaptive pooling of sequences": sequence(
        *each(nn.AdaptiveAvgPool1d(1), nn.AdaptiveAvgPool1d(5), nn.AdaptiveMaxPool1d(1))
    ),
    "norms": sequence(*each(nn.GroupNorm(2, 4), nn.InstanceNorm1d(4, affine=True))),
    "layer norm over time": sequence(lambda x: F.layer_norm(x, x.shape[1:])),
    "RMS norm over time": sequence(lambda x: F.rms_norm(x, x.shape[1:])),
    "rarer reductions": sequence(lambda x: [x.nanmean(2), x.count_nonzero(2), *x.aminmax(dim=2)]),
    "splitting": sequence(lambda x: [*x.chunk(2, 2), *x.split([x.shape[2] - 1, 1], 2)]),
    "bags of embeddings": sequence(
        lambda x, *bags: [bag((x[:, 0].sigmoid() * 9).long()) for bag in bags],
        *(nn.EmbeddingBag(10, 2, mode=mode, padding_idx=7) for mode in ("sum", "mean", "max")),
        nn.EmbeddingBag(10, 2),
    ),
    "totals": sequence(
        lambda x: [x.sum(2), x.mean((1, 2)), (x / 3).prod(2), x.logsumexp(-1, keepdim=True)]
    ),
    "spreads": sequence(lambda x: [x.std(2), x.var(2, correction=0), *torch.std_mean(x, (1, 2))]),
    "extremes": sequence(
        lambda x: [(-x).amax(2), x.amin((1, 2)), *(-x).max(2), x.argmin(2), x.long().amax(2)]
    ),
    "truth": sequence(lambda x: [(x == 3).any(2), (x != 3).all(2), (x > 2).sum(2)]),
    "ranking": sequence(lambda x: [*x.topk(3), *x.sort(2), x.argsort(2, descending=True)]),
    "vector norms": sequence(
        lambda x: [x.norm(dim=2), F.normalize(x, dim=2), F.cosine_similarity(x, x * x, dim=2)]
    ),
    "softmax": sequence(lambda x: [x.softmax(2), x.log_softmax(-1)]),
    "matrix products": sequence(lambda x: [x @ x.mT, torch.einsum("bct,bdt->bcd", x, x)]),
    "attention": tokens(lambda x: F.scaled_dot_product_attention(*[heads(x)] * 3)),
    "attention with a bias": tokens(
        lambda x: F.scaled_dot_product_attention(x, x, x, x[..., :1] - x[..., 1:2].mT)
    ),
    "causal attention": tokens(
        lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True)[:, -1]
    ),
    "heads merged into the batch": tokens(merged_attention),
    "length merged with the batch": tokens(time_major, nn.Linear(4, 4)),
    "transformer layer": tokens(*each(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True))),
    "attention weights": tokens(
        lambda x, layer: layer(x, x, x), nn.MultiheadAttention(4, 2, batch_first=True)
    ),
    "counting from the end": sequence(
        lambda x: [x[..., -1], x[..., -3:], x[..., x.shape[2] // 2], x[..., x.shape[2] // 2 :: 2]]
    ),
    "pooling that rounds up": image(
        *each(nn.MaxPool2d(3, 2, ceil_mode=True), nn.AvgPool2d(2, ceil_mode=True))
    ),
    "bidirectional LSTM": tokens(*each(nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True))),
    "other recurrent layers": tokens(
        lambda x, *layers: [layer(x.transpose(0, 1)) for layer in layers],
        nn.GRU(4, 3),
        nn.RNN(4, 3, bias=False),
        nn.LSTM(4, 3, proj_size=2),
    ),
    "indexing with a tensor": sequence(
        lambda x: [
            x[..., torch.tensor([0, -1])],
            x[torch.arange(x.shape[0]), :, -(x[:, 0, 0] > 3).long()],
        ]
    ),
    "assignment": sequence(assigned),
    "relative positions": tokens(relative_attention, nn.Embedding(101, 4)),
    "flip and roll": sequence(lambda x: [x.flip(2).cumsum(2), x.flip(1, 2), x.roll(2, 2)]),
    "concatenation": sequence(lambda x: torch.cat([x, x[..., :1] * 2, x[..., 1:], -x], 2)),
    "padding": sequence(
        lambda x: [
            F.pad(x, (2, 3), mode) for mode in ("constant", "reflect", "replicate", "circular")
        ]
    ),
    "padding by a size": sequence(lambda x: F.pad(x, (x.shape[2] // 2, 1), value=5.0)),
    "frame stacking": tokens(stacked_frames),
    "spectrogram": sequence(
        lambda x: torch.stft(x[:, 0], 8, 2, window=torch.ones(8), return_complex=True).abs()
    ),
    "interpolation": sequence(
        lambda x: [
            F.interpolate(x, scale_factor=2, mode="linear"),
            F.interpolate(x, size=7),
            F.interpolate(x, size=5, mode="linear", align_corners=True),
        ]
    ),
    "interpolation of images": image(
        lambda x: F.interpolate(F.avg_pool2d(x, 2), size=x.shape[2:], mode="bilinear")
    ),
    "a size as a value": sequence(
        lambda x: [
            x / x.shape[2],
            x * x.shape[2] ** -0.5,
            x / math.sqrt(x.shape[2]),
            x * torch.linspace(-1, 2, x.shape[2]),
            x + torch.arange(x.shape[2]) / x.shape[2],
            x + torch.arange(x.shape[2], 0, -1),
            torch.full((x.shape[0],), x.shape[2] // 2),
        ]
    ),
    "statistics of the whole tensor": sequence(lambda x: (x - x.mean()) / x.abs().max()),
    "flattened image": image(
        lambda x: [x.flatten(2), x.flatten(2).softmax(2), x.flatten(1)[:, -1]]
    ),
    "patches": image(patches, nn.Conv2d(4, 4, 2, 2), nn.MultiheadAttention(4, 2, batch_first=True)),
    "a table looked up by a computed index": sequence(
        lambda x, table: table((x[:, 0].sigmoid() * 9).long()).mean(1), nn.Embedding(10, 2)
    ),
    "a bare squeeze": sequence(lambda x: x.mean((1, 2), keepdim=True).squeeze()),
    "two lengths": (
        Function(lambda a, b: [F.scaled_dot_product_attention(a, b, b), torch.cat([a, b], 1)]),
        TOKENS,
        "(b, l_s, 4)",
    ),
    "one length twice": (Function(lambda a, b: (a @ b).mean(1)), "(b, l_t, l_t)", TOKENS),
    "the batch in the middle": (Function(lambda x: (x + 1).softmax(0)), "(l_t, b, m_c)"),
}


@pytest.mark.parametrize("name", CASES)
def test_masked_module_is_exact(name):
    plan = planned(*CASES[name])
    assert plan.masked, plan.notes
    assert worst_error(plan, fill=math.nan) <= 1e-5


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 1e-2), ("bfloat16", 5e-2)])
def test_sixteen_bits_can_sum_and_count_past_their_range(dtype, tolerance):
    def pooled(x, norm):
        x = x + 3
        return [x.mean(2), x.std(2), norm(x)[..., -1], x[..., 0] * 1000 / x.shape[2] ** 0.5]

    plan = planned(
        Function(pooled, nn.GroupNorm(2, 4)), dtype=dtype, longest=70_000, l_t={"min": 20}
    )
    assert plan.masked
    assert {output.dtype for output in plan.annotation.outputs} == {"float32"}
    assert 1e-5 < worst_error(plan, fill=math.nan) <= tolerance
