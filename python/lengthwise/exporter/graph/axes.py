"""Along which axes each operation reads other cells than the one that it writes.

Masking and packing both rest on this table. It fails closed: an operation that it does not know
reads across every axis.
"""

import re
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves

# An operand, and its axes from 0.
Crossing = tuple[fx.Node, list[int]]
_Arguments = Mapping[str, Any]
_Entry = Callable[[_Arguments], Iterable[tuple[Any, Iterable[int] | None]]]

# These take only the shape, dtype and device of any tensor that they are given.
FACTORIES = frozenset(
    {"arange", "empty", "full", "ones", "scalar_tensor", "zeros", "sym_size"}
    | {f"new_{name}" for name in ("empty", "full", "ones", "zeros")}
    | {f"{name}_like" for name in ("empty", "full", "ones", "zeros")}
)
# Pointwise, although PyTorch does not tag them so.
POINTWISE = frozenset(
    {"_to_copy", "alias", "copy", "detach", "fill", "floor_divide", "lift_fresh_copy", "rsub"}
    | {"where", "gelu", "silu", "elu", "hardtanh", "leaky_relu", "complex", "polar"}
)
_REARRANGING = (
    *("view", "_unsafe_view", "reshape", "permute", "transpose", "squeeze", "unsqueeze"),
    *("expand", "stack", "view_as_real", "view_as_complex", "one_hot"),
)
_ALONG_DIM = (
    *("sum", "nansum", "mean", "nanmean", "prod", "count_nonzero", "any", "all", "logsumexp"),
    *("amax", "amin", "aminmax", "max", "min", "argmax", "argmin", "topk", "sort", "argsort"),
    *("var", "std", "var_mean", "std_mean", "linalg_vector_norm", "linalg_norm", "norm"),
    *("softmax", "log_softmax", "_softmax", "_log_softmax", "_safe_softmax", "median"),
    *("cumsum", "cumprod", "cummax", "cummin", "logcumsumexp", "cosine_similarity"),
    *("select", "split", "split_with_sizes", "unbind", "cat", "flip", "roll"),
    *("scatter", "scatter_add", "scatter_reduce", "_fft_r2c", "_fft_c2c", "_fft_c2r", "glu"),
)
# The names of the left and the right factor.
FACTORS = {
    "matmul": ("self", "other"),
    "mm": ("self", "mat2"),
    "bmm": ("self", "mat2"),
    "addmm": ("mat1", "mat2"),
    "baddbmm": ("batch1", "batch2"),
}


def name_of(node: fx.Node) -> str:
    """The operator's, whatever its overload."""
    return getattr(node.target, "__name__", str(node.target)).partition(".")[0]


def arguments(node: fx.Node) -> dict[str, Any]:
    """An ATen operation's, by their names in its schema, with the defaults."""
    schema: Any = getattr(node.target, "_schema", None)
    named = {argument.name: argument.default_value for argument in schema.arguments}
    return {**named, **dict(zip(named, node.args, strict=False)), **node.kwargs}


def is_pointwise(operator: torch._ops.OpOverload) -> bool:
    return torch.Tag.pointwise in operator.tags or operator.overloadpacket.__name__ in POINTWISE


def is_known(operator: torch._ops.OpOverload) -> bool:
    return is_pointwise(operator) or operator.overloadpacket.__name__ in _TABLE


def crossings(node: fx.Node) -> list[Crossing]:
    """For a call of an ATen operator or of a subgraph."""
    entries: Iterable[tuple[Any, Iterable[int] | None]]
    if not isinstance(node.target, torch._ops.OpOverload):
        entries = [(node.args, None)]
    elif is_pointwise(node.target):
        entries = []
    else:
        entries = _TABLE.get(name_of(node), _everything)(arguments(node))
    return [
        (source, list(range(rank)) if axes is None else [axis % rank for axis in axes])
        for sources, axes in entries
        for source in tree_leaves(sources)
        if (rank := _rank(source))
    ]


def _rank(source: Any) -> int:
    traced = source.meta.get("val") if isinstance(source, fx.Node) else None
    return traced.dim() if isinstance(traced, Tensor) else 0


def _first(named: _Arguments) -> Any:
    return next(iter(named.values()))


def _everything(named: _Arguments) -> Any:
    return [(list(named.values()), None)]


def _along_dim(named: _Arguments) -> Any:
    dims = named.get("dim", named.get("dims"))
    return [(list(named.values()), [dims] if isinstance(dims, int) else dims or None)]


def _trailing(count: int) -> _Entry:
    return lambda named: [(_first(named), range(-count, 0))]


def _slice(named: _Arguments) -> Any:
    is_whole = named["start"] in (None, 0) and named["end"] in (None, sys.maxsize)
    return [] if is_whole and named["step"] == 1 else _along_dim(named)


