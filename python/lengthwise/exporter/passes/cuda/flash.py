"""`packed_attention` through PyTorch's variable-length flash attention."""

from typing import Any

import torch
from torch import Tensor

from lengthwise.exporter.graph.operators import UNLIMITED


def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    offsets: Tensor,
    scale: float,
    before: int,
    after: int,
    longest: int,
) -> Any:
    """Leaves spare cells unwritten."""
    options = {"scale": scale}
    if before != UNLIMITED or after not in (UNLIMITED, 0):
        left, right = (longest if side == UNLIMITED else side for side in (before, after))
        options |= {"window_size_left": left, "window_size_right": right}
    is_causal = after == 0
    return torch.ops.aten._flash_attention_forward(
        query, key, value, offsets, offsets, longest, longest, 0.0, is_causal, False, **options
    )[0]
