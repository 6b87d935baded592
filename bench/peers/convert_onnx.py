"""SOURCE OUTPUT: writes a BERT for ONNX Runtime, plain and fused, each in float32 and int8.

It runs in the runtimes' environment, not ours.
"""

import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from onnx import TensorProto  # type: ignore[import-not-found]
from onnxruntime import quantization  # type: ignore[import-not-found]
from onnxruntime.transformers import optimizer  # type: ignore[import-not-found]
from torch import Tensor, nn

_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
_OUTPUT = "last_hidden_state"


class FusableBert(nn.Module):
    """Spells attention and its mask in the form that ONNX Runtime's optimizer can fuse."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor, mask: Tensor, types: Tensor) -> Tensor:
        bias = (1.0 - mask.unsqueeze(1).unsqueeze(2).float()) * -10000.0
        tokens: Tensor = self.model.embeddings(input_ids=ids, token_type_ids=types)
        for layer in self.model.encoder.layer:
            attended = self._attend(layer.attention.self, tokens, bias)
            tokens = layer.attention.output(attended, tokens)
            tokens = layer.output(layer.intermediate(tokens), tokens)
        return tokens

    def _attend(self, attention: Any, tokens: Tensor, bias: Tensor) -> Tensor:
        heads, width = attention.num_attention_heads, attention.attention_head_size
        query, key, value = (
            x.view(x.size(0), x.size(1), heads, width).permute(0, 2, 1, 3)
            for x in (attention.query(tokens), attention.key(tokens), attention.value(tokens))
        )
        scores = query @ key.transpose(-1, -2) / width**0.5 + bias
        mixed: Tensor = (scores.softmax(-1) @ value).permute(0, 2, 1, 3)
        return mixed.reshape(mixed.size(0), mixed.size(1), heads * width)


def _export(model: Any, path: Path) -> None:
    ids = torch.ones(2, 8, dtype=torch.int64)
    torch.onnx.export(
        FusableBert(model).eval(),
        (ids, torch.ones_like(ids), torch.zeros_like(ids)),
        path,
        input_names=list(_INPUTS),
        output_names=[_OUTPUT],
        dynamic_axes={name: {0: "rows", 1: "length"} for name in (*_INPUTS, _OUTPUT)},
        opset_version=17,
        dynamo=False,
    )


def _fuse(plain: Path, config: Any, path: Path) -> None:
    fused = optimizer.optimize_model(
        str(plain), "bert", config.num_attention_heads, config.hidden_size
    )
    counts = fused.get_fused_operator_statistics()
    # The optimizer passes over what it does not recognise, which would weaken the peer unseen.
    if counts["Attention"] != config.num_hidden_layers:
        sys.exit(f"the optimizer did not fuse attention in every layer: {counts}")
    fused.save_model_to_file(str(path))


def main() -> None:
    source, output = map(Path, sys.argv[1:])
    model = transformers.AutoModel.from_pretrained(source, dtype=torch.float32)
    _export(model, output / "plain-float32.onnx")
    _fuse(output / "plain-float32.onnx", model.config, output / "fused-float32.onnx")
    for graph in ("plain", "fused"):
        quantization.quantize_dynamic(
            output / f"{graph}-float32.onnx",
            output / f"{graph}-int8.onnx",
            op_types_to_quantize=["MatMul", "Attention"],
            per_channel=True,
            extra_options={"DefaultTensorType": TensorProto.FLOAT},
        )


if __name__ == "__main__":
    main()