def _index(named: _Arguments) -> Any:
    indices = named["indices"]
    if any(index is not None and index.meta["val"].dtype == torch.bool for index in indices):
        # `x[mask] = 0` only selects.
        is_selection = len(indices) == 1 and "values" in named and not _rank(named["values"])
        return [] if is_selection else _everything(named)
    if "values" in named:
        return _everything(named)
    return [(named["self"], [axis for axis, index in enumerate(indices) if index is not None])]


def _product(left: str, right: str) -> _Entry:
    return lambda named: [(named[left], [-1]), (named[right], [-min(2, _rank(named[right]))])]


def _einsum(named: _Arguments) -> Any:
    inputs, arrow, output = named["equation"].replace(" ", "").partition("->")
    if not arrow:
        output = "..." + "".join(letter for letter in inputs if inputs.count(letter) == 1)
    for tensor, term in zip(named["tensors"], inputs.split(","), strict=True):
        letters = term.replace("...", "." * (_rank(tensor) - len(term) + 3))
        yield tensor, [axis for axis, letter in enumerate(letters) if letter not in output]


def _attention(named: _Arguments) -> Any:
    return [(named["query"], [-1]), (named["key"], [-2, -1]), (named["value"], [-2])]


def _convolution(named: _Arguments) -> Any:
    others = [named["weight"], named["bias"]]
    return [(named["input"], range(1 - _rank(named["weight"]), 0)), (others, None)]


def _batch_norm(named: _Arguments) -> Any:
    return _everything(named) if named.get("training") else [(named["input"], [1])]


def _per_item_norm(named: _Arguments) -> Any:
    return [(named["input"], range(1, _rank(named["input"])))]


def _trailing_norm(named: _Arguments) -> Any:
    return [(named["input"], range(-len(named["normalized_shape"]), 0))]


def _pad(named: _Arguments) -> Any:
    return [(named["self"], [-1 - at // 2 for at, size in enumerate(named["pad"]) if size != 0])]


def _repeat(named: _Arguments) -> Any:
    counts = named["repeats"][::-1][: _rank(named["self"])]
    return [(named["self"], [-1 - at for at, count in enumerate(counts) if count != 1])]


def _windows(*patterns: str) -> dict[str, _Entry]:
    return {pattern.format(rank): _trailing(rank) for pattern in patterns for rank in (1, 2, 3)}


_TABLE: dict[str, _Entry] = {
    **{name: lambda _: [] for name in (*FACTORIES, *_REARRANGING)},
    **dict.fromkeys(_ALONG_DIM, _along_dim),
    **dict.fromkeys(("slice", "slice_scatter"), _slice),
    **dict.fromkeys(("index", "index_put"), _index),
    **dict.fromkeys(
        ("gather", "index_select", "select_scatter"), lambda n: [(n["self"], [n["dim"]])]
    ),
    "index_add": lambda n: [([n["self"], n["source"]], [n["dim"]]), (n["index"], None)],
    "embedding": lambda named: [(named["weight"], None)],
    "isin": lambda named: [(named.get("test_elements"), None)],
    **{name: _product(*factors) for name, factors in FACTORS.items()},
    "linear": lambda named: [([named["input"], named["weight"]], [-1])],
    "expert_linear": lambda n: [(n["input"], [-1]), ([n["weight"], n["bias"]], None)],
    "einsum": _einsum,
    "scaled_dot_product_attention": _attention,
    **dict.fromkeys(("convolution", *_windows("conv{}d", "conv_transpose{}d")), _convolution),
    **_windows("max_pool{}d", "max_pool{}d_with_indices", "avg_pool{}d", "adaptive_max_pool{}d"),
    **_windows("adaptive_avg_pool{}d", "_adaptive_avg_pool{}d", "upsample_nearest{}d"),
    **{
        name: _trailing(int(re.sub(r"\D", "", name)))
        for name in ("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d")
    },
    **dict.fromkeys(("upsample_bicubic2d", "_upsample_bicubic2d_aa"), _trailing(2)),
    **dict.fromkeys(("batch_norm", "_native_batch_norm_legit_no_training"), _batch_norm),
    **dict.fromkeys(("group_norm", "instance_norm"), _per_item_norm),
    **dict.fromkeys(("layer_norm", "rms_norm"), _trailing_norm),
    **dict.fromkeys(("pad", "constant_pad_nd"), _pad),
    **dict.fromkeys(("tril", "triu"), _trailing(2)),
    "stft": _trailing(1),
    "unfold": lambda named: [(named["self"], [named["dimension"]])],
    "diagonal": lambda named: [(named["self"], [named["dim1"], named["dim2"]])],
    "repeat": _repeat,
}
