"""Embeddings in plain PyTorch. Importing this takes seconds.

It shares no code with the exporter, so that it can judge the exporter's results.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

transformers.logging.disable_progress_bar()


class EagerEmbedder:
    """One unpadded sequence -> one vector at unit length, in float32.

    `pooling` is `mean`, of its token vectors, or `lasttoken`.
    """

    def __init__(self, source: str | Path, device: str = "cpu", pooling: str = "mean") -> None:
        self._pooled = {"mean": slice(None), "lasttoken": slice(-1, None)}[pooling]
        self._device = device
        self._model = transformers.AutoModel.from_pretrained(source, dtype=torch.float32)
        self._model.to(device).eval()

    @torch.inference_mode()
    def __call__(
        self, input_ids: Sequence[int], token_type_ids: Sequence[int] | None = None
    ) -> NDArray[np.float32]:
        types = {} if token_type_ids is None else {"token_type_ids": self._row(token_type_ids)}
        ids = self._row(input_ids)
        tokens = self._model(input_ids=ids, attention_mask=torch.ones_like(ids), **types)[0]
        mean = tokens[0, self._pooled].mean(dim=0)
        return np.asarray((mean / mean.norm()).cpu(), dtype=np.float32)

    def _row(self, values: Sequence[int]) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.int64, device=self._device)[None]
