"""Reduces token vectors to one vector per row, ignoring the padding at the end of each row."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

# Each takes tokens [b, l, width] and a boolean mask [b, l, 1], and returns [b, width].
Reduction = Callable[[Tensor, Tensor], Tensor]


def _total(tokens: Tensor, real: Tensor) -> Tensor:
    # Selecting, unlike multiplying by zero, also drops a NaN or an overflow in the padding.
    return torch.where(real, tokens, 0.0).sum(dim=1)


def _first(tokens: Tensor, real: Tensor) -> Tensor:
    return tokens[:, 0]


def _last(tokens: Tensor, real: Tensor) -> Tensor:
    return _total(tokens, _ranks(tokens) == real.sum(dim=1, keepdim=True))


def _max(tokens: Tensor, real: Tensor) -> Tensor:
    return torch.where(real, tokens, -torch.inf).amax(dim=1)


def _mean(tokens: Tensor, real: Tensor) -> Tensor:
    return _total(tokens, real) / real.sum(dim=1)


def _total_over_root_length(tokens: Tensor, real: Tensor) -> Tensor:
    return _total(tokens, real) / real.sum(dim=1).sqrt()


def _mean_weighted_by_rank(tokens: Tensor, real: Tensor) -> Tensor:
    ranks = _ranks(tokens)
    return _total(tokens * ranks, real) / _total(ranks, real)


def _ranks(tokens: Tensor) -> Tensor:
    """1, 2, ... along the length, as [1, l, 1]."""
    return torch.arange(1, tokens.shape[1] + 1, device=tokens.device)[None, :, None]


# By the names that sentence-transformers gives its pooling modes.
REDUCTIONS: dict[str, Reduction] = {
    "cls": _first,
    "max": _max,
    "mean": _mean,
    "mean_sqrt_len_tokens": _total_over_root_length,
    "weightedmean": _mean_weighted_by_rank,
    "lasttoken": _last,
}


def pool(modes: Sequence[str], tokens: Tensor, mask: Tensor) -> Tensor:
    """[b, l, width] and [b, l] -> [b, width * len(modes)], in float32 so that sums stay exact."""
    tokens, real = tokens.float(), mask[:, :, None] != 0
    return torch.cat([REDUCTIONS[mode](tokens, real) for mode in modes], dim=1)
