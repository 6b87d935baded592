"""An embedder that takes its rows end to end, with no padding and no change to the model's code."""

import copy
import dataclasses
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from lengthwise.exporter.annotation import BATCH, Annotation, Batching, Input
from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.passes.kernels.operators import packed_attention
from lengthwise.exporter.sources.huggingface.embedder import Embedder
from lengthwise.exporter.sources.huggingface.encoder import TOKENS
from lengthwise.exporter.sources.huggingface.pooling import pool_packed
from lengthwise.exporter.target import Target

_ATTENTION = "lengthwise_packed"

# A CPU gains nothing from more tokens at once, and callers would only wait longer.
_CPU_TOKENS = 512
_FLASH_CAPABILITY = (8, 0)
_FLASH_HEAD_WIDTHS = range(8, 257, 8)


class PackedEmbedder(nn.Module):
    """[total] per token, and int32 offsets [rows + 1] -> float32 [rows, width].

    Cells past the last offset reach no row. The output of an empty row means nothing.
    """

    def __init__(self, padded: Embedder, longest: int) -> None:
        super().__init__()
        # Copied, because the choice of attention is in a configuration that every layer shares.
        encoder: Any = copy.deepcopy(padded.encoder)
        encoder.set_attn_implementation(_ATTENTION)
        self.encoder = encoder
        self.modes = padded.modes
        self.head = copy.deepcopy(padded.head)
        self.width = padded.width
        self.longest = longest

    def forward(
        self,
        positions: Tensor,
        offsets: Tensor,
        input_ids: Tensor,
        attention_mask: Tensor,
        token_type_ids: Tensor | None = None,
    ) -> Tensor:
        """The mask is an input only so that callers may send a tokenizer's."""
        types = {} if token_type_ids is None else {"token_type_ids": token_type_ids[None]}
        tokens = self.encoder(
            input_ids=input_ids[None],
            position_ids=self._position_ids(input_ids, positions)[None],
            row_offsets=offsets,
            longest_row=self.longest,
            **types,
        )[0]
        vectors: Tensor = self.head(pool_packed(self.modes, tokens[0], positions, offsets))
        return vectors[:, : self.width].contiguous()

    def _position_ids(self, input_ids: Tensor, positions: Tensor) -> Tensor:
        pad: int | None = self.encoder.embeddings.position_embeddings.padding_idx
        if pad is None:
            return positions
        # RoBERTa counts on from `pad`, and skips any token with that id, even inside a row.
        counted = (input_ids != pad).long()
        running = counted.cumsum(0)
        row_starts = torch.arange(positions.shape[0], device=positions.device) - positions
        return (running - (running - counted)[row_starts]) * counted + pad


def obstacle(embedder: Embedder, target: Target) -> str | None:
    """Why this model cannot run packed on `target`, or None if it can."""
    config: Any = embedder.encoder.config
    if config.model_type == "mpnet":
        return "MPNet adds a bias to its attention in code that cannot be replaced"
    if getattr(config, "is_decoder", False):
        return "its attention is causal"
    if target.device == "cpu":
        return None
    if target.dtype == "float32":
        return "flash attention needs float16 or bfloat16"
    if config.hidden_size // config.num_attention_heads not in _FLASH_HEAD_WIDTHS:
        return "flash attention needs heads whose width is a multiple of 8, up to 256"
    if torch.cuda.get_device_capability(target.device) < _FLASH_CAPABILITY:
        return "flash attention needs a GPU of compute capability 8.0 or later"
    return None


def pack_embedder(
    embedder: Embedder, annotation: Annotation, target: Target
) -> tuple[PackedEmbedder, Annotation]:
    """The packed form of what `load_embedder` returned. Callers see no difference."""
    if reason := obstacle(embedder, target):
        raise ExportError(f"this model cannot run packed: {reason}. Pass --layout padded.")
    longest = annotation.lengths[TOKENS].max
    derived = (
        Input("positions", "int64", (BATCH, TOKENS), derive="positions"),
        Input("offsets", "int32", (), derive="offsets", of=TOKENS),
    )
    on_cpu = target.device == "cpu"
    packed = dataclasses.replace(
        annotation,
        inputs=(*derived, *annotation.inputs),
        layout="packed",
        batching=(
            Batching(max_elements=max(_CPU_TOKENS, longest))
            if on_cpu
            else Batching(spare_rows=True)
        ),
    )
    return PackedEmbedder(embedder, longest).eval(), packed


def _attend(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: None, **options: Any
) -> tuple[Tensor, None]:
    """transformers' attention interface: [1, heads, total, width] -> [1, total, heads, width]."""
    q, k, v = (tensor.squeeze(0).transpose(0, 1) for tensor in (query, key, value))
    offsets, longest, scale = options["row_offsets"], options["longest_row"], options["scaling"]
    if query.is_cuda:
        mixed = torch.ops.aten._flash_attention_forward(
            q, k, v, offsets, offsets, longest, longest, 0.0, False, False, scale=scale
        )[0]
    else:
        mixed = packed_attention(q.float(), k.float(), v.float(), offsets, scale).to(query.dtype)
    return mixed.unsqueeze(0), None


transformers.AttentionInterface.register(_ATTENTION, _attend)
