"""Small random models, saved by the real sentence-transformers."""

import json
from pathlib import Path

import tokenizers
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

WIDTH = 16
VOCABULARY = 50
POSITIONS = 42


def save_tiny_model(folder: Path, family="bert", pooling="mean", head=(), **options) -> Path:
    torch.manual_seed(0)
    sizes = {
        "vocab_size": VOCABULARY,
        "hidden_size": WIDTH,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "max_position_embeddings": POSITIONS,
        "hidden_dim" if family == "distilbert" else "intermediate_size": 2 * WIDTH,
        # Large weights make attention uneven, so that a wrong mask or position shows.
        "initializer_range": 0.3,
    }
    if family in ("roberta", "xlm-roberta", "camembert"):
        sizes["type_vocab_size"] = 1
    encoder = folder.with_name(f"{folder.name}-encoder")
    config = transformers.AutoConfig.for_model(family, **sizes)
    transformers.AutoModel.from_config(config).save_pretrained(encoder)
    _tokenizer().save_pretrained(encoder)

    stages = [modules.Transformer(str(encoder)), modules.Pooling(WIDTH, pooling), *head]
    model = SentenceTransformer(modules=stages, device="cpu", **options)
    model.save(str(folder), create_model_card=False)
    return folder


def edit_json(path: Path, **changes) -> None:
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def _tokenizer():
    words = tokenizers.models.WordLevel({"[PAD]": 0, "[UNK]": 1}, unk_token="[UNK]")
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), pad_token="[PAD]", unk_token="[UNK]"
    )
