import itertools
import random
import re
from dataclasses import dataclass
from typing import Any

import pytest
import torch
from ops_library import DTYPES, counting, ops, shares_memory


@dataclass
class Case:
    x: torch.Tensor
    lengths: torch.Tensor
    axes: list[int]
    batch_axis: int

    @staticmethod
    def draw(rng: random.Random) -> "Case":
        """Any rank, roles for the axes and memory order; some sizes are 0."""
        rank = rng.randint(2, 4)
        x = counting(*rng.choices([0, 1, 2, 3, 4], [1, 4, 8, 8, 8], k=rank))
        x = x.permute(rng.sample(range(rank), rank))
        batch_axis, *axes = rng.sample(range(rank), rng.randint(2, rank))
        rows = [[rng.randint(0, x.shape[a]) for a in axes] for _ in range(x.shape[batch_axis])]
        lengths = torch.tensor(rows, dtype=torch.int32).reshape(-1, len(axes))
        return Case(x, lengths, [a - rng.choice([0, rank]) for a in axes], batch_axis)

    def expected(self, sizes: list[int], side: str) -> torch.Tensor:
        shape = list(self.x.shape)
        for axis, size in zip(self.axes, sizes, strict=True):
            shape[axis] = size
        out = torch.full(shape, -7.0, dtype=torch.float64)
        for index in itertools.product(*map(range, shape)):
            source, real = list(index), True
            row_lengths = self.lengths[index[self.batch_axis]].tolist()
            for axis, length in zip(self.axes, row_lengths, strict=True):
                kept = min(length, shape[axis])
                source[axis] -= shape[axis] - kept if side == "pre" else 0
                real &= 0 <= source[axis] < kept
            if real:
                out[index] = self.x[tuple(source)]
        return out


@pytest.mark.parametrize("side", ["post", "pre"])
def test_agrees_with_a_cell_by_cell_reference(side: str) -> None:
    for seed in range(200):
        rng = random.Random(seed)
        case = Case.draw(rng)
        sizes = [rng.randint(0, 5) for _ in case.axes]
        out = ops.pad_to_length(case.x, case.lengths, sizes, -7, side, case.axes, case.batch_axis)
        assert torch.equal(out, case.expected(sizes, side)), f"seed {seed}"


def test_in_place_agrees_with_the_same_reference() -> None:
    for seed in range(200):
        case = Case.draw(random.Random(seed))
        expected = case.expected([case.x.shape[axis] for axis in case.axes], "post")
        ops.pad_to_length_(case.x, case.lengths, -7, case.axes, case.batch_axis)
        assert torch.equal(case.x, expected), f"seed {seed}"


def test_copies_even_when_nothing_changes() -> None:
    x = counting(2, 3)
    assert not shares_memory(ops.pad_to_length(x, torch.tensor([3, 3]), 3), x)


def test_in_place_leaves_a_row_that_was_cut_to_its_axis() -> None:
    x = counting(2, 2)
    assert ops.pad_to_length_(x, torch.tensor([9, 1])) is x
    assert x.tolist() == [[1, 2], [3, 0]]


def test_old_padding_does_not_leak() -> None:
    x = torch.tensor([[1.0, torch.nan, torch.inf]])
    assert ops.pad_to_length(x, torch.tensor([1]), 4).tolist() == [[1, 0, 0, 0]]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_takes_any_dtype(dtype: torch.dtype) -> None:
    x, lengths = torch.tensor([[0, 0], [1, 0]]).to(dtype), torch.tensor([1, 2])
    out = ops.pad_to_length(x, lengths, 3, 1, "pre")
    assert out.dtype == dtype
    assert out.tolist() == [[1, 1, 0], [1, 1, 0]]
    assert ops.pad_to_length_(x, lengths, 1).tolist() == [[0, 1], [1, 0]]


def test_a_64_bit_value_stays_exact() -> None:
    out = ops.pad_to_length(torch.tensor([[5]]), torch.tensor([1]), 2, 2**63 - 1)
    assert out.tolist() == [[5, 2**63 - 1]]


def test_gradients() -> None:
    x, lengths = counting(2, 3, 3).requires_grad_(), torch.tensor([[3, 1], [1, 2]])
    for side in ("post", "pre"):
        assert torch.autograd.gradcheck(ops.pad_to_length, (x, lengths, [2, 4], 1.5, side, [1, 2]))
    assert torch.autograd.gradcheck(lambda x: ops.pad_to_length_(x * 1, lengths, 0, [1, 2]), x)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lengths": torch.tensor([1, 4])}, "lengths[1] must be between 0 and 3, got 4"),
        ({"lengths": torch.tensor([-1, 2])}, "lengths[0] must be between 0 and 3, got -1"),
        ({"lengths": torch.tensor([1])}, "lengths must have shape [2], got [1]"),
        ({"lengths": torch.tensor(1)}, "lengths must have shape [2], got []"),
        ({"lengths": torch.tensor([1.0, 2.0])}, "lengths must hold integers, got Float"),
        ({"max_length": -1}, "max_length must be at least 0, got -1"),
        ({"max_length": [4, 4]}, "one size per length axis, got [4, 4] for the axes [1]"),
        ({"max_length": [4, 4], "axis": [1, 2]}, "lengths must have shape [2, 2], got [2]"),
        ({"max_length": [], "axis": []}, "there must be a length axis"),
        ({"axis": 3}, "x must have an axis 3, got shape [2, 3, 1]"),
        ({"axis": -3}, "must all differ, got axis 0 twice"),
        ({"side": "left"}, "side must be 'post' or 'pre', got 'left'"),
        ({"value": 0.5}, "must fit the type Byte, got 0.5"),
        ({"value": -1}, "must fit the type Byte, got -1"),
        ({"value": 256}, "must fit the type Byte, got 256"),
    ],
)
def test_says_what_is_wrong(change: dict[str, Any], message: str) -> None:
    good = {"x": counting(2, 3, 1).byte(), "lengths": torch.tensor([1, 2]), "max_length": 4}
    with pytest.raises(ValueError, match=re.escape(message)):
        ops.pad_to_length(**(good | change))


def test_in_place_refuses_a_negative_length_before_it_writes() -> None:
    x = counting(2, 2)
    with pytest.raises(ValueError, match="must be at least 0, got -1"):
        ops.pad_to_length_(x, torch.tensor([0, -1]))
    assert torch.equal(x, counting(2, 2))
