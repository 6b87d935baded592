"""Embedders and rerankers, as sentence-transformers loads and runs them.

The library's own modules are traced, so any pooling, head or output that it offers is matched.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import sentence_transformers
import torch
from sentence_transformers.sentence_transformer import modules
from torch import Tensor, nn

from lengthwise.exporter.errors import ExportError, explained
from lengthwise.exporter.samples import answers
from lengthwise.exporter.samples.check import relative_error
from lengthwise.exporter.sources.description import Description
from lengthwise.exporter.sources.huggingface import tokens
from lengthwise.exporter.sources.huggingface.library import Asked, Library
from lengthwise.exporter.sources.huggingface.pipelines import labelled
from lengthwise.exporter.sources.huggingface.source import Source
from lengthwise.exporter.sources.huggingface.tokenizer import with_text
from lengthwise.exporter.sources.huggingface.weights import loading

_CLASSES = {
    "embedding": "SentenceTransformer",
    "sparse-embedding": "SparseEncoder",
    "token-embedding": "MultiVectorEncoder",
    "reranking": "CrossEncoder",
}
_ACTIVATIONS = {nn.Identity: "none", nn.Sigmoid: "sigmoid", nn.Tanh: "tanh", nn.Softmax: "softmax"}
_QUERY, _PASSAGE = "What does the ferry wait for?", "The Ferry waits, as ever, for the last bus."
_TOLERANCE = 1e-4
# The input that marks the tokens that are added to a ColBERT query.
_EXPANSION = "expansion"


class Pipeline(nn.Module):
    """Token ids [b, l] -> what the library makes of them. `options` are its other features."""

    def __init__(self, model: Any, task: str, options: Mapping[str, Any]) -> None:
        super().__init__()
        self.model = model
        self.task = task
        self.options = options

    def forward(self, **given: Tensor) -> dict[str, Tensor]:
        if _EXPANSION in given:
            given["attention_mask"] = given["attention_mask"] * (1 - given.pop(_EXPANSION))
        features = self.model({**given, **self.options})
        if self.task == "reranking":
            return {"logits": features["scores"]}
        if self.task == "token-embedding":
            kept = features["attention_mask"] != 0
            return {"embeddings": features["token_embeddings"], "kept": kept}
        width = getattr(self.model, "truncate_dim", None)
        return {"embedding": features["sentence_embedding"][:, :width]}


def with_pipeline(source: Source) -> Description:
    model = _load(source)
    encoder = model.transformers_model
    if encoder is None:
        raise ExportError(
            f"{source.files.source} has no transformer, so its rows are not token ids of one "
            "length. Export it from Python with lengthwise.export."
        )
    tokenizer = model.tokenizer if tokens.has_words(model.tokenizer) else None
    inputs = tokens.token_inputs(encoder, tokenizer)
    if most := tokens.reach(source, encoder, model.max_seq_length):
        _cut_at(model, most)
    tokens.last_token_is_pooled(encoder)
    problem = f"sentence-transformers cannot run {source.files.source}"
    with torch.no_grad(), explained(problem, "Check --task, or save the model again."):
        features = model.preprocess([_probe(source.task)])
        options = {k: v for k, v in features.items() if isinstance(v, str | int)}
        if source.task == "token-embedding" and _hides_tokens(model):
            inputs[_EXPANSION] = {"shape": tokens.SHAPE, "range": (0, 1), "default": 0}
        pipeline = Pipeline(model, source.task, options)
        _require_answers_to_texts(pipeline, list(inputs), source)
    meaning = _meaning(model, source)
    described = tokens.describe_tokens(source, pipeline, encoder, inputs, most)
    described = with_text(described, source, _library(model, tokenizer, source.task, most, meaning))
    if source.task == "embedding" and not _by_cosine(model):
        described = described.with_source(similarity=model.similarity_fn_name)
    for stage in model:
        if isinstance(stage, modules.Pooling) and isinstance(stage.pooling_mode, str):
            described = described.with_source(pooling=stage.pooling_mode)
    if not meaning:
        return described
    return described.with_outputs(
        **{"logits" if source.task == "reranking" else "embedding": meaning}
    )


def _cut_at(model: Any, most: int) -> None:
    model.max_seq_length = most
    for name in ("query_length", "document_length"):
        if (getattr(model[0], name, None) or 0) > most:
            setattr(model[0], name, most)


def _by_cosine(model: Any) -> bool:
    return bool(model.similarity_fn_name == "cosine")


def _meaning(model: Any, source: Source) -> dict[str, Any]:
    """model.yaml's keys for the first output."""
    if source.task == "sparse-embedding" and model.max_active_dims:
        return {"max_active": model.max_active_dims}
    if source.task != "reranking":
        return {}
    activation = _ACTIVATIONS.get(type(model.activation_fn))
    if activation is None:
        raise ExportError(
            f"{source.files.source} makes scores with {type(model.activation_fn).__name__}. Save "
            "it again with one of Sigmoid, Tanh, Softmax or Identity as its activation_fn."
        )
    labels = labelled(model.transformers_model.config)["labels"]
    is_named = len(labels) == model.num_labels and labels != ["LABEL_0"]
    return {"activation": activation, **({"labels": labels} if is_named else {})}


