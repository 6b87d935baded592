"""Sizes and flags that pass through a tensor, as in `int(lengths.max())` or `if mask.all()`.

The tracer cannot know a tensor's value. But if no input that callers send has reached that tensor,
it depends on the sizes alone, and a few eager runs show it to be a constant or one of those sizes.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from lengthwise.exporter.graph.axes import FACTORIES
from lengthwise.exporter.tracing import idioms

# A file, a line, and how many reads that line had made before.
Site = tuple[str, int, int]
Sizes = Mapping[str, int]

_READS = frozenset(
    ("__bool__", "__int__", "__index__", "__float__", "item", "equal", "allclose", "is_nonzero")
)
# These read an integer tensor of one element that is given in place of a size.
_TAKE_SIZES = frozenset(
    ("view", "reshape", "expand", "repeat", "narrow", "arange", "zeros", "ones", "empty")
)


class ValueNeeded(BaseException):
    """The model has read a tensor, and no runs have been recorded."""


@dataclass(frozen=True)
class Reads:
    """What the tracer is to answer."""

    constants: Mapping[Site, Any] = field(default_factory=dict)
    labels: Mapping[Site, str] = field(default_factory=dict)
    # Sizes at which a flag comes out another way than when traced. The graph may be wrong there.
    doubts: Sequence[tuple[Sizes, Site]] = ()

    @classmethod
    def of(cls, runs: Sequence[tuple[Sizes, Mapping[Site, Any]]]) -> "Reads":
        """The first run has the traced lengths."""
        constants, labels, doubts = {}, {}, []
        for site, traced in runs[0][1].items():
            seen = [(sizes, values[site]) for sizes, values in runs if site in values]
            if any(value is None for _, value in seen):
                continue
            differing = [(sizes, site) for sizes, value in seen if value != traced]
            if isinstance(traced, bool) or not differing:
                constants[site] = traced
                doubts += differing
                continue
            for label in runs[0][0]:
                if all(value == sizes[label] for sizes, value in seen):
                    labels[site] = label
        return cls(constants, labels, doubts)


class _Watching(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._counts: Counter[tuple[str, int]] = Counter()

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs)
        caller = sys._getframe(1)
        if caller.f_back and caller.f_code.co_filename == idioms.__file__:
            caller = caller.f_back

        def read(operands: Any, eagerly: Callable[[], Any]) -> Any:
            line = caller.f_code.co_filename, caller.f_lineno
            self._counts[line] += 1
            return self._read((*line, self._counts[line]), operands, eagerly)

        def as_size(x: Any) -> Any:
            if isinstance(x, slice):
                return slice(*map(as_size, (x.start, x.stop, x.step)))
            is_size = isinstance(x, Tensor) and x.dim() == 0 and not x.is_floating_point()
            return read(x, x.item) if is_size else x

        if name in _READS:
            return read(args, lambda: func(*args, **kwargs))
        if name in _TAKE_SIZES:
            skipped = name not in FACTORIES
            args = (*args[:skipped], *tree_map_only(Tensor, as_size, args[skipped:]))
        elif name == "__getitem__":
            args = (args[0], tree_map_only(slice, as_size, args[1]))
        return self._call(name, func, args, kwargs)

    def _read(self, site: Site, operands: Any, eagerly: Callable[[], Any]) -> Any:
        raise NotImplementedError

    def _call(self, name: str, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return func(*args, **kwargs)


class Recording(_Watching):
    """For an eager run. `values` has each read, or None if a sent input had reached it."""

    def __init__(self, sent: Iterable[Tensor]) -> None:
        super().__init__()
        self.values: dict[Site, Any] = {}
        self._reached = WeakIdKeyDictionary({_memory(x): True for x in sent})

    def _is_reached(self, operands: Any) -> bool:
        return any(_memory(x) in self._reached for x in _tensors(operands))

    def _read(self, site: Site, operands: Any, eagerly: Callable[[], Any]) -> Any:
        value = eagerly()
        self.values[site] = None if self._is_reached(operands) else value
        return value

    def _call(self, name: str, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        result = func(*args, **kwargs)
        operands = args[:1] if name in ("to", "type_as", "expand_as") else (args, kwargs)
        if name not in FACTORIES and self._is_reached(operands):
            for x in _tensors(args[0] if name == "__setitem__" else result):
                self._reached[_memory(x)] = True
        return result


class Replaying(_Watching):
    """For a trace. `sizes` has the tracer's symbol for each label."""

    def __init__(self, reads: Reads | None, sizes: Mapping[str, Any]) -> None:
        super().__init__()
        self._reads, self._sizes = reads, sizes

    def _read(self, site: Site, operands: Any, eagerly: Callable[[], Any]) -> Any:
        if self._reads is None:
            raise ValueNeeded
        if site in self._reads.labels:
            return self._sizes[self._reads.labels[site]]
        return self._reads.constants[site] if site in self._reads.constants else eagerly()


def _tensors(values: Any) -> list[Tensor]:
    return [x for x in tree_leaves(values) if isinstance(x, Tensor)]


def _memory(x: Tensor) -> Tensor:
    """A write through one view reaches all the others."""
    return x if x._base is None else x._base
