"""sentence-transformers' methods, over a loaded model's tasks."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from lengthwise.local.runner import Runner
from lengthwise.options import Options
from lengthwise.results import InferenceError

Precision = Literal["float32", "int8", "uint8", "binary", "ubinary"]

_EMBEDDERS = ("embedding", "token-embedding", "sparse-embedding")
_SCORERS = ("reranking", "classification")


class LocalModel(Runner):
    """A model in this process. `lengthwise.load` makes one.

    `encode`, `encode_query` and `encode_document` are SentenceTransformer's, and `predict` and
    `rank` are CrossEncoder's. They take `batch_size` and leave it unused, since the Grouper forms
    the batches. A `device` must be the one that the model was loaded on.
    """

    def encode(
        self,
        inputs: Any = None,
        prompt_name: str | None = None,
        prompt: str | None = None,
        batch_size: int = 32,
        show_progress_bar: bool | None = None,
        output_value: str | None = "sentence_embedding",
        precision: Precision = "float32",
        convert_to_numpy: bool = True,
        convert_to_tensor: bool | None = None,
        device: Any = None,
        normalize_embeddings: bool = False,
        truncate_dim: int | None = None,
        *,
        task: str | None = None,
        sentences: Any = None,
    ) -> Any:
        """Embeds a text, or each of a list, a NumPy array or a column of them.

        A dense embedder gives a float32 array with a row for each text. A sparse one gives a sparse
        tensor, and one of tokens gives a tensor for each text. `sentences` is another name for
        `inputs`, and `task` is "query" or "document".
        """
        kind = self._require("encode", _EMBEDDERS, device)
        inputs = sentences if inputs is None else inputs
        texts = [inputs] if isinstance(inputs, str) else _listed(inputs, "a text or a list of them")
        if output_value != "sentence_embedding" and kind != "token-embedding":
            raise ValueError(f"this export has no {output_value}, only each text's one embedding")
        parameters: dict[str, Any] = {"input_type": task} if task in ("query", "document") else {}
        if kind == "embedding":
            parameters["normalize"] = bool(normalize_embeddings)
            if truncate_dim is not None:
                parameters["dimensions"] = min(truncate_dim, self._info.outputs[0].shape[-1])
        elif normalize_embeddings or truncate_dim is not None or precision != "float32":
            raise ValueError("only a dense embedding is normalized, truncated or quantized here")
        answers = self._answers(texts, (), prompt_name, prompt, parameters, show_progress_bar)
        if kind == "token-embedding":
            result: Any = [torch.tensor(vectors) for vectors in answers]
        elif kind == "sparse-embedding":
            result = _sparse(answers, self._info.outputs[0].shape[-1])
            result = list(result) if convert_to_tensor is False else result
        else:
            vectors = _quantized(np.asarray(answers), precision)
            result = _converted(vectors, convert_to_numpy, bool(convert_to_tensor))
        return result[0] if isinstance(inputs, str) else result

    def encode_query(self, *arguments: Any, **options: Any) -> Any:
        """`encode`, with the model's prompt and length for queries."""
        return self.encode(*arguments, task="query", **options)

    def encode_document(self, *arguments: Any, **options: Any) -> Any:
        """`encode`, with the model's prompt and length for documents."""
        return self.encode(*arguments, task="document", **options)

    def similarity(self, embeddings1: Any, embeddings2: Any) -> torch.Tensor:
        """Each of the first with each of the second, by the model's own measure."""
        from sentence_transformers import SimilarityFunction

        name = self._info.properties.get("source.similarity", "cosine")
        scores: torch.Tensor = SimilarityFunction.to_similarity_fn(name)(embeddings1, embeddings2)
        return scores

    def predict(
        self,
        inputs: Any = None,
        prompt_name: str | None = None,
        prompt: str | None = None,
        batch_size: int = 32,
        show_progress_bar: bool | None = None,
        activation_fn: Callable[[torch.Tensor], torch.Tensor] | None = None,
        apply_softmax: bool | None = False,
        convert_to_numpy: bool = True,
        convert_to_tensor: bool = False,
        device: Any = None,
        *,
        sentences: Any = None,
    ) -> Any:
        """Scores a pair of texts, or each of a list of pairs: once, or once for each label."""
        kind = self._require("predict", _SCORERS, device)
        given = _listed(
            sentences if inputs is None else inputs, "a pair of texts or a list of them"
        )
        is_lone = bool(given) and isinstance(given[0], str)
        pairs = [given] if is_lone else given
        for index, pair in enumerate(pairs):
            if isinstance(pair, str) or not hasattr(pair, "__len__") or len(pair) != 2:
                error = InferenceError("INVALID_ARGUMENT", f"item {index} must be a pair of texts")
                raise error.at(index, "predict()")
        parameters = {}
        if activation_fn is not None or kind == "classification":
            # CrossEncoder's default, which is not that of transformers' pipeline.
            is_bounded = activation_fn is None and len(self._labels) == 1
            parameters["function_to_apply"] = "sigmoid" if is_bounded else "none"
        firsts, seconds = ([pair[side] for pair in pairs] for side in (0, 1))
        answers = self._answers(firsts, seconds, prompt_name, prompt, parameters, show_progress_bar)
        scores = torch.tensor([self._scores(answer) for answer in answers], dtype=torch.float32)
        if answers:
            scores = scores if activation_fn is None else activation_fn(scores).detach()
            if len(self._labels) == 1:
                scores = scores[:, 0]
            elif apply_softmax:
                scores = scores.softmax(1)
        result = _converted(scores.numpy(), convert_to_numpy, convert_to_tensor)
        return result[0] if is_lone else result

    def rank(
        self,
        query: str,
        documents: Iterable[str],
        top_k: int | None = None,
        return_documents: bool = False,
        prompt_name: str | None = None,
        prompt: str | None = None,
        batch_size: int = 32,
        show_progress_bar: bool | None = None,
        activation_fn: Callable[[torch.Tensor], torch.Tensor] | None = None,
        device: Any = None,
    ) -> list[dict[str, Any]]:
        """The documents' `corpus_id` and `score`, and their `text` if asked for, best first."""
        self._require("rank", _SCORERS, device)
        if len(self._labels) != 1:
            raise ValueError("the model gives a pair several scores. Use predict.")
        texts = _listed(documents, "a list of documents")
        pairs = [(query, text) for text in texts]
        scores = self.predict(
            pairs, prompt_name, prompt, batch_size, show_progress_bar, activation_fn
        ).tolist()
        order = sorted(range(len(texts)), key=scores.__getitem__, reverse=True)
        return [
            {"corpus_id": index, "score": scores[index]}
            | ({"text": texts[index]} if return_documents else {})
            for index in order[:top_k]
        ]

    def _require(self, method: str, tasks: Sequence[str], device: Any) -> str:
        properties = self._info.properties
        task = properties.get("source.task", "no stated task")
        if task not in tasks:
            raise InferenceError(
                "INVALID_ARGUMENT",
                f"{method} is for {' or '.join(tasks)}, and this model is for {task}. Use infer "
                "or map, with answer=True if it has a task.",
            )
        if device is not None and torch.device(device).type != properties["device"].split(":")[0]:
            raise ValueError(f"the model is on {properties['device']}. Pass `device` to load.")
        return task

    def _answers(
        self,
        texts: Sequence[Any],
        pairs: Sequence[Any],
        prompt_name: str | None,
        prompt: str | None,
        parameters: dict[str, Any],
        progress: bool | None,
    ) -> Any:
        if not texts:
            return []
        if prompt is not None:
            prompt_name = ""
            texts = [prompt + text if isinstance(text, str) else text for text in texts]
        with self.job(Options(prompt_name=prompt_name, answer=True, parameters=parameters)) as job:
            job.show_progress(progress, len(texts))
            job.add_texts(texts, pairs, is_batch=True)
            try:
                return job.finish()["answer"]
            except InferenceError as error:
                if place := re.search(r"\b(?:text|item) (\d+)\b", error.message):
                    error.index = int(place[1])
                raise

    def _scores(self, answer: Any) -> list[float]:
        """In the order of the labels."""
        if isinstance(answer, dict):
            return [answer["score"]]
        by_label = {entry["label"]: entry["score"] for entry in answer}
        if len(by_label) < len(self._labels):
            raise ValueError("two of the model's labels have one name. Use infer for its logits.")
        return [by_label[label] for label in self._labels]


