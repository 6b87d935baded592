import random
import re
from typing import Any

import pytest
import torch
from ops_library import DTYPES, counting, ops
from torch.nn.utils.rnn import PackedSequence


@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize("enforce_sorted", [True, False])
def test_packs_step_by_step_and_unpacks_again(batch_first: bool, enforce_sorted: bool) -> None:
    for seed in range(50):
        rng = random.Random(seed)
        x = counting(rng.randint(1, 20), rng.randint(1, 5), *[2] * rng.randint(0, 2))
        lengths = [rng.randint(1, x.shape[1]) for _ in x]
        if enforce_sorted:
            lengths.sort(reverse=True)
        order = sorted(range(len(x)), key=lambda row: -lengths[row])
        steps = [[row for row in order if step < lengths[row]] for step in range(max(lengths))]

        given = x if batch_first else x.transpose(0, 1)
        packed = ops.pack(given, torch.tensor(lengths), batch_first, enforce_sorted)
        data, batch_sizes, forward, inverse = packed
        expected = torch.stack([x[row, step] for step, rows in enumerate(steps) for row in rows])
        assert torch.equal(data, expected), f"seed {seed}"
        assert batch_sizes.tolist() == [len(rows) for rows in steps], f"seed {seed}"
        if enforce_sorted:
            assert (forward, inverse) == (None, None)
        else:
            assert forward.tolist() == order, f"seed {seed}"

        total_length = rng.choice([None, max(lengths), 7])
        values, found = ops.unpack(*packed, batch_first, -1, total_length)
        expected = x.new_full((len(x), total_length or max(lengths), *x.shape[2:]), -1)
        for row, length in enumerate(lengths):
            expected[row, :length] = x[row, :length]
        assert torch.equal(values if batch_first else values.transpose(0, 1), expected), seed
        assert found.tolist() == lengths, f"seed {seed}"


def test_a_bidirectional_lstm_answers_as_it_would_alone() -> None:
    torch.manual_seed(0)
    lstm = torch.nn.LSTM(3, 4, bidirectional=True)
    x, lengths = torch.randn(3, 6, 3), [2, 6, 4]
    together, _ = ops.unpack(*lstm(PackedSequence(*ops.pack(x, torch.tensor(lengths))))[0])
    for row, length in enumerate(lengths):
        torch.testing.assert_close(together[row, :length], lstm(x[row, :length])[0])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_takes_any_dtype(dtype: torch.dtype) -> None:
    packed = ops.pack(torch.ones(2, 2).to(dtype), torch.tensor([1, 2]))
    assert ops.unpack(*packed)[0].tolist() == [[1, 0], [1, 1]]


def test_gradients() -> None:
    x, lengths = counting(3, 4, 2).requires_grad_(), torch.tensor([1, 3, 2])
    assert torch.autograd.gradcheck(lambda x: ops.unpack(*ops.pack(x, lengths))[0], x)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lengths": torch.tensor([2, 0])}, "lengths[1] must be between 1 and 3, got 0"),
        ({"lengths": torch.tensor([4, 1])}, "lengths[0] must be between 1 and 3, got 4"),
        ({"lengths": torch.tensor([2])}, "lengths must have shape [2], got [1]"),
        ({"lengths": torch.tensor([[1, 2]])}, "lengths must have one axis, got shape [1, 2]"),
        ({"enforce_sorted": True}, "lengths must not increase, got 1 then 2"),
        ({"x": counting(2)}, "x must have a batch and a time axis, got shape [2]"),
        ({"x": counting(2, 3, 0)}, "x must not be empty, got shape [2, 3, 0]"),
    ],
)
def test_pack_says_what_is_wrong(change: dict[str, Any], message: str) -> None:
    with pytest.raises(ValueError, match=re.escape(message)):
        ops.pack(**({"x": counting(2, 3), "lengths": torch.tensor([1, 2])} | change))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"total_length": 1}, "total_length must be at least 2, the longest row's length, got 1"),
        ({"batch_sizes": torch.tensor([2, 2])}, "must add up to the 3 rows of data, got 4"),
        ({"batch_sizes": torch.tensor([1, 2])}, "batch_sizes must not increase, got 1 then 2"),
        ({"batch_sizes": torch.tensor([3, 0])}, "batch_sizes[1] must be between 1 and 3, got 0"),
        ({"batch_sizes": torch.tensor([]).long()}, "must have at least one step"),
        ({"unsorted_indices": torch.tensor([1, 1])}, "must name each row once, got 1 twice"),
        ({"unsorted_indices": torch.tensor([0])}, "must have shape [2], got [1]"),
        ({"sorted_indices": torch.tensor([1, 0])}, "sorted_indices needs unsorted_indices"),
    ],
)
def test_unpack_says_what_is_wrong(change: dict[str, Any], message: str) -> None:
    with pytest.raises(ValueError, match=re.escape(message)):
        ops.unpack(**({"data": counting(3), "batch_sizes": torch.tensor([2, 1])} | change))
