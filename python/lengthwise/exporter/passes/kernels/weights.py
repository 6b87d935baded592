"""Lays a layer's weights out for the kernels. One layout serves every instruction set."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

_WORD_BYTES = 4
# The outputs in a line, and the lines in an AMX register.
_LINE_WIDTH = 16
# Four panels of this many lines, and the next four, leave room in a second-level cache.
_MOST_LINES = 512
_INT8_MAX = 127


@dataclass(frozen=True, eq=False)
class Matrix:
    """In float32 for the CPU. A convolution's inputs are in the order [height, width, channel]."""

    name: str
    weight: Tensor  # [groups, outputs, inputs]
    bias: Tensor  # [groups, outputs]


class Smoothing(NamedTuple):
    """Each input is quantized as (x - centre) / spread. Both are [groups, inputs]."""

    centre: Tensor
    spread: Tensor


class Layout(NamedTuple):
    """The arrays of `Weights` in cpp/kernels.h, each with a first axis of groups."""

    words: Tensor  # [groups, blocks, panels, lines, 16, weights in a word]
    per_output: Tensor  # The bias, and for int8 the scale and the sum.
    per_input: Tensor | None = None  # For int8, the scale and the shift.


def floating(matrix: Matrix, dtype: torch.dtype) -> Layout:
    """`dtype` is float32 or bfloat16."""
    return Layout(_words(matrix.weight.to(dtype)), _rows([matrix.bias], _LINE_WIDTH))


def quantized(matrix: Matrix, smoothing: Smoothing) -> Layout:
    """Each output has a scale of its own. The weights and the bias undo the smoothing."""
    centre, spread = smoothing
    weight = matrix.weight * spread[:, None]
    scale = (weight.abs().amax(2) / _INT8_MAX).clamp(min=torch.finfo(torch.float32).tiny)
    integers = (weight / scale[:, :, None]).round()
    bias = matrix.bias + (matrix.weight.double() @ centre.double()[:, :, None])[:, :, 0]
    words = _words(integers.to(torch.int8))
    depth = words.shape[1] * words.shape[3] * words.shape[5]
    return Layout(
        words,
        _rows([bias.float(), scale, integers.sum(2)], _LINE_WIDTH),
        _rows([1 / spread, -centre / spread], depth),
    )


def look_up(words: Tensor, ids: Tensor, inputs: int) -> Tensor:
    """The weights of the outputs `ids`, from a floating layout of one group, as an embedding."""
    by_output = words[0].permute(1, 3, 0, 2, 4)
    rows = by_output[ids // _LINE_WIDTH, ids % _LINE_WIDTH]
    return rows.flatten(-3)[..., :inputs].float().contiguous()


def _words(weight: Tensor) -> Tensor:
    groups, outputs, inputs = weight.shape
    per_word = _WORD_BYTES // weight.itemsize
    panels = -(-outputs // _LINE_WIDTH)
    blocks = -(-inputs // (per_word * _MOST_LINES))
    lines = -(-inputs // (per_word * blocks * _LINE_WIDTH)) * _LINE_WIDTH
    padding = (0, blocks * lines * per_word - inputs, 0, panels * _LINE_WIDTH - outputs)
    cut = functional.pad(weight, padding).reshape(groups, panels, -1, blocks, lines, per_word)
    return cut.permute(0, 3, 1, 4, 2, 5).contiguous()


def _rows(vectors: list[Tensor], multiple: int) -> Tensor:
    rows = torch.stack(vectors, dim=1)
    return functional.pad(rows, (0, -rows.shape[2] % multiple))
