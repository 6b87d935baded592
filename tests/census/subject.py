"""An architecture, and what a user would tell `lengthwise.export` about it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn


@dataclass(frozen=True)
class Subject:
    module: nn.Module
    inputs: Mapping[str, Any]
    example: Mapping[str, Any]
    lengths: Mapping[str, Any]
    outputs: Sequence[str] | None = None
    # Whether to save it and export the folder with the command, as one would a published model.
    is_published: bool = False


Catalogue = dict[str, Callable[[], Subject]]


def floats(module: nn.Module, name: str, shape: str, outputs: Any = None, **length: int) -> Subject:
    """With one float input. Every length gets the keys in `length`, and the example's `typical`."""
    axes = shape.strip("()").split(", ")
    typical = length.pop("typical", 24)
    sizes = [typical if axis.startswith("l_") else int(axis) for axis in axes if axis != "b"]
    lengths = {axis: {"max": 96, **length} for axis in axes if axis.startswith("l_")}
    return Subject(module, {name: shape}, {name: torch.randn(sizes)}, lengths, outputs)


def at_trained_scale(module: nn.Module) -> nn.Module:
    """Fresh weights are small, and norms are neutral, which would hide many a leak."""
    with torch.no_grad():
        for part in module.modules():
            for name, weight in part.named_parameters(recurse=False):
                is_table = isinstance(part, nn.Embedding) or "weight" not in name
                if weight.dim() < 2:
                    weight.add_(torch.randn_like(weight), alpha=0.2)
                else:
                    weight.normal_(0, 0.5 if is_table else weight[0].numel() ** -0.5)
            if isinstance(getattr(part, "running_var", None), torch.Tensor):
                part.get_buffer("running_mean").normal_(0, 0.2)
                part.get_buffer("running_var").uniform_(1, 2)
    return module.eval()
