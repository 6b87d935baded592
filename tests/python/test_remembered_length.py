"""Modules that keep a table for the last length that they saw."""

import pytest
import torch
from small_modules import planned, worst_error
from torch import nn

from lengthwise import ExportError


class Remembering(nn.Module):
    def __init__(self, stride):
        super().__init__()
        self.stride = stride
        self.length = self.table = None

    def forward(self, x):
        x = x[..., :: self.stride]
        if x.shape[2] != self.length:
            self.length, self.table = x.shape[2], torch.arange(x.shape[2]).cos()
        return (x * self.table).sum(2)


class Shrinking(Remembering):
    """A short input changes its later answers."""

    scale = 1

    def forward(self, x):
        if self.length is not None and x.shape[2] == 15:
            self.scale = 2
        return super().forward(x) * self.scale


# With a `max` of 31, the example's 30 cells are also the traced length.
@pytest.mark.parametrize("stride", [1, 2])
def test_a_table_for_the_traced_length_is_computed(stride):
    plan = planned(Remembering(stride), longest=31)
    assert plan.mixing == "padded"
    assert worst_error(plan) < 1e-5


def test_no_state_is_kept_that_changes_the_answers():
    with pytest.raises(ExportError, match="works only for l_t=30"):
        planned(Shrinking(1), longest=31)
