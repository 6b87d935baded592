"""Stand-ins for Python's own functions, and PyTorch's plain ones, where they would fix a size."""

import builtins
import inspect
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import FunctionType
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch._higher_order_ops.associative_scan import associative_scan
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn.utils import rnn

from lengthwise.exporter.blame import is_users
from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.graph.findings import blamed_on_user
from lengthwise.exporter.tracing.recurrent import sequential_scan

_sqrt = math.sqrt
_IS_EXPORTING = "is_torchdynamo_exporting"


@dataclass(frozen=True)
class _WholeRows:
    """In place of a PackedSequence. A row alone has no padding, and the export masks the rest."""

    # [time, b, ...]
    steps: Tensor
    lengths: Any


@contextmanager
def rewritten(module: nn.Module, with_builtins: bool) -> Iterator[None]:
    """Names are replaced in the files that define the module's code, for this block.

    Builtins are replaced only on request, since code may also use `int` as a type.
    """
    code = [x for part in module.modules() for x in (type(part), *vars(part).values())]
    files = {sys.modules.get(x.__module__) for x in code if isinstance(x, type | FunctionType)}
    ours = [
        file for file in files if file and is_users(getattr(file, "__file__", None) or "<frozen")
    ]
    with ExitStack() as stack:
        stack.enter_context(mock.patch("math.sqrt", _square_root))
        for file in (*ours, rnn, sys.modules[associative_scan.__module__]):
            for name, value in vars(file).copy().items():
                if stand_in := next((new for old, new in _STAND_INS if value is old), None):
                    stack.enter_context(mock.patch.object(file, name, stand_in))
            if _IS_EXPORTING in vars(file) and "associative_scan" in inspect.getsource(file):
                # Mamba and its kin would otherwise loop over the length in Python.
                stack.enter_context(mock.patch.object(file, _IS_EXPORTING, return_value=False))
        for file in ours if with_builtins else ():
            for name, stand_in in {"range": _range, "int": _Int, "len": _len}.items():
                if name not in vars(file):
                    stack.enter_context(mock.patch.object(file, name, stand_in, create=True))
        for layer in (nn.LSTM, nn.GRU, nn.RNN):
            stack.enter_context(mock.patch.object(layer, "forward", _on_whole_rows(layer.forward)))
        if torch.backends.mha.get_fastpath_enabled():
            forward = _as_on_the_fast_path(nn.TransformerEncoder.forward)
            stack.enter_context(mock.patch.object(nn.TransformerEncoder, "forward", forward))
        # The fused kernels of nn.MultiheadAttention would hide the attention from the passes.
        stack.callback(
            torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled()
        )
        torch.backends.mha.set_fastpath_enabled(False)
        yield


def _square_root(value: Any) -> Any:
    is_symbolic = isinstance(value, torch.SymInt | torch.SymFloat)
    return torch.sym_sqrt(value) if is_symbolic else _sqrt(value)


def _range(*bounds: Any) -> Any:
    """A loop over chunks that are as large as the whole runs once."""
    if len(bounds) == 3 and isinstance(bounds[2], torch.SymInt):
        start, stop, step = bounds
        if statically_known_true(start + step == stop):
            return [start]
    size: Any = next((bound for bound in bounds if isinstance(bound, torch.SymInt)), None)
    with blamed_on_user([] if size is None else size.node.shape_env.guards):
        return range(*bounds)


def _len(value: Any) -> Any:
    return value.shape[0] if isinstance(value, Tensor) else len(value)


class _LikeInt(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, builtins.int)


class _Int(int, metaclass=_LikeInt):
    """`int`, except that a size stays a symbol."""

    def __new__(cls, *given: Any, **named: Any) -> Any:
        value = given[0].item() if len(given) == 1 and isinstance(given[0], Tensor) else None
        given = given if value is None else (value,)
        is_symbolic = len(given) == 1 and isinstance(given[0], torch.SymInt | torch.SymFloat)
        return torch.sym_int(given[0]) if is_symbolic else int(*given, **named)


def _pack(
    input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> _WholeRows:
    steps = input.transpose(0, 1) if batch_first else input
    try:
        is_whole = isinstance(lengths, Tensor) and bool((lengths == steps.shape[0]).all())
    except RuntimeError:
        is_whole = False
    if not is_whole:
        raise ExportError(
            "pack_padded_sequence gets lengths that are not the rows' own. Give it a tensor that "
            'comes from an input declared as {"derive": "lengths"} or as a mask, or give the '
            "recurrent layer the padded tensor: the export masks it, which has the same effect."
        )
    return _WholeRows(steps, lengths)


def _unpack(
    sequence: _WholeRows,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Any]:
    steps = sequence.steps
    if total_length is not None and not statically_known_true(total_length == steps.shape[0]):
        amounts = [0] * (2 * steps.dim() - 1) + [total_length - steps.shape[0]]
        steps = nn.functional.pad(steps, amounts, value=padding_value)
    return steps.transpose(0, 1) if batch_first else steps, sequence.lengths


def _on_whole_rows(forward: Callable[..., Any]) -> Callable[..., Any]:
    def run(self: nn.RNNBase, input: Any, hx: Any = None) -> Any:
        if not isinstance(input, _WholeRows):
            return forward(self, input, hx)
        swapped = (0, int(self.batch_first))
        steps, state = forward(self, input.steps.transpose(*swapped), hx)
        return _WholeRows(steps.transpose(*swapped), input.lengths), state

    return run


def _as_on_the_fast_path(forward: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """In evaluation, nn.TransformerEncoder zeroes a row's padding if all of that is at its end."""

    def run(
        self: nn.TransformerEncoder,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        given = src, mask, src_key_padding_mask, is_causal
        is_fast = getattr(self, "use_nested_tensor", False) and src.dim() == 3 and mask is None
        if not is_fast or src_key_padding_mask is None:
            return forward(self, *given)
        norm, self.norm = self.norm, None
        try:
            output = forward(self, *given)
        finally:
            self.norm = norm
        is_padding = src_key_padding_mask.bool()
        count = (~is_padding).sum(1, keepdim=True)
        is_past = torch.arange(src.shape[1], device=src.device) >= count
        is_at_end = (is_past != is_padding).sum(1, keepdim=True) == 0
        output = output.masked_fill((is_padding & is_at_end)[..., None], 0.0)
        return output if norm is None else norm(output)

    return run


_STAND_INS: tuple[tuple[object, object], ...] = (
    (rnn.pack_padded_sequence, _pack),
    (rnn.pad_packed_sequence, _unpack),
    (_sqrt, _square_root),
    (associative_scan, sequential_scan),
)
