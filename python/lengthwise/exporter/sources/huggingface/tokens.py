"""The inputs of a model that takes token ids, whatever is put on top of it."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
import transformers
from torch import nn

from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.sources.description import Description, describe
from lengthwise.exporter.sources.huggingface.source import Source
from lengthwise.exporter.sources.huggingface.tokenizer_choice import tokenizers_as_chosen

TOKENS = "l_tok"
SHAPE = f"(b, {TOKENS})"

# The most that a module takes by default. It takes more only if its library reads more.
_LONGEST = 2048
_LONGEST_READ = 8192


def token_inputs(model: Any, tokenizer: Any, takes_mask: bool = True) -> dict[str, Any]:
    """`model` and `tokenizer`, which may be None, are from transformers."""
    config = model.config.get_text_config()
    count, pad = config.vocab_size, getattr(config, "pad_token_id", None)
    is_token = isinstance(pad, int) and 0 <= pad < count
    inputs: dict[str, Any] = {
        "input_ids": {"shape": SHAPE, "range": (0, count - 1), "pad": pad if is_token else 0}
    }
    if takes_mask:
        inputs["attention_mask"] = {"shape": SHAPE, "dtype": "int64", "derive": "mask"}
    takes_types = "token_type_ids" in inspect.signature(model.forward).parameters
    if takes_mask and takes_types and (types := _type_count(config, tokenizer)) > 1:
        inputs["token_type_ids"] = {"shape": SHAPE, "range": (0, types - 1), "default": 0}
    return inputs


def _type_count(config: Any, tokenizer: Any) -> int:
    """A table with one type leaves the caller nothing to choose. GPT-2 and XLNet have no table."""
    if (stated := getattr(config, "type_vocab_size", None)) is not None:
        return int(stated)
    made = tokenizer("a", "b").get("token_type_ids") if tokenizer is not None else None
    return 0 if made is None else max(2, int(max(made)) + 1)


def reach(source: Source, model: Any, stated: object) -> int | None:
    """Where a text is cut: as its library has `stated`, or sooner for the model or the user."""
    # A tokenizer with no limit states a huge one.
    own = stated if isinstance(stated, int) and stated < 2**31 else None
    chosen = source.longest and source.length(source.longest)["max"]
    return min(filter(None, (own, _positions(model), chosen)), default=None)


def describe_tokens(
    source: Source, module: nn.Module, model: Any, inputs: Mapping[str, Any], reads: int | None
) -> Description:
    """`module` wraps `model`, or is it. Its library `reads` so many tokens of a text."""
    positions = _positions(model)
    if source.longest and positions and source.longest > positions:
        raise ExportError(f"{source.files.source} has {positions} positions. Lower --max-length.")
    wanted = (positions if "embedding" in source.task else None) or reads or 0
    most = _LONGEST if source.task == "next-token" else min(max(_LONGEST, wanted), _LONGEST_READ)
    length = source.length(min(positions or most, most))
    example = {"input_ids": torch.zeros(source.example_size(16, length), dtype=torch.int64)}
    return describe(module, inputs, example, {TOKENS: length})


def load_tokenizer(source: Source) -> Any | None:
    """None if the model has none."""
    try:
        with tokenizers_as_chosen(source):
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                source.files.root, trust_remote_code=source.trust_remote_code
            )
    except (OSError, ValueError, TypeError, ImportError):
        return None
    return tokenizer if has_words(tokenizer) else None


def has_words(tokenizer: Any) -> bool:
    """Without a vocabulary, transformers makes a tokenizer that has none."""
    return len(tokenizer) > len(tokenizer.all_special_tokens)


def last_token_is_pooled(model: Any) -> None:
    """A decoder's classifier finds a row's end by the pad id, and refuses a batch if it has none.

    Alone, such a model reads the last token, as it does if no token can be the pad.
    """
    config = model.config.get_text_config()
    if getattr(config, "pad_token_id", 0) is None:
        vars(config)["pad_token_id"] = -1


def _positions(model: Any) -> int | None:
    positions: int | None = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    if positions and (pad := getattr(table, "padding_idx", None)) is not None:
        # RoBERTa and its kin count on from the row that they keep for padding.
        positions -= pad + 1
    return positions if positions and positions > 0 else None
