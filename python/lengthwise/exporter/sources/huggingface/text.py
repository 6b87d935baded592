"""Text models that transformers alone defines: a head on an encoder or on a decoder."""

import inspect
from typing import Any

import transformers
from torch import Tensor, nn

from lengthwise.exporter.sources.description import Description
from lengthwise.exporter.sources.huggingface import tokens
from lengthwise.exporter.sources.huggingface.catalog import PAIR_TASKS, saved_class
from lengthwise.exporter.sources.huggingface.source import Source
from lengthwise.exporter.sources.huggingface.tokenizer import Library, with_text
from lengthwise.exporter.sources.huggingface.weights import load_pretrained

_LOADERS = {
    "classification": "AutoModelForSequenceClassification",
    "tagging": "AutoModelForTokenClassification",
    "question-answering": "AutoModelForQuestionAnswering",
}


class NextToken(nn.Module):
    """Token ids [b, l] -> the scores of the token after the last, [b, vocabulary]."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        can_skip = "logits_to_keep" in inspect.signature(model.forward).parameters
        self._options = {"logits_to_keep": 1} if can_skip else {}

    def forward(self, input_ids: Tensor) -> dict[str, Tensor]:
        return {"logits": self.model(input_ids, use_cache=False, **self._options).logits[:, -1]}


class TextTower(nn.Module):
    """The text half of a model such as CLIP."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> dict[str, Tensor]:
        given = {"input_ids": input_ids, "attention_mask": attention_mask}
        if hasattr(self.model, "get_text_features"):
            return {"embedding": self.model.get_text_features(**given).pooler_output}
        return {"embedding": self.model(**given).text_embeds}


def with_head(source: Source) -> Description:
    model = load_pretrained(getattr(transformers, _LOADERS[source.task]), source)
    inputs = tokens.token_inputs(model)
    tokens.last_token_is_pooled(model)
    described = _described(source, model, model, inputs)
    if source.task == "question-answering":
        return described.with_outputs(start_logits={}, end_logits={})
    return described.with_outputs(logits=labelled(model.config, source.task == "tagging"))


def next_token(source: Source) -> Description:
    model = load_pretrained(transformers.AutoModelForCausalLM, source)
    return _described(source, NextToken(model), model, tokens.token_inputs(model, takes_mask=False))


def text_tower(source: Source) -> Description:
    model = load_pretrained(tower_class(source, "TextModelWithProjection"), source)
    inputs = tokens.token_inputs(model)
    inputs.pop("token_type_ids", None)
    return _described(source, TextTower(model), model, inputs)


def tower_class(source: Source, ending: str) -> Any:
    """A tower that was saved alone keeps its projection only in its own class."""
    saved = saved_class(source.files)
    return getattr(transformers, saved if saved.endswith(ending) else "AutoModel")


def labelled(config: Any, is_exclusive: bool = False) -> dict[str, Any]:
    """The labels of a classifier's output, and the activation that transformers' pipeline uses."""
    kind = getattr(config, "problem_type", None)
    is_independent = kind == "multi_label_classification" or config.num_labels == 1
    activation = "none" if kind == "regression" else "sigmoid" if is_independent else "softmax"
    return {
        "activation": "softmax" if is_exclusive else activation,
        "labels": [str(config.id2label.get(index, index)) for index in range(config.num_labels)],
    }


def _described(source: Source, module: nn.Module, model: Any, inputs: Any) -> Description:
    tokenizer: Any = tokens.load_tokenizer(source)
    stated = source.files.read_settings("tokenizer_config.json").get("model_max_length")
    most = tokens.most_tokens(getattr(tokenizer, "model_max_length", stated))
    library = Library(
        tokenizer,
        lambda texts, _: tokenizer(*texts, truncation=most is not None),
        max_tokens=most,
        takes_pairs=source.task in PAIR_TASKS,
    )
    # SigLIP's is one: with no mask, the model was trained on texts that are padded to one length.
    names = getattr(tokenizer, "model_input_names", ["attention_mask"])
    is_padded = isinstance(module, TextTower) and "attention_mask" not in names
    return with_text(
        tokens.describe_tokens(source, module, model, inputs),
        library,
        unavailable="its library pads every text to one length" if is_padded else "",
    )
