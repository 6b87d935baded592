"""The cells of nn.LSTM, nn.GRU and nn.RNN, and the operator that runs one over packed rows."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

# (the input's part of the gates, the hidden state's part, the states) -> the next states.
Cell = Callable[[Tensor, Tensor, Sequence[Tensor]], list[Tensor]]


def _lstm_cell(given: Tensor, recalled: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
    enter, forget, update, emit = (given + recalled).chunk(4, -1)
    memory = forget.sigmoid() * states[1] + enter.sigmoid() * update.tanh()
    return [emit.sigmoid() * memory.tanh(), memory]


def _gru_cell(given: Tensor, recalled: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
    (reset, keep, new), (old_reset, old_keep, old) = given.chunk(3, -1), recalled.chunk(3, -1)
    candidate = (new + (reset + old_reset).sigmoid() * old).tanh()
    return [candidate + (keep + old_keep).sigmoid() * (states[0] - candidate)]


# By their names in a stored graph.
CELLS: dict[str, Cell] = {
    "lstm": _lstm_cell,
    "gru": _gru_cell,
    "tanh": lambda given, recalled, _: [(given + recalled).tanh()],
    "relu": lambda given, recalled, _: [(given + recalled).relu()],
}


@torch.library.custom_op("lengthwise_export::packed_recurrent", mutates_args=())
def packed_recurrent(
    gates: Tensor,
    states: Sequence[Tensor],
    weight: Tensor,
    bias: Tensor | None,
    offsets: Tensor,
    cell: str,
    reverse: bool,
    longest: int,
) -> list[Tensor]:
    """Each state after each cell, as [total, width], given int32 [rows + 1].

    `gates` [total, gates * width] is the input's part, and each row starts from its own of `states`
    [rows, width]. No row is over `longest`. Cells past the last offset come back as zeros.
    """
    histories = [history.zero_() for history in _blank_histories(gates, states)]
    starts, ends = offsets[:-1].long(), offsets[1:].long()
    for step in range(max((ends - starts).tolist(), default=0)):
        is_live = starts + step < ends
        starts, ends, *states = (x[is_live] for x in (starts, ends, *states))
        places = ends - 1 - step if reverse else starts + step
        states = CELLS[cell](gates[places], functional.linear(states[0], weight, bias), states)
        for history, state in zip(histories, states, strict=True):
            history[places] = state
    return histories


def _blank_histories(gates: Tensor, states: Sequence[Tensor], *_: Any) -> list[Tensor]:
    return [gates.new_empty((gates.shape[0], state.shape[1])) for state in states]


packed_recurrent.register_fake(_blank_histories)
