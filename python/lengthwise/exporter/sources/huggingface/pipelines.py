"""What transformers' pipelines answer, for a model with a head."""

from collections.abc import Mapping
from typing import Any

import torch
import transformers

from lengthwise.exporter.samples import answers
from lengthwise.exporter.sources.huggingface.library import Asked

# The server's for each task, under which its answer is the one here.
PARAMETERS: Mapping[str, Mapping[str, Any]] = {
    "tagging": {"aggregation_strategy": "none", "ignore_labels": []},
    "question-answering": {"align_to_words": False},
}
_LONGEST_SPAN = 15


def labelled(config: Any, is_exclusive: bool = False) -> dict[str, Any]:
    """The labels of a classifier's output, and the activation that transformers' pipeline uses."""
    kind = getattr(config, "problem_type", None)
    is_independent = kind == "multi_label_classification" or config.num_labels == 1
    activation = "none" if kind == "regression" else "sigmoid" if is_independent else "softmax"
    return {
        "activation": "softmax" if is_exclusive else activation,
        "labels": [str(config.id2label.get(index, index)) for index in range(config.num_labels)],
    }


def in_label_order(config: Any, logits: torch.Tensor, scored: list[Any]) -> answers.Labels:
    """`scored` is a pipeline's list, best first. Labels may repeat, so the logits place it."""
    scores = torch.empty_like(logits)
    scores[logits.argsort(descending=True)] = torch.tensor([entry["score"] for entry in scored])
    return answers.Labels(scores, **labelled(config))


def context_comes_first(tokenizer: Any) -> bool:
    """As question answerers are trained, and as the pipeline of transformers 4 ran them."""
    return getattr(tokenizer, "padding_side", None) == "left"


def encoded(task: str, tokenizer: Any, asked: Asked, **options: Any) -> Any:
    is_reversed = task == "question-answering" and context_comes_first(tokenizer)
    return tokenizer(*asked.texts[:: -1 if is_reversed else 1], truncation=True, **options)


def classified(model: Any, tokenizer: Any, asked: Asked) -> answers.Answer:
    pipeline: Any = transformers.TextClassificationPipeline(
        model=model, tokenizer=tokenizer, device="cpu"
    )
    text = dict(zip(("text", "text_pair"), asked.texts, strict=False))
    outputs = pipeline.forward(pipeline.preprocess(text, truncation=True))
    scored = pipeline.postprocess(outputs, top_k=None, _legacy=False)
    return in_label_order(model.config, outputs["logits"][0], scored)


def tagged(model: Any, tokenizer: Any, asked: Asked) -> answers.Answer:
    pipeline: Any = transformers.TokenClassificationPipeline(
        model=model, tokenizer=tokenizer, device="cpu"
    )
    tokens = pipeline(asked.texts[0], ignore_labels=[])
    return answers.Tags(
        torch.tensor([float(token["score"]) for token in tokens]),
        [int(token["index"]) for token in tokens],
        labelled(model.config)["labels"],
    )


def spanned(model: Any, tokenizer: Any, asked: Asked) -> answers.Answer:
    """transformers 5 has no such pipeline, so this is the best span of the model's own logits."""
    given = encoded("question-answering", tokenizer, asked, return_tensors="pt")
    outputs, context = model(**given), int(not context_comes_first(tokenizer))
    offsets = zip(given.encodings[0].offsets, given.sequence_ids(), strict=True)
    return answers.Span(
        torch.cat([outputs.start_logits, outputs.end_logits]),
        [offset if part == context else None for offset, part in offsets],
        _LONGEST_SPAN,
    )
