import itertools
import math
import random
import re
from collections.abc import Callable

import pytest
import torch
from ops_library import DTYPES, counting, ops, shares_memory


def strided_rows(length: int) -> torch.Tensor:
    """Two rows that neither start at their storage's start nor are contiguous."""
    return counting(length + 1, 2).t()[:, 1:]


def test_local_is_a_view_of_every_window_that_fits() -> None:
    for seed in range(300):
        rng = random.Random(seed)
        k, s, d = (rng.randint(1, 4) for _ in range(3))
        start, end, length = rng.randint(0, 3), rng.randint(0, 3), rng.randint(0, 24)
        x = strided_rows(length)
        windows = [[first + j * d for j in range(k)] for first in range(start, length, s)]
        windows = [window for window in windows if window[-1] < length - end]
        if not windows:
            with pytest.raises(ValueError, match="to hold one window"):
                ops.local(x, k, s, d, start, end)
            continue
        out = ops.local(x, k, s, d, start, end)
        assert torch.equal(out, x[:, torch.tensor(windows)]), f"seed {seed}"
        assert shares_memory(out, x), f"seed {seed}"


@pytest.mark.parametrize("pad_to_input", [True, False])
@pytest.mark.parametrize("justification", ["forward", "center", "backward"])
def test_dilocal_agrees_with_a_cell_by_cell_reference(
    pad_to_input: bool, justification: str
) -> None:
    for seed in range(60):
        rng = random.Random(seed)
        k, s = rng.randint(1, 4), rng.randint(1, 3)
        dilations = rng.choices(range(1, 6), k=rng.randint(1, 3))
        length = rng.randint(1 if pad_to_input else k, 9)
        x = strided_rows(length)

        count = math.ceil(length / s) if pad_to_input else (length - k) // s + 1
        total = (k - 1) * (max(dilations) - (not pad_to_input))
        expected = x.new_full((2, len(dilations), count, k), -1)
        for (head, d), i, j in itertools.product(enumerate(dilations), range(count), range(k)):
            spare = (k - 1) * (max(dilations) - d)
            centered = math.ceil(total / 2) - math.ceil(spare / 2)
            left = {"forward": total - spare, "center": centered, "backward": 0}[justification]
            if 0 <= (source := i * s + j * d - left) < length:
                expected[:, head, i, j] = x[:, source]
        out = ops.dilocal(x, k, s, dilations, pad_to_input, -1, justification)
        assert torch.equal(out, expected), f"seed {seed}"


def test_forward_windows_end_at_the_present() -> None:
    x = counting(7)
    out = ops.dilocal(x, 3, 1, [1, 2, 4], justification="forward")
    assert torch.equal(out[..., -1], x.expand(3, 7))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_takes_any_dtype(dtype: torch.dtype) -> None:
    assert ops.dilocal(torch.ones(1).to(dtype), 3, 1, [1, 2]).tolist() == [[[0, 1, 0]]] * 2


def test_gradients_add_up_over_overlapping_windows() -> None:
    x = counting(2, 11).requires_grad_()
    assert torch.autograd.gradcheck(ops.local, (x, 3, 2, 2, 1, 1))
    assert torch.autograd.gradcheck(ops.dilocal, (x, 3, 2, [1, 3], True, 0.5))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: ops.local(x, 3, 1, 2, 1), "at least 6 elements to hold one window, got 5"),
        (lambda x: ops.local(x, 0), "kernel_width must be between 1 and 2147483647, got 0"),
        (lambda x: ops.local(x, 2, -1), "stride must be between 1 and 2147483647, got -1"),
        (lambda x: ops.local(x, 5, 1, 2**62), "dilation must be between 1 and"),
        (lambda x: ops.local(x, 2, end_offset=-1), "between 0 and 2^60, got 0 and -1"),
        (lambda x: ops.local(x, 2, 1, 1, 2**62, 2**62), "offsets must be between 0 and 2^60"),
        (lambda x: ops.local(x[0], 1), "x must have at least one axis"),
        (lambda x: ops.dilocal(x, 6, 1, [1], False), "at least 6 elements to hold one window"),
        (lambda x: ops.dilocal(x[:0], 3, 1, [1]), "to hold one window, got 0"),
        (lambda x: ops.dilocal(x, 3, 1, []), "there must be a dilation"),
        (lambda x: ops.dilocal(x, 3, 1, [1, 0]), "a dilation must be between 1 and"),
        (lambda x: ops.dilocal(x.int(), 3, 1, [1], True, 0.5), "fit the type Int, got 0.5"),
        (lambda x: ops.dilocal(x, 3, 1, [1], justification="left"), "'backward', got 'left'"),
    ],
)
def test_says_what_is_wrong(function: Callable[[torch.Tensor], object], message: str) -> None:
    with pytest.raises(ValueError, match=re.escape(message)):
        function(counting(5))
