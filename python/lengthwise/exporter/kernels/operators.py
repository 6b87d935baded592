"""The kernels as PyTorch operators. These bodies define them, and run outside a package.

A saved program that uses them loads only after this module is imported.
"""

from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional

# The floats in one vector. A package built beside AVX-512 may be limited to AVX2, so both get 8.
LANES = 8 if torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512") else 4
PANEL_WIDTH = 2 * LANES

_TAGS = (torch.Tag.needs_contiguous_strides,)


@torch.library.custom_op("lengthwise_export::packed_attention", mutates_args=(), tags=_TAGS)
def packed_attention(
    query: Tensor, key: Tensor, value: Tensor, offsets: Tensor, scale: float
) -> Tensor:
    """Attention within each row of float32 [total, heads, width], given int32 [rows + 1].

    Cells past the last offset come back as zeros.
    """
    output = query.new_zeros(query.shape)
    for start, end in pairwise(offsets.tolist()):
        q, k, v = (tensor[start:end].transpose(0, 1) for tensor in (query, key, value))
        mixed = functional.scaled_dot_product_attention(q, k, v, scale=scale)
        output[start:end] = mixed.transpose(0, 1)
    return output


@packed_attention.register_fake
def _(query: Tensor, key: Tensor, value: Tensor, offsets: Tensor, scale: float) -> Tensor:
    return query.new_empty(query.shape)


def to_panels(weight: Tensor) -> Tensor:
    """Reorders [out, in] as [out / PANEL_WIDTH, in, PANEL_WIDTH], but keeps the shape [out, in]."""
    return weight.reshape(-1, PANEL_WIDTH, weight.shape[1]).mT.contiguous().view(weight.shape)


@torch.library.custom_op("lengthwise_export::panel_linear", mutates_args=(), tags=_TAGS)
def panel_linear(features: Tensor, panels: Tensor, bias: Tensor | None, gelu: bool) -> Tensor:
    """A float32 linear layer whose weights went through `to_panels`, then GELU if asked."""
    weight = panels.view(-1, panels.shape[1], PANEL_WIDTH).mT.reshape(panels.shape)
    output = functional.linear(features, weight, bias)
    return functional.gelu(output) if gelu else output


@panel_linear.register_fake
def _(features: Tensor, panels: Tensor, bias: Tensor | None, gelu: bool) -> Tensor:
    return features.new_empty((*features.shape[:-1], panels.shape[0]))
