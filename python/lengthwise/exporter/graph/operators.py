"""Operators that a traced program may hold beside PyTorch's own.

A saved program that has one loads only after this module is imported.
"""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

# For a side of attention's window.
UNLIMITED = -1

_CONTIGUOUS = (torch.Tag.needs_contiguous_strides,)


@torch.library.custom_op("lengthwise_export::expert_linear", mutates_args=())
def expert_linear(input: Tensor, weight: Tensor, bias: Tensor | None, experts: Tensor) -> Tensor:
    """Gives each cell of [..., inputs] the linear layer that int64 `experts` [...] names.

    `weight` is [experts, outputs, inputs], and `bias` is [experts, outputs]. Any strides will do,
    and the result [..., outputs] is contiguous. A cell that names no expert comes back as zeros,
    so padding may hold any index.
    """
    output = _blank_output(input, weight, bias, experts).zero_()
    for expert in experts.unique().tolist():
        if 0 <= expert < len(weight):
            chosen = experts == expert
            shift = None if bias is None else bias[expert]
            output[chosen] = functional.linear(input[chosen], weight[expert], shift)
    return output


def _blank_output(input: Tensor, weight: Tensor, bias: Tensor | None, experts: Tensor) -> Tensor:
    if weight.dim() != 3 or input.shape[-1:] != weight.shape[2:]:
        raise RuntimeError(
            "expert_linear needs an input [..., inputs] and a weight [experts, outputs, inputs], "
            f"got {list(input.shape)} and {list(weight.shape)}"
        )
    if bias is not None and bias.shape != weight.shape[:2]:
        raise RuntimeError(
            f"expert_linear needs a bias of shape {list(weight.shape[:2])}, got {list(bias.shape)}"
        )
    if experts.dtype != torch.int64 or experts.shape != input.shape[:-1]:
        raise RuntimeError(
            f"expert_linear needs int64 experts of shape {list(input.shape[:-1])}, "
            f"got {experts.dtype} of shape {list(experts.shape)}"
        )
    return input.new_empty((*input.shape[:-1], weight.shape[1]))


expert_linear.register_fake(_blank_output)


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
    relative_bias: Tensor | None = None,
    query_vectors: Tensor | None = None,
    key_vectors: Tensor | None = None,
) -> Tensor:
    """Attention within each row of [total, heads, width], given int32 [rows + 1].

    A query sees so many keys `before` and `after` its own. Neighbouring heads may share their keys
    and values. No row is over `longest`. Cells past the last offset come back as zeros.

    The tables add `relative_bias[d] + query[i] . query_vectors[d] + key[j] . key_vectors[d]` to the
    score of query i and key j = i + d. Their first axes are [heads or 1, distances], with d = 0 in
    the middle, and a distance past an end counts as that end's.
    """
    tables = relative_bias, query_vectors, key_vectors
    output = query.new_zeros((*query.shape[:2], value.shape[2]))
    for start, end in pairwise(offsets.tolist()):
        q, k, v = (tensor[None, start:end].transpose(1, 2) for tensor in (query, key, value))
        visible = torch.ones(end - start, end - start, dtype=torch.bool, device=query.device)
        visible = visible if before == UNLIMITED else visible.triu(-before)
        visible = visible if after == UNLIMITED else visible.tril(after)
        mask = visible
        if any(table is not None for table in tables):
            q, k, v = q.float(), k.float(), v.float()
            mask = _relative_terms(q[0], k[0], *tables).masked_fill(~visible, -math.inf)[None]
        mixed = functional.scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True)
        output[start:end] = mixed[0].transpose(0, 1)
    return output


def _relative_terms(
    query: Tensor,
    key: Tensor,
    bias: Tensor | None,
    for_queries: Tensor | None,
    for_keys: Tensor | None,
) -> Tensor:
    """[heads, queries, keys], from [heads, cells, width]."""
    heads, length, _ = query.shape
    places = torch.arange(length, device=query.device)
    terms = query.new_zeros(heads, length, length)

    def entries(table: Tensor) -> Tensor:
        reach = table.shape[1] // 2
        return ((places - places[:, None]).clamp(-reach, reach) + reach).expand_as(terms)

    if bias is not None:
        terms += bias[:, None].expand(heads, length, -1).gather(2, entries(bias))
    if for_queries is not None:
        terms += (query @ for_queries.float().mT).gather(2, entries(for_queries))
    if for_keys is not None:
        key = key.repeat_interleave(heads // len(key), 0)
        terms += (for_keys.float() @ key.mT).gather(1, entries(for_keys))
    return terms


@packed_attention.register_fake
def _(query: Tensor, key: Tensor, value: Tensor, *_: Any) -> Tensor:
    return query.new_empty((*query.shape[:2], value.shape[2]))
