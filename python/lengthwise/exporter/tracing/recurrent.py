"""nn.LSTM, nn.GRU and nn.RNN as a loop in the graph. PyTorch's tracer would unroll them.

A forward scan never reads padding before a real cell. What remains is flipping a sequence and
taking its last step, for which masking and packing have rules.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._higher_order_ops.scan import scan
from torch.nn import functional

from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.graph.recurrence import CELLS, Cell


def _scan(
    cell: Cell, steps: Tensor, states: list[Tensor], weights: Sequence[Tensor]
) -> list[Tensor]:
    """[time, b, features] -> each state after every step, as [time, b, size]."""
    biases = weights[2:4] if len(weights) >= 4 else (None, None)
    # Cloned, because cuDNN keeps all weights in one buffer, and a scan's inputs must not alias.
    recurrent = weights[1].clone()
    bias = None if biases[1] is None else biases[1].clone()
    projection = weights[-1].clone() if len(weights) % 2 else None

    def step(states: list[Tensor], given: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        hidden, *others = cell(given, functional.linear(states[0], recurrent, bias), states)
        states = [hidden if projection is None else functional.linear(hidden, projection), *others]
        return states, [state.clone() for state in states]

    gates = functional.linear(steps, weights[0], biases[0])
    history: list[Tensor] = scan(step, [state.clone() for state in states], gates)[1]
    return history


def _layers(cell: Cell, steps: Tensor, initial: Any, *arguments: Any) -> tuple[Tensor, ...]:
    """Takes and returns what torch.lstm and torch.gru do."""
    weights, _, layers, _, _, is_bidirectional, is_batch_first = arguments
    initial = [initial] if isinstance(initial, Tensor) else initial
    directions = 1 + is_bidirectional
    size = len(weights) // (layers * directions)
    steps = steps.transpose(0, 1) if is_batch_first else steps
    finals = []
    for layer in range(layers):
        outputs = []
        for direction in range(directions):
            index = layer * directions + direction
            history = _scan(
                cell,
                steps.flip(0) if direction else steps,
                [states[index] for states in initial],
                weights[index * size : (index + 1) * size],
            )
            outputs.append(history[0].flip(0) if direction else history[0])
            finals.append([states[-1] for states in history])
        steps = torch.cat(outputs, -1)
    last = map(torch.stack, zip(*finals, strict=True))
    return (steps.transpose(0, 1) if is_batch_first else steps), *last


def sequential_scan(
    combine_fn: Callable[[Any, Any], Any], xs: Sequence[Tensor], dim: int, **_: object
) -> tuple[Tensor, ...]:
    """In place of `associative_scan` over several tensors, whose tree would fix the length."""
    steps = [x.movedim(dim, 0).contiguous() for x in xs]
    sizes = [size for size in steps[0].shape if isinstance(size, torch.SymInt)]

    def step(states: list[Tensor], given: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        has_begun, *before = states
        pairs = zip(combine_fn(tuple(before), tuple(given)), given, strict=True)
        after = [_reading(sizes, torch.where(has_begun, *pair)) for pair in pairs]
        return [torch.ones_like(has_begun), *after], [state.clone() for state in after]

    initial = [steps[0].new_zeros((), dtype=torch.bool), *(torch.zeros_like(x[0]) for x in steps)]
    return tuple(x.movedim(0, dim) for x in scan(step, initial, steps)[1])


def _reading(sizes: Sequence[Any], x: Tensor) -> Tensor:
    """AOTInductor can size a scan's result only in terms of the symbols that its body reads."""
    for size in sizes:
        x = x + torch.full((), size, dtype=torch.int64, device=x.device) * 0
    return x


def _refuse_packing(*_: object) -> NoReturn:
    raise ExportError(
        "this PackedSequence cannot be traced. Give the recurrent layer the padded tensor: "
        "the export masks it, which has the same effect."
    )


_LAYERS: dict[Callable[..., Any], str] = {
    torch.lstm: "lstm",
    torch.gru: "gru",
    torch.rnn_tanh: "tanh",
    torch.rnn_relu: "relu",
}


def recurrent_stand_ins(sizes: Sequence[Any]) -> dict[Callable[..., Any], Callable[..., Any]]:
    """`sizes` are the symbolic sizes of the model's inputs."""

    def reading_sizes(cell: Cell) -> Cell:
        return lambda given, recalled, states: cell(_reading(sizes, given), recalled, states)

    layers = {
        kind: functools.partial(_layers, reading_sizes(CELLS[cell]))
        for kind, cell in _LAYERS.items()
    }
    return {**layers, torch._pack_padded_sequence: _refuse_packing}
