"""BERT embeddings in plain PyTorch. Importing this takes seconds.

It shares no code with the exporter, so that it can judge the exporter's results.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

transformers.logging.disable_progress_bar()


class EagerEmbedder:
    """One unpadded sequence -> the mean of its token vectors, at unit length, in float32."""

    def __init__(self, source: str | Path, device: str = "cpu") -> None:
        self._device = device
        self._model = transformers.AutoModel.from_pretrained(source, dtype=torch.float32)
        self._model.to(device).eval()

    @torch.inference_mode()
    def __call__(
        self, input_ids: Sequence[int], token_type_ids: Sequence[int] | None = None
    ) -> NDArray[np.float32]:
        types = None if token_type_ids is None else self._row(token_type_ids)
        tokens = self._model(input_ids=self._row(input_ids), token_type_ids=types)[0]
        mean = tokens[0].mean(dim=0)
        return np.asarray((mean / mean.norm()).cpu(), dtype=np.float32)

    def _row(self, values: Sequence[int]) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.int64, device=self._device)[None]


def save_random_bert(folder: Path, *, layers: int, width: int, heads: int) -> None:
    """Writes a sentence-transformers folder that pools as EagerEmbedder does. Seeded."""
    torch.manual_seed(0)
    config = transformers.BertConfig(
        num_hidden_layers=layers,
        hidden_size=width,
        intermediate_size=4 * width,
        num_attention_heads=heads,
    )
    transformers.BertModel(config).save_pretrained(folder)
    subfolders = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    modules = [
        {
            "idx": index,
            "name": str(index),
            "path": path,
            "type": f"sentence_transformers.models.{kind}",
        }
        for index, (kind, path) in enumerate(subfolders.items())
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir(exist_ok=True)
    pooling = {"word_embedding_dimension": width, "pooling_mode_mean_tokens": True}
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(pooling))
