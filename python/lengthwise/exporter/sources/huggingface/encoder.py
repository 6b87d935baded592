"""A BERT-family encoder and the inputs that it takes, whatever task is put on top."""

import re
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from lengthwise.exporter.annotation import BATCH, Input, Length
from lengthwise.exporter.errors import ExportError, explained
from lengthwise.exporter.sources.huggingface.files import ModelFiles

TOKENS = "l_tok"

# Values of `model_type`. MiniLM, E5 and BGE are "bert" or "xlm-roberta".
FAMILIES = ("bert", "camembert", "distilbert", "mpnet", "roberta", "xlm-roberta")

# Weights that a model may lack: a bare encoder's pooler, and one that only training reads.
_UNREAD = re.compile(r"^pooler\.|\.masked_spec_embed$")


@dataclass(frozen=True)
class Encoder:
    """`inputs` are named after the keyword arguments of `model`."""

    model: torch.nn.Module
    inputs: tuple[Input, ...]
    length: Length
    width: int


def load_encoder(files: ModelFiles, subfolder: str) -> Encoder:
    family = files.read_settings(subfolder, "config.json").get("model_type")
    if family not in FAMILIES:
        found = f"is a '{family}' model" if family else "has no config.json with a model_type"
        raise ExportError(f"{files.source} {found}. Choose one of: {', '.join(FAMILIES)}.")
    model = load_pretrained(transformers.AutoModel, files, subfolder)
    # No embedding reads BERT's own pooler, so its weights stay out of the package.
    model.pooler = None

    # RoBERTa and MPNet keep a row of the position table for padding and count on from the next,
    # and they find the padding by its id, not by the mask.
    positions = model.embeddings.position_embeddings
    counts_from_pad = positions.padding_idx is not None
    first_position = positions.padding_idx + 1 if counts_from_pad else 0
    pad = positions.padding_idx if counts_from_pad else model.config.pad_token_id or 0

    shape = (BATCH, TOKENS)
    inputs = [
        Input("input_ids", "int64", shape, range=(0, model.config.vocab_size - 1), pad=pad),
        Input("attention_mask", "int64", shape, derive="mask"),
    ]
    # A table with one type leaves the caller nothing to choose.
    if (types := getattr(model.config, "type_vocab_size", 0)) > 1:
        inputs.append(Input("token_type_ids", "int64", shape, range=(0, types - 1), default=0))
    length = Length(max=positions.num_embeddings - first_position)
    return Encoder(model, tuple(inputs), length, model.config.hidden_size)


def load_pretrained(loader: Any, files: ModelFiles, subfolder: str) -> Any:
    """`loader` is one of the Auto classes of transformers. The model is in float32."""
    files.fetch_weights(subfolder)
    with explained(f"cannot load {files.source}", "Save or download the model again."):
        model, report = loader.from_pretrained(
            files.root / subfolder,
            dtype=torch.float32,
            output_loading_info=True,
            trust_remote_code=False,
        )
    # transformers fills gaps with random numbers, which would serve nonsense without a sign.
    if missing := sorted(key for key in report["missing_keys"] if not _UNREAD.search(key)):
        raise ExportError(
            f"{files.source} lacks {len(missing)} weights that its config.json calls for, such as "
            f"{missing[0]}. Save or download the model again, or check --task."
        )
    return model
