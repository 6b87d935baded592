"""Keeps size expressions small, where each layer would otherwise repeat the last one's twice.

TensorFlow's "same" padding does that, as does padding to a window. sympy cannot see that the result
is a constant or one division, but trying every legal length can.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from lengthwise.exporter.annotation import Length
from lengthwise.exporter.graph.findings import NoRuleError
from lengthwise.exporter.graph.sizes import evaluate, expression

_MOST_TRIED = 2**16
# The passes compare sizes far past any `max`, so the simpler form must hold there too.
_FAR = 2**20


class SimpleSizes:
    def __init__(self, sizes: Mapping[str, Any], lengths: Mapping[str, Length]) -> None:
        """`sizes` has the tracer's symbol for each label."""
        self._lengths = {
            expression(sizes[label]): (sizes[label], limits)
            for label, limits in lengths.items()
            if label in sizes and limits.max - limits.shortest < _MOST_TRIED
        }

    def of(self, size: Any) -> Any:
        """A constant, `(length + a) // m`, or else `size` itself."""
        expr = expression(size) if isinstance(size, torch.SymInt) else None
        if expr is None or len(expr.free_symbols) != 1 or expr.is_Symbol:
            return size
        [symbol] = expr.free_symbols
        if symbol not in self._lengths:
            return size
        length, limits = self._lengths[symbol]
        step = limits.multiple_of or 1
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            legal = torch.arange(limits.shortest, limits.max + 1, step)
            tried = torch.cat([legal, torch.arange(_FAR, _FAR + 1024) * step])
            try:
                values = evaluate(expr, {symbol: tried})
            except NoRuleError:
                return size
            if bool((values == values[0]).all()):
                return int(values[0])
            divisor = round(int(tried[-1]) / max(int(values[-1]), 1))
            offsets = values * divisor - tried
            low, high = int(offsets.max()), int(offsets.min()) + divisor - 1
        is_shorter = expr.count(symbol) > 1 and divisor > 0 and low <= high
        return (length + low) // divisor if is_shorter else size

    def restated(self, x: Any) -> Any:
        """The same tensor, with its sizes in their simpler forms."""
        if not isinstance(x, Tensor):
            return x
        shape = [self.of(size) for size in x.shape]
        pairs = zip(shape, x.shape, strict=True)
        is_same = all(expression(new) == expression(old) for new, old in pairs)
        return x if is_same else x.expand(shape)
