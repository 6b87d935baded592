"""Text models that transformers alone defines: a head on an encoder or on a decoder."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import transformers
from torch import Tensor, nn

from lengthwise.exporter.samples import answers
from lengthwise.exporter.sources.description import Description
from lengthwise.exporter.sources.huggingface import pipelines, tokens
from lengthwise.exporter.sources.huggingface.catalog import saved_class
from lengthwise.exporter.sources.huggingface.library import Asked, Library
from lengthwise.exporter.sources.huggingface.source import Source
from lengthwise.exporter.sources.huggingface.tokenizer import with_text
from lengthwise.exporter.sources.huggingface.weights import load_pretrained

# (the model, its tokenizer, a text) -> what its library answers.
_Answerer = Callable[[Any, Any, Asked], answers.Answer]

_HEADS: dict[str, tuple[str, _Answerer]] = {
    "classification": ("AutoModelForSequenceClassification", pipelines.classified),
    "tagging": ("AutoModelForTokenClassification", pipelines.tagged),
    "question-answering": ("AutoModelForQuestionAnswering", pipelines.spanned),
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
    loader, answerer = _HEADS[source.task]
    model = load_pretrained(getattr(transformers, loader), source)
    tokens.last_token_is_pooled(model)
    described = _described(source, model, model, answerer)
    if source.task == "question-answering":
        return described.with_outputs(start_logits={}, end_logits={})
    return described.with_outputs(logits=pipelines.labelled(model.config, source.task == "tagging"))


def next_token(source: Source) -> Description:
    model = load_pretrained(transformers.AutoModelForCausalLM, source)
    return _described(source, NextToken(model), model, None)


def text_tower(source: Source) -> Description:
    model = load_pretrained(tower_class(source, "TextModelWithProjection"), source)
    return _described(source, TextTower(model), model, _embedded)


def tower_class(source: Source, ending: str) -> Any:
    """A tower that was saved alone keeps its projection only in its own class."""
    saved = saved_class(source.files)
    return getattr(transformers, saved if saved.endswith(ending) else "AutoModel")


def _embedded(model: Any, tokenizer: Any, asked: Asked) -> answers.Answer:
    given = tokenizer(*asked.texts, truncation=True, return_tensors="pt")
    [vector] = TextTower(model)(given["input_ids"], given["attention_mask"])["embedding"]
    return answers.Embedding(vector / vector.norm())


def _described(
    source: Source, module: nn.Module, model: Any, answerer: _Answerer | None
) -> Description:
    tokenizer: Any = tokens.load_tokenizer(source)
    inputs = tokens.token_inputs(model, tokenizer, takes_mask=not isinstance(module, NextToken))
    if isinstance(module, TextTower):
        inputs.pop("token_type_ids", None)
    stated = source.files.read_settings("tokenizer_config.json").get("model_max_length")
    most = tokens.reach(source, model, getattr(tokenizer, "model_max_length", stated))
    if tokenizer is not None and most:
        tokenizer.model_max_length = most
    library = Library(
        tokenizer=tokenizer,
        preprocess=partial(pipelines.encoded, source.task, tokenizer),
        answer=partial(answerer, model, tokenizer) if answerer else None,
        parameters=pipelines.PARAMETERS.get(source.task, {}),
        max_tokens=most,
        context_first=source.task == "question-answering"
        and pipelines.context_comes_first(tokenizer),
    )
    # SigLIP's is one: with no mask, the model was trained on texts that are padded to one length.
    names = getattr(tokenizer, "model_input_names", ["attention_mask"])
    is_padded = isinstance(module, TextTower) and "attention_mask" not in names
    return with_text(
        tokens.describe_tokens(source, module, model, inputs, most),
        source,
        library,
        unavailable="its library pads every text to one length" if is_padded else "",
    )
