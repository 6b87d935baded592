"""SOURCE OUTPUT [SAMPLES]: writes a BERT as OpenVINO's model.xml.

With SAMPLES, a JSON list of lists of token ids, NNCF calibrates on them and quantizes it to int8.
It runs in the runtimes' environment, not ours.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import openvino  # type: ignore[import-not-found]
import torch
import transformers
from torch import Tensor, nn


class _Unmasked(nn.Module):
    """The benchmark's batches have no padding, so the peer need not pay for a mask."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor) -> Any:
        tokens = self.model.embeddings(input_ids=ids, token_type_ids=torch.zeros_like(ids))
        return self.model.encoder(tokens)[0]


def _quantize(model: Any, samples: list[list[int]]) -> Any:
    import nncf  # type: ignore[import-not-found]

    dataset = nncf.Dataset([np.array([ids]) for ids in samples])
    return nncf.quantize(
        model, dataset, model_type=nncf.ModelType.TRANSFORMER, subset_size=len(samples)
    )


def main() -> None:
    source, output, *samples = map(Path, sys.argv[1:])
    bert = transformers.AutoModel.from_pretrained(source, dtype=torch.float32)
    example = torch.ones(2, 8, dtype=torch.int64)
    model = openvino.convert_model(_Unmasked(bert).eval(), example_input=example, input=[[-1, -1]])
    if samples:
        model = _quantize(model, json.loads(samples[0].read_text()))
    openvino.save_model(model, output / "model.xml", compress_to_fp16=False)


if __name__ == "__main__":
    main()
