"""Operators that a traced program may hold beside PyTorch's own.

A saved program that has one loads only after this module is imported.
"""

import torch
from torch import Tensor
from torch.nn import functional


@torch.library.custom_op("lengthwise_export::expert_linear", mutates_args=())
def expert_linear(input: Tensor, weight: Tensor, bias: Tensor | None, experts: Tensor) -> Tensor:
    """Gives each cell of [..., inputs] the linear layer that int64 `experts` [...] names.

    `weight` is [experts, outputs, inputs], and `bias` is [experts, outputs]. Any strides will do,
    and the result [..., outputs] is contiguous. A cell that names no expert comes back as zeros,
    so padding may hold any index.
    """
    output = _blank_output(input, weight, bias, experts).zero_()
    for expert in experts.unique().tolist():
        if 0 <= expert < len(weight):
            chosen = experts == expert
            shift = None if bias is None else bias[expert]
            output[chosen] = functional.linear(input[chosen], weight[expert], shift)
    return output


def _blank_output(input: Tensor, weight: Tensor, bias: Tensor | None, experts: Tensor) -> Tensor:
    if weight.dim() != 3 or input.shape[-1:] != weight.shape[2:]:
        raise RuntimeError(
            "expert_linear needs an input [..., inputs] and a weight [experts, outputs, inputs], "
            f"got {list(input.shape)} and {list(weight.shape)}"
        )
    if bias is not None and bias.shape != weight.shape[:2]:
        raise RuntimeError(
            f"expert_linear needs a bias of shape {list(weight.shape[:2])}, got {list(bias.shape)}"
        )
    if experts.dtype != torch.int64 or experts.shape != input.shape[:-1]:
        raise RuntimeError(
            f"expert_linear needs int64 experts of shape {list(input.shape[:-1])}, "
            f"got {experts.dtype} of shape {list(experts.shape)}"
        )
    return input.new_empty((*input.shape[:-1], weight.shape[1]))


expert_linear.register_fake(_blank_output)
