"""The kernels as PyTorch operators. All their tensors but the weights and offsets are float32.

A saved program may hold `packed_attention`, and loads only after this module is imported. The
others appear only on the way to the compiler, so they and the weights' layout are free to change.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from lengthwise.exporter.passes.kernels import library

# For a side of attention's window.
UNLIMITED = -1

_CONTIGUOUS = (torch.Tag.needs_contiguous_strides,)


class Activation(IntEnum):
    NONE = 0
    RELU = 1
    GELU = 2
    GELU_TANH = 3
    SILU = 4


@torch.library.custom_op("lengthwise_export::packed_attention", mutates_args=(), tags=_CONTIGUOUS)
def packed_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    offsets: Tensor,
    scale: float,
    before: int = UNLIMITED,
    after: int = UNLIMITED,
    longest: int = 0,
) -> Tensor:
    """Attention within each row of [total, heads, width], given int32 [rows + 1].

    A query sees so many keys `before` and `after` its own. Neighbouring heads may share their keys
    and values. No row is over `longest`. Cells past the last offset come back as zeros.
    """
    output = query.new_zeros((*query.shape[:2], value.shape[2]))
    for start, end in pairwise(offsets.tolist()):
        q, k, v = (tensor[None, start:end].transpose(1, 2) for tensor in (query, key, value))
        visible = torch.ones(end - start, end - start, dtype=torch.bool, device=query.device)
        visible = visible if before == UNLIMITED else visible.triu(-before)
        visible = visible if after == UNLIMITED else visible.tril(after)
        mixed = functional.scaled_dot_product_attention(
            q, k, v, visible, scale=scale, enable_gqa=True
        )
        output[start:end] = mixed[0].transpose(0, 1)
    return output


@packed_attention.register_fake
def _(query: Tensor, key: Tensor, value: Tensor, *_: Any) -> Tensor:
    return query.new_empty((*query.shape[:2], value.shape[2]))


def _kernel(
    name: str, arguments: str, fake: Callable[..., Tensor], tags: Sequence[torch.Tag] = _CONTIGUOUS
) -> Any:
    """An operator that runs the C++ of cpp/entry_points.h, in a package and outside one."""
    qualified = f"lengthwise_export::lengthwise_{name}"
    torch.library.define(qualified, f"({arguments}) -> Tensor", tags=tags)
    operator = getattr(torch.ops.lengthwise_export, f"lengthwise_{name}").default
    torch.library.impl(qualified, "cpu", lambda *values: library.load().call(operator, *values))
    torch.library.register_fake(qualified, fake)
    return operator


def _fake_linear(features: Tensor, *layer: Any) -> Tensor:
    return features.new_empty((*features.shape[:-1], layer[_WIDTH]))


def _fake_convolution(images: Tensor, *layer: Any) -> Tensor:
    window = layer[-1]
    sweeps = zip(images.shape[1:3], (window[:4], window[4:]), strict=True)
    sizes = [
        (size + 2 * padding - dilation * (taps - 1) - 1) // stride + 1
        for size, (taps, stride, padding, dilation) in sweeps
    ]
    return images.new_empty((images.shape[0], *sizes, layer[_WIDTH]))


def _fake_attention(query: Tensor, key: Tensor, value: Tensor, *_: Any) -> Tensor:
    return query.new_empty((query.shape[0], query.shape[2], query.shape[1], value.shape[3]))


# The first three are a `weights.Layout`. The result's last axis has the size `width`. `residual`
# has the result's shape, and is added before the activation.
_LAYER = (
    "Tensor words, Tensor per_output, Tensor? per_input, int width, Tensor? residual, "
    "int activation"
)
_WIDTH = 3

# `norm` is the weight and the bias, as [2, width], of a layer normalization that comes last.
linear = _kernel("linear", f"Tensor features, {_LAYER}, Tensor? norm, float epsilon", _fake_linear)

# Takes and returns [count, height, width, channels]. `window` is the taps, stride, padding and
# dilation along the height, and then along the width.
convolution = _kernel("convolution", f"Tensor images, {_LAYER}, int[] window", _fake_convolution)

# Takes [rows, heads, positions, width], and returns [rows, positions, heads, width]. `mask` is
# added to the scores, and any axis of it but the last may be 1. With `offsets` the one row holds
# many. They and the window are as for `packed_attention`.
attention = _kernel(
    "attention",
    "Tensor query, Tensor key, Tensor value, Tensor? mask, Tensor? offsets, int before, "
    "int after, float scale",
    _fake_attention,
    tags=(torch.Tag.flexible_layout,),
)

KERNELS = (linear, convolution, attention)
