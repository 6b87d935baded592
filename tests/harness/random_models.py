"""sentence-transformers folders with seeded random weights, for where no hub is in reach."""

import json
from pathlib import Path
from string import ascii_lowercase

import torch
import transformers

transformers.logging.disable_progress_bar()

# The ids that `word` spells. The others are BERT's markers, or unused.
WORDS = range(1000, 30522)

_MARKERS = {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]"}
_POOLING_KEYS = {"mean": "pooling_mode_mean_tokens", "lasttoken": "pooling_mode_lasttoken"}


def save_random_bert(folder: Path, *, layers: int, width: int, heads: int) -> None:
    config = transformers.BertConfig(
        num_hidden_layers=layers,
        hidden_size=width,
        intermediate_size=4 * width,
        num_attention_heads=heads,
    )
    save_random_embedder(folder, config)


def save_random_embedder(
    folder: Path, config: transformers.PretrainedConfig, pooling: str = "mean"
) -> None:
    """It pools as EagerEmbedder does, and has no tokenizer."""
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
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
    modes = {key: name == pooling for name, key in _POOLING_KEYS.items()}
    settings = {"word_embedding_dimension": config.hidden_size, **modes}
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(settings))


def word(index: int) -> str:
    return "".join(ascii_lowercase[index // 26**place % 26] for place in range(4))


def save_word_tokenizer(folder: Path) -> None:
    """BERT's tokenizer, with a made-up word for each id."""
    tokens = [word(i) if i in WORDS else _MARKERS.get(i, f"[unused{i}]") for i in range(WORDS.stop)]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    names = ["input_ids", "attention_mask"]
    transformers.BertTokenizer(vocab=vocabulary, model_input_names=names).save_pretrained(folder)
