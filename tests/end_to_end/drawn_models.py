"""Tiny models whose settings are drawn at random, each beside its own library's answers."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from sentence_transformers import (
    CrossEncoder,
    MultiVectorEncoder,
    SentenceTransformer,
    SparseEncoder,
)
from sentence_transformers.sentence_transformer import modules
from sentence_transformers.sparse_encoder.modules import SpladePooling
from text_models import LONG, WIDTH, make_tokenizer, save_network

QUERY = "How does a Canal lock work?"
TEXTS = ["The Ferry waits, as ever.", LONG, " Caf\xe9 na\xefve  bees\tswarming, unquestionably "]


@dataclass(frozen=True)
class Drawn:
    # Texts, or pairs of them.
    items: list
    parameters: dict
    # One item -> its answer, in the form that the server gives.
    library: Callable


def draw(task: str, folder: Path, seed: int) -> Drawn:
    """Saves the model in `folder`."""
    chooser = random.Random(f"{task} {seed}")
    names = ["input_ids", "attention_mask", *chooser.choice([[], ["token_type_ids"]])]
    tokenizer = make_tokenizer(
        model_max_length=chooser.randint(40, 60),
        do_lower_case=chooser.choice([False, True]),
        padding_side=chooser.choice(["left", "right"]),
        truncation_side="right"
        if task in ("tagging", "question-answering")
        else chooser.choice(["left", "right"]),
        model_input_names=names,
    )
    return _MAKERS[task](chooser, folder, tokenizer)


def _with_prompts(chooser) -> dict:
    prompts = {"query": "Ask: ", "document": chooser.choice(["", "tell: "]), "other": "So, "}
    return {"prompts": prompts, "default_prompt_name": chooser.choice([None, "query", "other"])}


def _with_lengths(chooser, encoder):
    encoder.query_length, encoder.document_length = (chooser.choice([None, n]) for n in (12, 30))
    return encoder


def _in_a_role(chooser, model, folder, **options):
    """The parameters, and the library's call that they stand for."""
    model.save(str(folder), create_model_card=False)
    model = type(model)(str(folder), device="cpu")
    parameters, encode = chooser.choice(
        [
            ({}, model.encode),
            ({"input_type": "query"}, model.encode_query),
            ({"input_type": "search_document"}, model.encode_document),
            ({"prompt_name": "other"}, partial(model.encode, prompt_name="other")),
        ]
    )
    return parameters, partial(encode, **options)


def _embedder(chooser, folder, tokenizer) -> Drawn:
    encoder = modules.Transformer(save_network(folder, "embedding", tokenizer))
    pooling = modules.Pooling(WIDTH, chooser.choice(["mean", "cls", "max", "lasttoken"]))
    similarity = chooser.choice(["cosine", "dot", "euclidean"])
    stages = [
        _with_lengths(chooser, encoder),
        pooling,
        *chooser.choice([[], [modules.Normalize()]]),
    ]
    model = SentenceTransformer(
        modules=stages, similarity_fn_name=similarity, **_with_prompts(chooser)
    )
    size = chooser.choice([WIDTH, 5])
    options = {"normalize_embeddings": similarity == "cosine", "truncate_dim": size}
    parameters, encode = _in_a_role(chooser, model, folder, **options)
    return Drawn(TEXTS, parameters | {"dimensions": size}, lambda text: encode(text).tolist())


def _sparse(chooser, folder, tokenizer) -> Drawn:
    root = save_network(folder, "sparse-embedding", tokenizer)
    encoder = _with_lengths(chooser, modules.Transformer(root, transformer_task="fill-mask"))
    stages = [encoder, SpladePooling(chooser.choice(["max", "sum"]))]
    model = SparseEncoder(
        modules=stages, max_active_dims=chooser.choice([None, 7, 20]), **_with_prompts(chooser)
    )
    parameters, encode = _in_a_role(chooser, model, folder)

    def library(text):
        values = encode(text).to_dense().tolist()
        return [{"index": index, "value": x} for index, x in enumerate(values) if x]

    return Drawn(TEXTS, parameters, library)


