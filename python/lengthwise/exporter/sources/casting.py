"""Casts a module to another precision, and leaves in float32 whatever must stay there.

`Module.to` rounds everything. A rotary frequency that is off by a thousandth turns position 4,000
by up to four radians, and T5's feed-forward layers overflow in float16.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

NARROW = (torch.float16, torch.bfloat16)

# These read only the type or the shape of one operand.
_COPY_A_FORM = re.compile(r"to|\w+_as")
_IN_PLACE = re.compile(r"\w*[^_]_|__setitem__|__i(add|sub|mul|truediv)__")
# An operand of these may be beyond float16's range, as a variance often is, and the result not.
_SCALE_OR_SHIFT = re.compile(r"add|sub|mul|div|batch_norm|instance_norm")


def cast_weights(module: nn.Module, dtype: torch.dtype) -> None:
    """In place. Buffers are never rounded, nor are the weights that transformers keeps."""
    kept = _kept_by_library(module, dtype)
    for weight in module.parameters():
        if weight.is_floating_point():
            weight.data = weight.data.to(torch.float32 if id(weight) in kept else dtype)
    for buffer in module.buffers():
        if buffer.is_floating_point():
            buffer.data = buffer.data.to(dtype if buffer.dtype in NARROW else torch.float32)


def _kept_by_library(module: nn.Module, dtype: torch.dtype) -> set[int]:
    """The ids of the weights that `from_pretrained` would leave in float32."""
    lists = ["_keep_in_fp32_modules_strict"]
    lists += ["_keep_in_fp32_modules"] if dtype == torch.float16 else []
    return {
        id(weight)
        for part in module.modules()
        for pattern in (each for name in lists for each in getattr(part, name, None) or ())
        for name, weight in part.named_parameters()
        if re.search(pattern.replace("*", ".*"), name)
    }


class RoundingAtUse(TorchFunctionMode):
    """Lets code that was written for one type run with 16-bit weights and float32 buffers.

    A table is a buffer, or a float32 tensor that was computed from one. It stays in float32 until
    it meets a 16-bit tensor, whose own rounding is as coarse, and there the result has 16 bits:

        angles = positions[:, None] * self.frequencies    # float32
        query * angles.cos()                              # float16, as `query` is
    """

    def __init__(self, buffers: Iterable[Tensor], dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype
        self._tables = WeakIdKeyDictionary()
        self._remember(buffers)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs)
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        if not any(x in self._tables for x in tensors):
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if _COPY_A_FORM.fullmatch(name) or all(x.dtype != self._dtype for x in tensors):
            result = func(*args, **kwargs)
        elif _IN_PLACE.fullmatch(name):
            result = self._call_in(args[0].dtype, func, args, kwargs)
        elif _SCALE_OR_SHIFT.fullmatch(name):
            result = self._call_in(torch.float32, func, args, kwargs).to(self._dtype)
        else:
            result = self._call_in(self._dtype, func, args, kwargs)
        self._remember(tree_leaves(result))
        return result

    def _call_in(
        self,
        dtype: torch.dtype,
        func: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        def cast(x: Tensor) -> Tensor:
            return x.to(dtype) if x.is_floating_point() and x.dtype != dtype else x

        args, kwargs = tree_map_only(Tensor, cast, (args, kwargs))
        return func(*args, **kwargs)

    def _remember(self, values: Iterable[object]) -> None:
        for value in values:
            if isinstance(value, Tensor) and value.dtype == torch.float32:
                self._tables[value] = True
