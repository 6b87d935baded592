"""Traced operators that a stored graph spells another way.

Some are private, and may change with any release of PyTorch. Some depend on strides or on a size of
1, which need not be at run time what they were in the trace. Some are the exporter's own.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.fx import Node

from lengthwise.exporter.graph.calls import Form, form_of, shape_of, weight_of
from lengthwise.exporter.graph.operators import UNLIMITED
from lengthwise.exporter.graph.rewriting import Builder
from lengthwise.exporter.graph.views import inverse

Named = Mapping[str, Any]
# Takes the traced node, its form and its arguments. Gives what stands for it, or a list of that
# for several results, or None to leave it as it is.
Spelling = Callable[[Builder, Node, Any, Named], Any]

SPELLINGS: dict[str, Spelling] = {}


def _spells(*names: str) -> Callable[[Spelling], Spelling]:
    def register(spelling: Spelling) -> Spelling:
        SPELLINGS.update(dict.fromkeys(names, spelling))
        return spelling

    return register


def _renamed(target: str, /, **fixed: Any) -> Spelling:
    """A name in `fixed` takes that argument's value, and any other value is given as it is."""

    def spell(build: Builder, node: Node, form: Any, named: Named) -> Any:
        more = {key: named[x] if isinstance(x, str) else x for key, x in fixed.items()}
        return build.call(target, form, **{**named, **more})

    return spell


def _first_of(target: str, /, **fixed: Any) -> Spelling:
    """For an operator whose other results are for training."""

    def spell(build: Builder, node: Node, form: Any, named: Named) -> Any:
        if any(reader.users and reader.args[1] != 0 for reader in node.users):
            raise NotImplementedError
        return [_renamed(target, **fixed)(build, node, form[0], named)]

    return spell


_BATCH_NORM: Any = {"cudnn_enabled": True}
SPELLINGS |= {
    "_unsafe_view": _renamed("aten::reshape", shape="size"),
    "_unsafe_index": _renamed("aten::index.Tensor"),
    "_unsafe_index_put": _renamed("aten::index_put"),
    "_conj": _renamed("aten::conj_physical"),
    "_neg_view": _renamed("aten::neg"),
    "_conj_physical": _renamed("aten::conj_physical"),
    "_convolution": _renamed("aten::convolution"),
    "_logcumsumexp": _renamed("aten::logcumsumexp"),
    "_softmax": _renamed("aten::softmax.int"),
    "_log_softmax": _renamed("aten::log_softmax.int"),
    "_adaptive_avg_pool2d": _renamed("aten::adaptive_avg_pool2d"),
    "_adaptive_avg_pool3d": _renamed("aten::adaptive_avg_pool3d"),
    "_local_scalar_dense": _renamed("aten::item"),
    "_cdist_forward": _renamed("aten::cdist"),
    "_pdist_forward": _renamed("aten::pdist"),
    "_native_batch_norm_legit": _first_of("aten::batch_norm", **_BATCH_NORM),
    "_native_batch_norm_legit_no_training": _first_of(
        "aten::batch_norm", training=False, **_BATCH_NORM
    ),
    "native_layer_norm": _first_of("aten::layer_norm"),
    "native_group_norm": _first_of("aten::group_norm", num_groups="group"),
    "expert_linear": _renamed("expert_linear"),
}


@_spells("alias", "clone", "contiguous", "detach", "lift_fresh_copy", "_to_copy", "to", "type_as")
def _copy(build: Builder, node: Node, form: Form, named: Named) -> Any:
    """Nothing is written in place, so a copy is its original."""
    return build.cast(named["self"], form.dtype)