def _load(source: Source) -> Any:
    files, trusted = source.files, source.trust_remote_code
    root, precision = str(files.root), {"dtype": torch.float32}
    is_colbert = files.has("modules.json") or "HF_ColBERT" in str(
        files.read_settings("config.json")
    )
    if source.task == "token-embedding" and not is_colbert:
        raise ExportError(f"{files.source} has no ColBERT projection. Check --task.")
    with loading(source):
        if source.pooling is None:
            kind = getattr(sentence_transformers, _CLASSES[source.task])
            model = kind(root, device="cpu", trust_remote_code=trusted, model_kwargs=precision)
        else:
            trust = {"trust_remote_code": trusted}
            encoder = modules.Transformer(
                root, model_kwargs=precision | trust, config_kwargs=trust, processor_kwargs=trust
            )
            pooling = modules.Pooling(encoder.get_embedding_dimension(), source.pooling)
            model = sentence_transformers.SentenceTransformer(
                modules=[encoder, pooling], device="cpu"
            )
    # Asked for another kind of model than was saved, the library makes up new, random layers.
    saved, loaded = [kind for kind, _ in files.stages()], [type(x).__name__ for x in model]
    untrained = {"Dense", "SparseAutoEncoder"} & {*loaded} - {*saved}
    if untrained and (saved or source.task != "token-embedding"):
        raise ExportError(f"{files.source} was not saved for {source.task}. Check --task.")
    return model.eval()


def _library(
    model: Any, tokenizer: Any, task: str, most: int | None, meaning: Mapping[str, Any]
) -> Library:
    def preprocess(asked: Asked) -> dict[str, list[int]]:
        # As encode_query and encode_document do.
        role = {"task": asked.role} if asked.role else {}
        text = asked.texts if len(asked.texts) > 1 else asked.texts[0]
        features = model.preprocess([text], prompt=library.prompt(asked) or None, **role)
        return {
            k: features[k][0].tolist() for k in ("input_ids", "token_type_ids") if k in features
        }

    def closeness(*texts: str) -> answers.Answer:
        left, right = (
            model.encode(x, convert_to_tensor=True, show_progress_bar=False) for x in texts
        )
        return answers.Closeness(model.similarity(left, right).reshape(()), model.similarity)

    roles = ("query", "document") if task != "reranking" else ()
    library = Library(
        tokenizer=tokenizer,
        preprocess=preprocess,
        answer=partial(_final_answer, model, task, meaning),
        closeness=closeness if task == "embedding" else None,
        max_tokens=most,
        roles={role: getattr(model[0], f"{role}_length", None) for role in roles},
        prompts={name: text or "" for name, text in model.prompts.items()},
        default_prompt=model.default_prompt_name,
        lower_case=getattr(model[0], "do_lower_case", False),
    )
    return library


def _final_answer(
    model: Any, task: str, meaning: Mapping[str, Any], asked: Asked
) -> answers.Answer:
    """By the calls that a user of the library makes."""
    quiet = {"prompt_name": asked.prompt_name, "show_progress_bar": False}
    if task == "reranking":
        scores = torch.as_tensor(model.predict([asked.texts], **quiet)[0]).flatten()
        if len(scores) == 1:
            return answers.Relevance(scores, meaning["activation"])
        labels = meaning.get("labels") or [f"LABEL_{n}" for n in range(len(scores))]
        return answers.Labels(scores, labels, meaning["activation"])
    encode = getattr(model, f"encode_{asked.role}" if asked.role else "encode")
    normalizes = {"normalize_embeddings": True} if task == "embedding" and _by_cosine(model) else {}
    vector = torch.as_tensor(encode(list(asked.texts), **quiet, **normalizes)[0]).to_dense()
    if task == "token-embedding":
        return answers.TokenEmbeddings(vector, is_query=asked.role == "query")
    if task == "sparse-embedding":
        return answers.SparseEmbedding(vector, meaning.get("max_active"))
    return answers.Embedding(vector, bool(normalizes))


def _probe(task: str) -> Any:
    return (_QUERY, _PASSAGE) if task == "reranking" else _PASSAGE


def _hides_tokens(model: Any) -> bool:
    """Whether a query gets added tokens that no other token attends to."""
    return not bool(model.preprocess([_QUERY], task="query")["attention_mask"].all())


def _require_answers_to_texts(pipeline: Pipeline, names: list[str], source: Source) -> None:
    """The library may pass its modules more than token ids, such as the length of a prompt."""
    model, text = pipeline.model, _probe(source.task)
    roles = [None, "query", "document"] if source.task != "reranking" else [None]
    for role in roles:
        for prompt in dict.fromkeys(["", *filter(None, model.prompts.values())]):
            options = {"prompt": prompt, **({"task": role} if role else {})}
            features = model.preprocess([text], **options)
            given = {name: features[name] for name in names if name in features}
            if _EXPANSION in names:
                given[_EXPANSION] = 1 - given["attention_mask"]
                given["attention_mask"] = torch.ones_like(given["attention_mask"])
            ours, *kept = (output[0] for output in pipeline(**given).values())
            ours = ours[kept[0]] if kept and role != "query" else ours
            theirs = _answer(model, text, options)
            if source.task == "sparse-embedding":
                ours = answers.SparseEmbedding(theirs, model.max_active_dims).made_of([[ours]], 0.0)
            if relative_error(ours.flatten(), theirs.flatten()) > _TOLERANCE:
                cause = f"answers a {role or 'text'} by more than its tokens"
                if not all(getattr(stage, "include_prompt", True) for stage in model):
                    cause = "leaves its prompt out of the pooling (include_prompt is false)"
                raise ExportError(
                    f"{source.files.source} {cause}, and token ids do not show that. Save it again "
                    "without that setting, or export the part that you need with lengthwise.export."
                )


def _answer(model: Any, text: Any, options: Mapping[str, Any]) -> Tensor:
    """A reranker's is before its activation."""
    quiet = {"show_progress_bar": False, **options}
    if isinstance(text, tuple):
        answer = model.predict([text], activation_fn=nn.Identity(), **quiet)[0]
    else:
        answer = model.encode([text], **quiet)[0]
    tensor: Tensor = torch.as_tensor(answer).to_dense()
    return tensor
