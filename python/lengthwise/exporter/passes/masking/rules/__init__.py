"""What to do at each operation that would let padding, or another row, reach a real cell.

To add a rule, write a function from a `Call` to the operation's results, and name its operators
with `@rule`, and in `axes`. Then add a small module that needs it to tests/python/test_masking.py.
"""

import torch

from lengthwise.exporter.passes.masking.call import RULES, Rule
from lengthwise.exporter.passes.masking.rules import (
    elementwise,
    lookups,
    movement,
    norms,
    products,
    reductions,
    resampling,
    windows,
)

__all__ = [
    "elementwise",
    "find",
    "lookups",
    "movement",
    "norms",
    "products",
    "reductions",
    "resampling",
    "windows",
]


def find(operator: torch._ops.OpOverload) -> Rule | None:
    # The tag comes first: `max` of two tensors shares its name with a reduction.
    if torch.Tag.pointwise in operator.tags:
        return elementwise.pointwise
    return RULES.get(operator.overloadpacket.__name__)
