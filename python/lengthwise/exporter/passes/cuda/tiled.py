"""`packed_attention` as a Triton kernel that suits short rows.

Flash attention has tiles of 128 queries, and starts enough of them for the longest row in every row
of the batch. Here tiles are smaller and are listed beforehand, so most hold real cells. A tile
never reaches into a second row, whose NaN would survive a weight of zero.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.library import triton_op, wrap_triton

# Of a matrix that the tensor cores multiply.
_LEAST_WIDTH = 16


class Tiling(NamedTuple):
    height: int  # The queries of a tile.
    step: int  # The keys that it reads at a time.
    warps: int


TILINGS = (Tiling(64, 64, 4), Tiling(64, 32, 4), Tiling(32, 32, 2), Tiling(128, 64, 8))


def tiles_of(offsets: Tensor, cells: Tensor, height: int) -> Tensor:
    """int32 [tiles, 3]: where each one's row starts and ends, and its first query.

    Their number depends on the shapes alone, so some are empty: their first query is past the end.
    """
    rows = offsets.shape[0] - 1
    first_tiles = offsets // height + torch.arange(rows + 1, device=offsets.device)
    tile = torch.arange(cells.shape[0] // height + rows, device=offsets.device)
    row = torch.searchsorted(first_tiles, tile, right=True) - 1
    start, end = offsets[row], offsets[(row + 1).clamp(max=rows)]
    return torch.stack([start, end, (start + (tile - first_tiles[row]) * height).int()], dim=1)


@triton_op("lengthwise_export::tiled_attention", mutates_args=())
def tiled_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    tiles: Tensor,
    scale: float,
    before: int,
    after: int,
    height: int,
    step: int,
    warps: int,
) -> Tensor:
    """Ends with a `Tiling`, whose height `tiles` was made for. Leaves spare cells unwritten."""
    query, key, value = (x if x.stride(2) == 1 else x.contiguous() for x in (query, key, value))
    _, heads, width = query.shape
    output = query.new_empty(query.shape)
    wrap_triton(attend)[(tiles.shape[0] * heads,)](
        *(query, key, value, output, tiles),
        *(stride for x in (query, key, value) for stride in x.stride()[:2]),
        heads=heads,
        group=heads // key.shape[1],
        width=width,
        padded_width=max(triton.next_power_of_2(width), _LEAST_WIDTH),
        scale=scale * math.log2(math.e),
        before=before,
        after=after,
        height=height,
        step=step,
        num_warps=warps,
        num_stages=2,
    )
    return output


@triton.jit  # type: ignore[untyped-decorator]
def attend(
    query: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    output: tl.tensor,
    tiles: tl.tensor,
    query_cell_stride: int,
    query_head_stride: int,
    key_cell_stride: int,
    key_head_stride: int,
    value_cell_stride: int,
    value_head_stride: int,
    heads: tl.constexpr,
    group: tl.constexpr,
    width: tl.constexpr,
    padded_width: tl.constexpr,
    scale: tl.constexpr,
    before: tl.constexpr,
    after: tl.constexpr,
    height: tl.constexpr,
    step: tl.constexpr,
) -> None:
    """One head of one tile, with a running softmax in base 2. A negative reach is unlimited."""
    tile = tiles + 3 * (tl.program_id(0) // heads)
    start, end, first = tl.load(tile), tl.load(tile + 1), tl.load(tile + 2)
    if first >= end:
        return
    head = (tl.program_id(0) % heads).to(tl.int64)
    columns = tl.arange(0, padded_width)[None, :]
    asking = first + tl.arange(0, height)[:, None]
    is_query = (asking < end) & (columns < width)
    query += head * query_head_stride + columns
    key += head // group * key_head_stride + columns
    value += head // group * value_head_stride + columns
    queries = tl.load(query + asking.to(tl.int64) * query_cell_stride, is_query, other=0.0)

    if before >= 0:
        start = tl.maximum(start, first - before)
    if after >= 0:
        end = tl.minimum(end, first + height + after)
    # Finite, so that a step in which a query sees no key leaves it as it was.
    highest = tl.full((height,), -1e30, tl.float32)
    total = tl.zeros((height,), tl.float32)
    mixed = tl.zeros((height, padded_width), tl.float32)
    for reached in range(start, end, step):
        cells = reached + tl.arange(0, step)
        is_key = (cells[:, None] < end) & (columns < width)
        keys = tl.load(key + cells[:, None].to(tl.int64) * key_cell_stride, is_key, other=0.0)
        values = tl.load(value + cells[:, None].to(tl.int64) * value_cell_stride, is_key, other=0.0)
        visible = cells[None, :] < end
        if before >= 0:
            visible &= cells[None, :] >= asking - before
        if after >= 0:
            visible &= cells[None, :] <= asking + after
        scores = tl.where(visible, tl.dot(queries, tl.trans(keys)) * scale, float("-inf"))
        higher = tl.maximum(highest, tl.max(scores, 1))
        weights, fading = tl.exp2(scores - higher[:, None]), tl.exp2(highest - higher)
        total = total * fading + tl.sum(weights, 1)
        mixed = tl.dot(weights.to(values.dtype), values, mixed * fading[:, None])
        highest = higher
    places = (asking.to(tl.int64) * heads + head) * width + columns
    tl.store(output + places, (mixed / total[:, None]).to(queries.dtype), is_query)
