"""Stand-ins, while tracing, for functions that would fix a length or hide it from masking."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from lengthwise.exporter.graph.findings import blamed_on_user
from lengthwise.exporter.tracing.recurrent import recurrent_stand_ins
from lengthwise.exporter.tracing.simple_sizes import SimpleSizes


def _max_pool1d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    """The CPU's own kernel for one axis takes plain integers."""

    def pair(first: int, size: Any) -> tuple[int, int]:
        return first, size[0] if isinstance(size, Sequence) else size

    window = pair(1, kernel_size), pair(1, stride or kernel_size), pair(0, padding)
    pooled = torch.max_pool2d(input.unsqueeze(-2), *window, pair(1, dilation), ceil_mode)
    return pooled.squeeze(-2)


def _linspace(start: Any, end: Any, steps: Any, **options: Any) -> Tensor:
    if not isinstance(steps, torch.SymInt):
        return torch.linspace(start, end, steps, **options)
    shares = torch.arange(steps, device=options.get("device")) / torch.sym_max(steps - 1, 1)
    points: Tensor = shares * (end - start) + start
    return points.to(options.get("dtype") or points.dtype)


def _pooling(
    windowed: Callable[..., Tensor], rank: int, reduce: Callable[..., Tensor]
) -> Callable[..., Tensor]:
    """A window as large as its input, as in `max_pool1d(x, x.shape[2])`, becomes a reduction."""

    def pool(input: Tensor, kernel_size: Any, stride: Any = None, *rest: Any, **named: Any) -> Any:
        window = kernel_size if isinstance(kernel_size, Sequence) else [kernel_size] * rank
        pairs = zip(window, input.shape[-rank:], strict=False)
        is_whole = all(statically_known_true(size == whole) for size, whole in pairs)
        is_plain = not rest and not named.get("padding") and not named.get("divisor_override")
        if is_whole and is_plain and any(isinstance(size, torch.SymInt) for size in window):
            return reduce(input, tuple(range(-rank, 0)), keepdim=True)
        return windowed(input, kernel_size, stride or kernel_size, *rest, **named)

    return pool


def _embedding_bag(input: Tensor, weight: Tensor, **options: Any) -> Tensor:
    """With a bag per row, the kernel would join all rows into one list, padding included."""
    if input.dim() != 2 or options["max_norm"] is not None:
        return functional.embedding_bag(input, weight, **options)
    vectors, pad = functional.embedding(input, weight), options["padding_idx"]
    counted = (input != (-1 if pad is None else pad % len(weight))).unsqueeze(2)
    if options["mode"] == "max":
        return torch.where(counted.any(1), torch.where(counted, vectors, -math.inf).amax(1), 0)
    if options["per_sample_weights"] is not None:
        vectors = vectors * options["per_sample_weights"].unsqueeze(2)
    total = torch.where(counted, vectors, 0).sum(1)
    return total if options["mode"] == "sum" else total / counted.sum(1).clamp(min=1)


def _fold(input: Tensor, output_size: Any, kernel_size: Any, **options: Any) -> Tensor:
    """Patches that tile an image need only be put in order."""

    def pair(size: Any) -> tuple[Any, ...]:
        return tuple(size) if isinstance(size, Sequence) else (size, size)

    (high, wide), (height, width) = pair(kernel_size), pair(output_size)
    tiling = {"stride": (high, wide), "padding": (0, 0), "dilation": (1, 1)}
    is_tiled = input.dim() == 3 and all(pair(options[key]) == tiling[key] for key in tiling)
    if not is_tiled or height % high or width % wide:
        return functional.fold(input, output_size, kernel_size, **options)
    grid = height // high, width // wide
    tiles: Tensor = input.unflatten(2, grid).unflatten(1, (-1, high, wide))
    return tiles.permute(0, 1, 4, 2, 5, 3).flatten(4).flatten(2, 3)


_STAND_INS: Mapping[Callable[..., Any], Callable[..., Any]] = {
    functional.max_pool1d: _pooling(_max_pool1d, 1, torch.amax),
    torch.max_pool1d: _pooling(_max_pool1d, 1, torch.amax),
    functional.max_pool2d: _pooling(functional.max_pool2d, 2, torch.amax),
    functional.max_pool3d: _pooling(functional.max_pool3d, 3, torch.amax),
    functional.avg_pool1d: _pooling(functional.avg_pool1d, 1, torch.mean),
    functional.avg_pool2d: _pooling(functional.avg_pool2d, 2, torch.mean),
    functional.avg_pool3d: _pooling(functional.avg_pool3d, 3, torch.mean),
    functional.embedding_bag: _embedding_bag,
    functional.fold: _fold,
    torch.linspace: _linspace,
}


_STRIDED = re.compile(r"(conv|max_pool|avg_pool)\dd")


def substituted(environment: Any, sizes: Sequence[Any], simple: SimpleSizes) -> TorchFunctionMode:
    """`environment` is the tracer's ShapeEnv, and `sizes` are its symbols for the inputs' axes."""

    def pad(input: Tensor, pad: Sequence[Any], *rest: Any, **named: Any) -> Tensor:
        return functional.pad(input, list(map(simple.of, pad)), *rest, **named)

    stand_ins = {**_STAND_INS, **recurrent_stand_ins(sizes), functional.pad: pad}
    return _Substituting(stand_ins, environment.guards, simple)


class _Substituting(TorchFunctionMode):
    def __init__(
        self, stand_ins: Mapping[Any, Callable[..., Any]], guards: list[Any], simple: SimpleSizes
    ) -> None:
        super().__init__()
        self._simple = simple
        self._stand_ins = stand_ins
        self._guards = guards

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **(kwargs or {}))
        with blamed_on_user(self._guards):
            result = self._stand_ins.get(func, func)(*args, **(kwargs or {}))
            is_strided = _STRIDED.fullmatch(getattr(func, "__name__", ""))
            return self._simple.restated(result) if is_strided else result