@_spells("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def _dropout(build: Builder, node: Node, form: Form, named: Named) -> Any:
    if not named["train"] or named["p"] == 0:
        return named["input"]
    forms = [form, Form(form.shape, torch.bool)]
    return build.results(build.call("aten::native_dropout", forms, **named))[0]


@_spells("view")
def _view(build: Builder, node: Node, form: Form, named: Named) -> Any:
    if "dtype" not in named:
        return build.call("aten::reshape", form, self=named["self"], shape=named["size"])
    return build.call("aten::view.dtype", form, self=_dense(build, named["self"]), dtype=form.dtype)


@_spells("view_as_complex")
def _as_complex(build: Builder, node: Node, form: Form, named: Named) -> Any:
    return build.call("aten::view_as_complex", form, self=_dense(build, named["self"]))


@_spells("as_strided", "as_strided_scatter")
def _strided(build: Builder, node: Node, form: Form, named: Named) -> Any:
    """Its input gets the order in memory that it had in the trace."""
    source: Any = node.args[0]
    order = source.meta["val"].dim_order()
    dense = _dense(build, build.permute(named["self"], order))
    restored = build.permute(dense, inverse(order))
    target: Any = node.target
    return build.call(target.name(), form, **{**named, "self": restored})


def _dense(build: Builder, x: Node) -> Node:
    return build.call("aten::clone", form_of(x), self=x, memory_format=torch.contiguous_format)


@_spells("squeeze")
def _squeeze(build: Builder, node: Node, form: Form, named: Named) -> Any:
    """A length that is 1 by chance must stay."""
    x, dims = named["self"], named.get("dim")
    rank = len(shape_of(x))
    dims = range(rank) if dims is None else [dims] if isinstance(dims, int) else dims
    ones = [dim for dim in dims if rank and shape_of(x)[dim] == 1]
    return build.call("aten::squeeze.dims", form, self=x, dim=ones) if ones else x


@_spells(
    *("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"),
    *("zeros", "zeros_like", "new_zeros", "ones", "ones_like", "new_ones"),
    *("full", "full_like", "new_full", "scalar_tensor"),
)
def _filled(build: Builder, node: Node, form: Form, named: Named) -> Any:
    """One operator for all, which reads no other tensor and leaves no memory as it was."""
    value = named.get("fill_value", named.get("s", int("ones" in str(node.target))))
    like = [named["self"]] if "self" in named else []
    sizes = named["size"] if "size" in named else [build.size(size, *like) for size in form.shape]
    return build.call("aten::full", form, size=sizes, fill_value=value, dtype=form.dtype)


@_spells("_embedding_bag", "_embedding_bag_forward_only")
def _bags(build: Builder, node: Node, form: Any, named: Named) -> Any:
    """To the public operator, -1 would be the last row and not none."""
    padding = None if named["padding_idx"] == -1 else named["padding_idx"]
    return build.call("aten::embedding_bag.padding_idx", form, **{**named, "padding_idx": padding})


@_spells("sym_size", "sym_numel", "sym_stride", "sym_storage_offset")
def _size(build: Builder, node: Node, form: Any, named: Named) -> Any:
    return build.size(form, named["self"])


@_spells("_fft_c2c", "_fft_r2c", "_fft_c2r")
def _fourier(build: Builder, node: Node, form: Form, named: Named) -> Any:
    x, dims = named["self"], named["dim"]
    is_forward = named.get("forward", "onesided" in named)
    # The private operators say what to divide by: nothing, the root of the size, or the size.
    norm = ("backward", "ortho", "forward")[:: 1 if is_forward else -1][named["normalization"]]
    is_real = named.get("onesided") or "last_dim_size" in named
    sizes = [*[-1] * (len(dims) - 1), named["last_dim_size"]] if "last_dim_size" in named else None
    target = f"aten::fft_{'' if is_forward else 'i'}{'r' if is_real else ''}fftn"
    return build.call(target, form, self=x, s=sizes, dim=dims, norm=norm)


@_spells("segment_reduce")
def _segments(build: Builder, node: Node, form: Form, named: Named) -> Any:
    offsets, kind = named["offsets"], named["reduce"]
    if offsets is None or named["axis"] or named["initial"] is not None or kind in ("mean", "prod"):
        raise NotImplementedError
    offsets = build.cast(offsets, torch.int32)
    return build.call("segment_reduce", form, input=named["data"], offsets=offsets, kind=kind)


@_spells("packed_attention")
def _packed_attention(build: Builder, node: Node, form: Form, named: Named) -> Any:
    def merged(x: Node) -> Node:
        total, heads, width = shape_of(x)
        return build.reshape(x, 1, total, heads * width)

    def narrowed(table: Any) -> Any:
        weight = weight_of(table)
        return build.weight(weight.tensor, weight.name, form.dtype) if weight else table

    total, heads, width = form.shape
    mixed = build.call(
        "attention",
        form.with_shape(1, total, heads * width),
        **{name: merged(named[name]) for name in ("query", "key", "value")},
        **{side: named[side] for side in ("before", "after") if named[side] != UNLIMITED},
        **{name: narrowed(named[name]) for name in ("query_vectors", "key_vectors")},
        relative_bias=named["relative_bias"],
        heads=heads,
        key_heads=shape_of(named["key"])[1],
        offsets=named["offsets"],
        longest=named["longest"],
        scale=named["scale"],
    )
    return build.reshape(mixed, *form.shape)


@_spells("packed_recurrent")
def _packed_recurrent(build: Builder, node: Node, form: Any, named: Named) -> Any:
    others = {name: x for name, x in named.items() if name not in ("states", "reverse")}
    states = dict(zip(("hidden", "memory"), named["states"], strict=False))
    return build.call("recurrent", form, **others, **states, reverse=named["reverse"] or None)
