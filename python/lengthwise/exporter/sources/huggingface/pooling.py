"""Reduces token vectors to one vector per row, whether the rows are padded or packed."""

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


def pool_packed(modes: Sequence[str], tokens: Tensor, positions: Tensor, offsets: Tensor) -> Tensor:
    """[total, width], [total] and [rows + 1] -> [rows, width * len(modes)], in float32.

    A row reads only its own cells, so even a NaN past the last offset is harmless.
    """
    return torch.cat([_reduce_packed(m, tokens.float(), positions, offsets) for m in modes], dim=1)


def _reduce_packed(mode: str, tokens: Tensor, positions: Tensor, offsets: Tensor) -> Tensor:
    def over_rows(values: Tensor, reduction: str = "sum") -> Tensor:
        # The checks that `unsafe` skips read from the device, which a CUDA graph cannot do.
        return torch.segment_reduce(values, reduction, offsets=offsets, unsafe=True)

    starts, ends = offsets[:-1].long(), offsets[1:].long()
    lengths = (ends - starts).clamp(min=1)[:, None]
    match mode:
        case "cls":
            # A spare row may start just past the last cell.
            return tokens[starts.clamp(max=tokens.shape[0] - 1)]
        case "lasttoken":
            return tokens[(ends - 1).clamp(min=0)]
        case "max":
            return over_rows(tokens, "max")
        case "mean":
            return over_rows(tokens) / lengths
        case "mean_sqrt_len_tokens":
            return over_rows(tokens) / lengths.sqrt()
        case "weightedmean":
            return over_rows(tokens * (positions[:, None] + 1)) / (lengths * (lengths + 1) // 2)
    raise ValueError(f"unknown pooling mode '{mode}'")