def _listed(values: Any, wanted: str) -> list[Any]:
    if isinstance(values, str | bytes | dict) or not isinstance(values, Iterable):
        raise TypeError(f"expected {wanted}, got {type(values).__name__}")
    return values.to_pylist() if hasattr(values, "to_pylist") else list(values)


def _quantized(vectors: NDArray[Any], precision: Precision | None) -> NDArray[Any]:
    if precision in (None, "float32") or not len(vectors):
        return vectors
    from sentence_transformers import quantize_embeddings

    return np.asarray(quantize_embeddings(vectors, precision))


def _converted(rows: NDArray[Any], to_numpy: bool, to_tensor: bool) -> Any:
    if not len(rows):
        return torch.tensor([]) if to_tensor else np.array([]) if to_numpy else []
    if to_tensor:
        return torch.from_numpy(rows)
    return rows if to_numpy else list(torch.from_numpy(rows))


def _sparse(answers: Sequence[Any], width: int) -> torch.Tensor:
    places = [(row, entry["index"]) for row, answer in enumerate(answers) for entry in answer]
    values = torch.tensor([entry["value"] for answer in answers for entry in answer]).float()
    indices = torch.tensor(places, dtype=torch.int64).reshape(-1, 2).T
    return torch.sparse_coo_tensor(
        indices, values, (len(answers), width), check_invariants=True
    ).coalesce()
