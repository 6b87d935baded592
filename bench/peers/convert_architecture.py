"""NAME WEIGHTS OUTPUT: writes one of architectures.py's models for ONNX Runtime and OpenVINO.

Each form has one input and no mask, since a peer's batches have no padding:

    plain.onnx    PyTorch's export
    fused.onnx    for a model with attention, after ONNX Runtime's optimizer for transformers
    traced.xml    OpenVINO's own conversion from PyTorch

It runs in the runtimes' environment, not ours.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import onnx  # type: ignore[import-not-found]
import openvino  # type: ignore[import-not-found]
import torch
import transformers
from onnxruntime.transformers import optimizer  # type: ignore[import-not-found]
from torch import Tensor, nn
from torch.nn import functional
from transformers.modeling_outputs import BaseModelOutputWithPooling

import architectures
from peers.convert_onnx import FusableBert

_attention: Callable[..., Tensor] = functional.scaled_dot_product_attention
# Longer than any window of attention, whose mask a trace would otherwise leave out.
_TRACED_TOKENS = 200


class _MultiHeadAttention(torch.autograd.Function):
    """Is exported as ONNX Runtime's own operator, which takes [rows, length, heads * width]."""

    @staticmethod
    def forward(_: Any, heads: int, scale: float, is_causal: bool, *tensors: Tensor) -> Tensor:
        q, k, v = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in tensors[:3])
        mixed = _attention(q, k, v, *tensors[3:4], is_causal=is_causal, scale=scale)
        return mixed.transpose(1, 2).flatten(2)

    @staticmethod
    def symbolic(graph: Any, heads: int, scale: float, is_causal: bool, *values: Any) -> Any:
        inputs = list(values[:3])
        if values[3:]:
            absent = graph.op("prim::Constant").setType(torch._C.OptionalType.ofTensor())
            inputs += [absent, absent, values[3]]
        keys = {"num_heads_i": heads, "scale_f": scale, "unidirectional_i": is_causal}
        mixed = graph.op("com.microsoft::MultiHeadAttention", *inputs, **keys)
        return mixed.setType(values[0].type().with_sizes([None] * 3))


def _repeated(x: Tensor, heads: int) -> Tensor:
    """The ONNX exporter knows no heads that share their keys and values."""
    times = heads // int(x.shape[1])
    return x if times == 1 else x[:, :, None].expand(-1, -1, times, -1, -1).flatten(1, 2)


def _plain_attention(q: Tensor, k: Tensor, v: Tensor, **keys: Any) -> Tensor:
    keys.pop("enable_gqa", None)
    return _attention(q, *(_repeated(x, int(q.shape[1])) for x in (k, v)), **keys)


def _fused_attention(q: Tensor, k: Tensor, v: Tensor, **keys: Any) -> Tensor:
    """The optimizer passes over attention as most of today's models spell it."""
    heads, width = int(q.shape[1]), int(q.shape[3])
    rows = (_repeated(x, heads).transpose(1, 2) for x in (q, k, v))
    tensors = [x.reshape(x.shape[0], x.shape[1], heads * width) for x in rows]
    if (mask := keys.get("attn_mask")) is not None:
        tensors.append(torch.where(mask, 0.0, -1e30) if mask.dtype == torch.bool else mask)
    scale, is_causal = keys.get("scale") or width**-0.5, bool(keys.get("is_causal"))
    mixed: Tensor = _MultiHeadAttention.apply(heads, float(scale), is_causal, *tensors)
    return mixed.view(mixed.shape[0], mixed.shape[1], heads, width).transpose(1, 2)


class _FusableBertModel(nn.Module):
    """Stands in for a BertModel, whose three projections the optimizer then fuses as well."""

    def __init__(self, bert: Any) -> None:
        super().__init__()
        self.bert, self.pooler = FusableBert(bert), bert.pooler

    def forward(self, ids: Tensor, **_: Any) -> Any:
        tokens = self.bert(ids, torch.ones_like(ids), torch.zeros_like(ids))
        return BaseModelOutputWithPooling(tokens, self.pooler(tokens))


def _respell_berts(module: nn.Module) -> None:
    for parent in list(module.modules()):
        for name, child in parent.named_children():
            if isinstance(child, transformers.BertModel):
                setattr(parent, name, _FusableBertModel(child).eval())


def _export(
    module: nn.Module, batch: Tensor, free: list[int], attention: Callable[..., Tensor], path: Path
) -> None:
    with mock.patch.object(functional, "scaled_dot_product_attention", attention):
        torch.onnx.export(
            module,
            (batch,),
            path,
            input_names=["input"],
            dynamic_axes={"input": {axis: f"axis_{axis}" for axis in free}},
            opset_version=20 if attention is _plain_attention else 17,
            dynamo=False,
        )


def main() -> None:
    name, weights, output = sys.argv[1], *map(Path, sys.argv[2:])
    architecture = architectures.build(name)
    module = architecture.module.requires_grad_(False)
    module.load_state_dict(torch.load(weights))
    [(key, item)] = architecture.item(_TRACED_TOKENS if architecture.is_text else 40).items()
    batch, axes = torch.stack([item, item]), architecture.inputs[key].strip("()").split(", ")
    shape = [int(axis) if axis.isdigit() else -1 for axis in axes]
    free = [axis for axis, size in enumerate(shape) if size < 0]

    traced = openvino.convert_model(module, example_input=batch, input=[shape])
    openvino.save_model(traced, output / "traced.xml", compress_to_fp16=False)
    _export(module, batch, free, _plain_attention, output / "plain.onnx")
    if any(node.op_type == "Softmax" for node in onnx.load(output / "plain.onnx").graph.node):
        _respell_berts(module)
        _export(module, batch, free, _fused_attention, output / "fused.onnx")
        fused = optimizer.optimize_model(str(output / "fused.onnx"), "bert")
        fused.save_model_to_file(str(output / "fused.onnx"))


if __name__ == "__main__":
    # In a trace, transformers would mask for several texts in one row, in case there were any.
    with mock.patch("transformers.masking_utils.find_packed_sequence_indices", return_value=None):
        main()
