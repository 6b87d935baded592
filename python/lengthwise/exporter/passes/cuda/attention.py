"""The kernels that can take the place of `packed_attention` on CUDA."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from lengthwise.exporter.graph.axes import arguments
from lengthwise.exporter.graph.editing import replace, shape
from lengthwise.exporter.graph.operators import UNLIMITED
from lengthwise.exporter.passes.cuda.choices import FULL_CELLS, LONE_CELLS, Alternative, Choice
from lengthwise.exporter.passes.cuda.flash import flash_attention
from lengthwise.exporter.passes.cuda.tiled import TILINGS, Tiling, tiled_attention, tiles_of

_PACKED = torch.ops.lengthwise_export.packed_attention.default

# The lengths of queries and passages are about log-normal.
_MEDIAN_LENGTH = 48
_LOG_SPREAD = 0.9


def attention_choices(graph: Graph) -> Iterator[Choice]:
    """To be applied in this order, since a layer reads the tiles that an earlier one listed."""
    tiles: dict[tuple[Node, int], Node] = {}
    return (_choice(node, tiles) for node in graph.find_nodes(op="call_function", target=_PACKED))


def _choice(node: Node, tiles: dict[tuple[Node, int], Node]) -> Choice:
    query, key, value, offsets, scale, before, after, longest, *_ = arguments(node).values()
    window = scale, before, after

    def insert(function: Callable[..., Any], *given: Any) -> Node:
        with node.graph.inserting_before(node):
            return node.graph.call_function(function, given)

    def use_flash() -> None:
        replace(node, insert(flash_attention, query, key, value, offsets, *window, longest))

    def use_tiles(tiling: Tiling) -> None:
        if (offsets, tiling.height) not in tiles:
            tiles[offsets, tiling.height] = insert(tiles_of, offsets, query, tiling.height)
        listed = tiles[offsets, tiling.height]
        operator = torch.ops.lengthwise_export.tiled_attention.default
        replace(node, insert(operator, query, key, value, listed, *window, *tiling))

    def run_flash(operands: Sequence[Tensor], offsets: Tensor, _: object) -> Any:
        query, key, value = operands
        return flash_attention(query, key, value, offsets, *window, longest)

    def run_tiles(
        tiling: Tiling, operands: Sequence[Tensor], _: Tensor, listed: dict[int, Tensor]
    ) -> Any:
        return tiled_attention(*operands, listed[tiling.height], *window, *tiling)

    alternatives = [
        Alternative(
            f"in tiles of {t.height}x{t.step}", partial(run_tiles, t), partial(use_tiles, t)
        )
        for t in TILINGS
    ]
    alternatives.append(Alternative("by flash attention", run_flash, use_flash))
    traced = [operand.meta["val"] for operand in (query, key, value)]
    subject = _describe(shape(query), shape(key), before, after)
    return Choice(subject, alternatives, partial(_workloads, traced, longest))


def _describe(query: Sequence[int], key: Sequence[int], before: int, after: int) -> str:
    text = f"attention with {query[1]} heads of {query[2]}"
    text += f" and {key[1]} of keys" if key[1] != query[1] else ""
    reach = [f"{n} {side}" for n, side in ((before, "before"), (after, "after")) if n != UNLIMITED]
    return f"{text}, seeing {' and '.join(reach)}" if reach else text


def _workloads(traced: Sequence[Tensor], longest: int) -> list[tuple[Any, ...]]:
    """A batch of short rows, one of the longest, and a lone row."""
    shares = torch.linspace(0.002, 0.998, FULL_CELLS // LONE_CELLS)
    short = _MEDIAN_LENGTH * (_LOG_SPREAD * torch.special.ndtri(shares)).exp()
    short = short[torch.randperm(len(short), generator=torch.Generator().manual_seed(0))]
    long = min(longest, FULL_CELLS)
    batches = short, torch.full((FULL_CELLS // long,), long), torch.tensor([LONE_CELLS])
    return [_workload(traced, lengths.long().clamp(1, longest)) for lengths in batches]


def _workload(traced: Sequence[Tensor], lengths: Tensor) -> tuple[Any, ...]:
    total, device = int(lengths.sum()), traced[0].device
    operands = [torch.randn(total, *x.shape[1:], dtype=x.dtype, device=device) for x in traced]
    offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)]).to(device, torch.int32)
    return operands, offsets, {t.height: tiles_of(offsets, operands[0], t.height) for t in TILINGS}
