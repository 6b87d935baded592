"""Attention that is written as two products around a softmax, as one call of ATen's.

Whatever is added to the scores, or hides some of them, becomes its mask.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

import torch
from torch.fx import Graph, Node

from lengthwise.exporter.graph.calls import (
    Form,
    arguments,
    calls_of,
    first_argument,
    form_of,
    is_fusable,
    is_tensor,
    op_of,
    shape_of,
)
from lengthwise.exporter.graph.rewriting import Builder, NoSizeError, replace
from lengthwise.exporter.graph.sizes import Expr
from lengthwise.exporter.graph.views import is_permutation, is_view
from lengthwise.exporter.passes.fusing.pointwise import fuse_masks
from lengthwise.exporter.passes.simplifying.identities import scale_of

_FACTORS = {
    "aten::matmul": ("self", "other"),
    "aten::bmm": ("self", "mat2"),
    "aten::baddbmm": ("batch1", "batch2"),
}
# To add this or less to a score is to replace it, since the sum has no digit left of the score.
_SWALLOWING = -1e20


def join_written_out_attention(graph: Graph) -> None:
    fuse_masks(graph)
    for node in calls_of(graph, "aten::einsum"):
        _spell_as_product(node)
    for node in calls_of(graph, "aten::matmul", "aten::bmm"):
        if (steps := _steps_to(first_argument(node))) and _fits(steps, node):
            with suppress(NoSizeError):
                replace(node, _joined(steps, node))


def _spell_as_product(node: Node) -> None:
    """If it is one of two matrices, for each index that both operands and the result have."""
    equation, operands = arguments(node)["equation"].replace(" ", ""), arguments(node)["tensors"]
    inputs, _, output = equation.partition("->")
    if len(operands) != 2 or "." in equation or not output:
        return
    left, right = inputs.split(",")
    pairs = {*zip(left + right, shape_of(operands[0]) + shape_of(operands[1]), strict=True)}
    sizes, shared = dict(pairs), [x for x in output if x in left and x in right]
    rows, columns = ([x for x in output if x not in other] for other in (right, left))
    summed = [x for x in left if x not in output]
    orders = [*shared, *rows, *summed], [*shared, *summed, *columns]
    is_product = len(rows) == len(columns) == len(summed) == 1 and len(sizes) == len(pairs)
    if not (is_product and list(map(sorted, orders)) == [sorted(left), sorted(right)]):
        return
    build, order = Builder(node), [*shared, *rows, *columns]
    first, second = (
        build.permute(x, list(map(letters.index, wanted)))
        for x, letters, wanted in zip(operands, (left, right), orders, strict=True)
    )
    form = form_of(node).with_shape(*map(sizes.get, order))
    product = build.call("aten::matmul", form, self=first, other=second)
    replace(node, build.permute(product, list(map(order.index, output))))


def _steps_to(node: Node) -> list[Node] | None:
    """From a product on, if each is read by the next alone and is one that attention can take."""
    if not is_fusable(node) or len(node.users) > 1 or len(shape_of(node)) < 3:
        return None
    if op_of(node) in _FACTORS:
        return [node]
    for source in _scores_of(node):
        if is_tensor(source) and (steps := _steps_to(source)):
            return [*steps, node]
    return None


def _scores_of(node: Node) -> list[Node]:
    """The operands that could be the scores so far."""
    op, named = op_of(node), arguments(node)
    if scaled := scale_of(node):
        return [scaled[0]]
    if op == "aten::add" and named["alpha"] == 1:
        pair = [named["self"], named["other"]]
        fits = all(map(is_tensor, pair)) and pair[0] is not pair[1]
        return [x for x in pair if fits and form_of(x) == form_of(node)]
    is_softmax = op == "aten::softmax" and named["dim"] in (-1, len(shape_of(node)) - 1)
    is_reshape = is_view(node) and not is_permutation(node)
    if is_softmax or is_reshape or op in ("aten::to", "mask"):
        source = first_argument(node)
        return [source] if shape_of(source)[-2:] == shape_of(node)[-2:] else []
    return []


def _operands(product: Node, mixing: Node) -> list[Node]:
    """The queries, the transposed keys and the values."""
    query, key = (arguments(product)[name] for name in _FACTORS[op_of(product)])
    return [query, key, arguments(mixing)[_FACTORS[op_of(mixing)][1]]]


def _fits(steps: Sequence[Node], mixing: Node) -> bool:
    ops, dtype = list(map(op_of, steps)), form_of(mixing).dtype
    if ops.count("aten::softmax") != 1:
        return False
    before, after = steps[: ops.index("aten::softmax")], steps[ops.index("aten::softmax") + 1 :]
    fills = [arguments(x) for x in before if op_of(x) == "mask"]
    # A weight that is zero already may be set to zero.
    zeroed = [x["keep"] for x in fills if x["fill"] == -math.inf]
    query, key, value = _operands(steps[0], mixing)
    return (
        all(x["fill"] <= _SWALLOWING or _is_of_keys(x["keep"]) for x in fills)
        and all(is_view(x) or op_of(x) == "aten::to" or _zeroes(x, zeroed) for x in after)
        and form_of(query).dtype == dtype
        and all(form_of(x).dtype in (dtype, torch.float32) for x in steps)
        and shape_of(query)[:-2] == shape_of(key)[:-2] == shape_of(steps[0])[:-2]
        and shape_of(value)[:-2] == shape_of(steps[-1])[:-2]
        and all(isinstance(shape_of(x)[-1], int) and shape_of(x)[-1] for x in (query, value))
        and all(isinstance(x, int | float) for x in _weights_of(steps[0]))
        and _weights_of(steps[0])[0] > 0
    )


def _weights_of(product: Node) -> tuple[float, float]:
    """What the product is multiplied by, and what its addend is."""
    return arguments(product).get("alpha", 1), arguments(product).get("beta", 0)


def _is_of_keys(keep: Node) -> bool:
    """Whether it is the same for every query."""
    return shape_of(keep)[-2:-1] in ((), (1,))


def _zeroes(node: Node, keeps: Sequence[Node]) -> bool:
    named = arguments(node)
    return op_of(node) == "mask" and named["fill"] == 0 and named["keep"] in keeps


def _joined(steps: Sequence[Node], mixing: Node) -> Node:
    build, leading = Builder(mixing), _rows_and_heads(steps)
    query, key, value = (
        build.reshape(x, *leading, *shape_of(x)[-2:]) for x in _operands(steps[0], mixing)
    )
    scores = _Scores(build, leading, steps[0], key)
    for source, step in pairwise(steps):
        if op_of(step) == "aten::softmax":
            break
        scores.apply(step, source)
    mixed = build.call(
        "aten::scaled_dot_product_attention",
        form_of(mixing).with_shape(*leading, *shape_of(mixing)[-2:]),
        query=query,
        key=build.permute(scores.key, (0, 1, 3, 2)),
        value=value,
        attn_mask=scores.whole_mask(),
        scale=scores.scale,
    )
    return build.reshape(mixed, *shape_of(mixing))


def _rows_and_heads(steps: Sequence[Node]) -> tuple[Expr, ...]:
    """As some step has them, or as the queries had them before they were merged."""
    view = arguments(steps[0])[_FACTORS[op_of(steps[0])][0]]
    shapes = list(map(shape_of, steps))
    while is_view(view) and not is_permutation(view):
        view = first_argument(view)
        shapes.append(shape_of(view))
    count = form_of(steps[0]).with_shape(math.prod(shapes[0][:-2])).shape
    for shape in shapes:
        fits = len(shape) == 4 and form_of(view).with_shape(shape[0] * shape[1]).shape == count
        if fits and isinstance(shape[1], int):
            return shape[:2]
    return *count, 1


class _Scores:
    """Stands for `scale * query @ key + mask`, with rows and heads as its first two axes."""

    def __init__(self, build: Builder, leading: Sequence[Expr], product: Node, key: Node) -> None:
        self._build, self._form = (
            build,
            form_of(product).with_shape(*leading, *shape_of(product)[-2:]),
        )
        self._mask: Node | None = None
        self.key = key
        self.scale, beta = _weights_of(product)
        if beta:
            self._mask = self._times(self._lined_up(arguments(product)["self"], product), beta)

    def apply(self, step: Node, source: Node) -> None:
        named, mask = arguments(step), self._mask
        if scaled := scale_of(step):
            self.scale *= scaled[1]
            self._mask = mask and self._times(mask, scaled[1])
        elif op_of(step) == "aten::add":
            self._add(self._lined_up(named["other" if named["self"] is source else "self"], step))
        elif op_of(step) == "mask":
            self._hide(self._lined_up(named["keep"], step), named["fill"])

    def whole_mask(self) -> Node | None:
        """With a number for each key."""
        if self._mask is None:
            return None
        return self._expanded(self._mask, [*shape_of(self._mask)[:3], self._form.shape[3]])

    def _add(self, term: Node) -> None:
        term = self._build.cast(term, torch.float32)
        if mask := self._mask:
            term = self._build.call("aten::add.Tensor", _common(mask, term), self=mask, other=term)
        self._mask = term

    def _times(self, term: Node, number: float) -> Node:
        term = self._build.cast(term, torch.float32)
        return self._build.call("aten::mul.Tensor", form_of(term), self=term, other=number)

    def _hide(self, keep: Node, fill: float) -> None:
        build, mask = self._build, self._mask
        form = _common(keep, mask or keep)
        target = "aten::where.ScalarOther" if mask else "aten::where.Scalar"
        self._mask = build.call(target, form, condition=keep, self=mask or 0.0, other=fill)
        if _is_of_keys(keep):
            # Their products are then zero, even those of padding that holds a NaN.
            self.key = build.call("mask", form_of(self.key), input=self.key, keep=keep, fill=0.0)

    def _lined_up(self, x: Node, step: Node) -> Node:
        """An operand of `step`, with four axes that broadcast against the scores'."""
        shape = (*[1] * (max(len(shape_of(step)), 4) - len(shape_of(x))), *shape_of(x))
        if all(size == 1 for size in shape[:-2]):
            return self._build.reshape(x, *shape[-4:])
        if shape_of(step) == self._form.shape:
            return self._build.reshape(x, *shape)
        whole = self._expanded(x, [*shape_of(step)[:-2], *shape[-2:]])
        return self._build.reshape(whole, *self._form.shape[:2], *shape[-2:])

    def _expanded(self, x: Node, shape: Sequence[Expr]) -> Node:
        if tuple(shape) == shape_of(x):
            return x
        sizes = [self._build.size(size, x, self.key) for size in shape]
        return self._build.call("aten::expand", form_of(x).with_shape(*shape), self=x, size=sizes)


def _common(first: Node, second: Node) -> Form:
    """Of a float32 tensor that both broadcast to."""
    pairs = zip(shape_of(first), shape_of(second), strict=True)
    return Form(tuple(b if a == 1 else a for a, b in pairs), torch.float32)