def _colbert(chooser, folder, tokenizer) -> Drawn:
    model = MultiVectorEncoder(save_network(folder, "embedding", tokenizer))
    model[0].query_expansion, model[2].skiplist_words = None, [",", "."]
    _with_lengths(chooser, model[0])
    model.save(str(folder), create_model_card=False)
    role = chooser.choice(["query", "document"])
    encode = getattr(MultiVectorEncoder(str(folder)), f"encode_{role}")
    return Drawn(TEXTS, {"input_type": role}, lambda text: encode(text).tolist())


def _reranker(chooser, folder, tokenizer) -> Drawn:
    activation = chooser.choice([torch.nn.Sigmoid, torch.nn.Tanh, torch.nn.Identity])()
    model = CrossEncoder(
        save_network(folder, "reranking", tokenizer),
        activation_fn=activation,
        **_with_prompts(chooser),
    )
    model.save(str(folder), create_model_card=False)
    # Left to themselves, the routes for reranking bound a score that the library does not.
    parameters = {"raw_scores": True} if isinstance(activation, torch.nn.Identity) else {}
    predict = CrossEncoder(str(folder)).predict
    return Drawn(
        [(QUERY, text) for text in TEXTS], parameters, lambda pair: {"score": float(predict(pair))}
    )


def _classifier(chooser, folder, tokenizer) -> Drawn:
    kind = chooser.choice([None, "regression", "multi_label_classification"])
    labels = ["sad", "so so", "glad"][: chooser.choice([1, 3]) if kind == "regression" else 3]
    root = save_network(
        folder, "classification", tokenizer, problem_type=kind, id2label=dict(enumerate(labels))
    )
    pipeline = transformers.pipeline("text-classification", root)
    parameters = {"top_k": chooser.randint(1, 3)} | chooser.choice(
        [{}, {}, {"function_to_apply": "sigmoid"}]
    )
    items = chooser.choice([TEXTS, [(QUERY, text) for text in TEXTS]])

    def library(item):
        given = {"text": item} if isinstance(item, str) else {"text": item[0], "text_pair": item[1]}
        return pipeline([given], truncation=True, **parameters)[0]

    return Drawn(items, parameters, library)


def _tagger(chooser, folder, tokenizer) -> Drawn:
    pipeline = transformers.pipeline(
        "token-classification", save_network(folder, "tagging", tokenizer)
    )
    # The pipeline pads its last window, and padding at the left would move that window's positions.
    pipeline.tokenizer.padding_side = "right"
    parameters = {"aggregation_strategy": chooser.choice(["simple", "first", "max", "average"])}
    # With no stride, windows share a quarter of the tokens that they have room for.
    stride = chooser.choice([None, 6])
    usual = {"stride": stride or (tokenizer.model_max_length - 2) // 4}
    asked = parameters | ({"stride": stride} if stride else {})
    return Drawn(TEXTS, asked, lambda text: pipeline(text, **parameters, **usual))


def _answerer(chooser, folder, tokenizer) -> Drawn:
    root = save_network(folder, "question-answering", tokenizer)
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(root)
    longest, is_reversed = chooser.randint(1, 6), tokenizer.padding_side == "left"

    def library(pair):
        """transformers 5 has no such pipeline, so this is the best span of its model's logits."""
        given = tokenizer(*pair[:: -1 if is_reversed else 1], return_tensors="pt")
        inside = [i for i, part in enumerate(given.sequence_ids()) if part == (not is_reversed)]
        starts, ends = (x[0, inside].detach().numpy() for x in model(**given).values())
        spans = np.tril(np.triu(np.exp(starts[:, None] + ends)), longest - 1)
        first, last = (given.token_to_chars(inside[x]) for x in divmod(spans.argmax(), len(inside)))
        return {"start": first.start, "end": last.end, "answer": pair[1][first.start : last.end]}

    items = [("Who waits?", text) for text in (TEXTS[0], "A boat waits here.")]
    return Drawn(items, {"max_answer_len": longest, "align_to_words": False}, library)


_MAKERS = {
    "embedding": _embedder,
    "sparse-embedding": _sparse,
    "token-embedding": _colbert,
    "reranking": _reranker,
    "classification": _classifier,
    "tagging": _tagger,
    "question-answering": _answerer,
}
TASKS = tuple(_MAKERS)
