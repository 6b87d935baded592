import math
import random
import re
from collections.abc import Callable

import pytest
import torch
from ops_library import counting, ops, shares_memory


def sizes(rng: random.Random, fewest: int) -> list[int]:
    return [rng.randint(1, 4) for _ in range(rng.randint(fewest, 3))]


def regrouped(rng: random.Random, old: list[int]) -> list[int]:
    """Other sizes with the same product."""
    shuffled, cut = rng.sample(old, len(old)), rng.randint(0, len(old))
    return [math.prod(shuffled[:cut]), *shuffled[cut:]]


def test_reshape_like_swaps_a_range_of_axes_without_a_copy() -> None:
    for seed in range(100):
        rng = random.Random(seed)
        head, old, tail, ref_head, ref_tail = (sizes(rng, n) for n in (0, 1, 0, 0, 0))
        new = regrouped(rng, old)
        x, ref = counting(*head, *old, *tail), torch.empty(*ref_head, *new, *ref_tail)
        lhs = (len(head) or None, len(head) + len(old))
        rhs = (-len(new) - len(ref_tail), -len(ref_tail) or None)
        out = ops.reshape_like(x, ref, *lhs, *rhs)
        assert torch.equal(out, counting(*head, *new, *tail)), f"seed {seed}"
        assert shares_memory(out, x), f"seed {seed}"


@pytest.mark.parametrize("name", ["view", "reshape"])
def test_replaces_trailing_axes_without_a_copy(name: str) -> None:
    for seed in range(100):
        rng = random.Random(seed)
        head, old = sizes(rng, 0), sizes(rng, 0)
        new = regrouped(rng, old)
        x = counting(*head, *old)
        out = getattr(ops, name)(x, *(s[0] if len(s) == 1 else s for s in (old, new)))
        assert torch.equal(out, counting(*head, *new)), f"seed {seed}"
        assert shares_memory(out, x), f"seed {seed}"


def test_split_like_undoes_a_merge_of_batch_and_time() -> None:
    x = counting(4, 3, 2)
    out = ops.split_like(x.flatten(0, 1), torch.empty(4, 3, 9))
    assert torch.equal(out, x)
    assert shares_memory(out, x)


def test_reshape_copies_where_view_refuses() -> None:
    x = counting(2, 3).t()
    assert ops.reshape(x, [3, 2], 6).tolist() == [1, 4, 2, 5, 3, 6]
    with pytest.raises(RuntimeError, match="stride"):
        ops.view(x, [3, 2], 6)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.split_like(x, torch.empty(2, 2)),
        lambda x: ops.reshape_like(x.t(), torch.empty(2, 6)),
        lambda x: ops.view(x, [4, 3], 12),
        lambda x: ops.reshape(x.t(), [3, 4], 12),
    ],
)
def test_gradients(function: Callable[[torch.Tensor], torch.Tensor]) -> None:
    assert torch.autograd.gradcheck(function, counting(4, 3).requires_grad_())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: ops.view(x, [3, 4], 12), "view: x must end in the sizes [3, 4], got shape [4,"),
        (lambda x: ops.view(x, [4, 3, 1], 12), "must end in the sizes [4, 3, 1], got shape [4, 3]"),
        (lambda x: ops.reshape(x, 3, [2, 2]), "replace [3] must hold 3 elements, got [2, 2]"),
        (lambda x: ops.reshape(x, 3, [-1, -3]), "must have no negative size, got [-1, -3]"),
        (lambda x: ops.split_like(x, x), "replace [4] must hold 4 elements, got [4, 3]"),
        (lambda x: ops.split_like(x, x[0]), "ref two, got shapes [4, 3] and [3]"),
        (lambda x: ops.reshape_like(x, x, 1, 1), "axes 1 to 1 of x must be a range"),
        (lambda x: ops.reshape_like(x, x, -3), "axes -3 to 2 of x must be a range"),
        (lambda x: ops.reshape_like(x, x, rhs_end=3), "axes 0 to 3 of ref must be a range"),
    ],
)
def test_says_what_is_wrong(function: Callable[[torch.Tensor], object], message: str) -> None:
    with pytest.raises(ValueError, match=re.escape(message)):
        function(counting(4, 3))
