"""The rewrite that keeps attention accurate, uncompiled."""

import pytest
import torch
from torch import nn

from lengthwise.exporter.passes.cuda.rounding import centre_keys
from lengthwise.exporter.samples.check import relative_error


class DriftedAttention(nn.Module):
    """Its keys share a large part, as those of a trained model can."""

    def __init__(self, causal=False):
        super().__init__()
        self.causal = causal

    def forward(self, query, key, value):
        return nn.functional.scaled_dot_product_attention(
            query=query, key=key, value=value, is_causal=self.causal
        )


def cells(length, dtype=torch.float32):
    generator = torch.Generator().manual_seed(length)
    query, key, value = torch.randn(3, 2, 4, length, 16, generator=generator).to(dtype)
    return query.clone(), key + 3000, value.clone()


def traced(module, dtype=torch.float32):
    length = {2: torch.export.Dim("length")}
    return torch.export.export(module, cells(9, dtype), dynamic_shapes=[length] * 3)


@pytest.mark.parametrize("causal", [False, True])
def test_keys_that_share_a_large_part_lose_no_precision(causal):
    module = DriftedAttention(causal)
    program = traced(module)
    centred, inputs = program.module(), cells(40)
    centre_keys(centred.graph)
    centred.recompile()
    exact = module(*(tensor.double() for tensor in inputs))
    assert relative_error(centred(*inputs), exact) < 2e-6
    assert relative_error(program.module()(*inputs), exact) > 1e-4


def test_16_bit_keys_are_left_alone():
    program = traced(DriftedAttention(), torch.bfloat16)
    graph = program.module().graph
    centre_keys(graph)
    assert str(graph) == str(program.module().graph)
