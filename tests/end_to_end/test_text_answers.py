"""A string gets its library's answer, through each route."""

import numpy as np
import pytest
import sentence_transformers
import torch
import transformers
from http_calls import answer, call
from huggingface_hub import InferenceClient
from serving import assert_close
from text_models import LONG, MAX_TOKENS, TEXTS, assert_records

QUERY = "Why do bees swarm?"


@pytest.fixture(scope="module")
def embedder(text_sources):
    return sentence_transformers.SentenceTransformer(str(text_sources["embedding"]))


@pytest.fixture(scope="module")
def hub(text_server):
    return lambda task: InferenceClient(f"{text_server.url}/models/{task}")


def pipeline(sources, task, kind):
    return transformers.pipeline(kind, str(sources[task]), device="cpu")


@pytest.mark.parametrize("prompt", [None, "query"])
@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("dimensions", [None, 5])
def test_embeddings(text_server, embedder, prompt, normalize, dimensions):
    body = {
        "inputs": TEXTS,
        "prompt_name": prompt,
        "normalize": normalize,
        "dimensions": dimensions,
    }
    expected = embedder.encode(
        TEXTS, prompt_name=prompt, normalize_embeddings=normalize, truncate_dim=dimensions
    )
    assert_close(np.array(answer(text_server, "/embed", body)), expected)


def test_the_hubs_client_embeds_and_compares(hub, embedder):
    expected = embedder.encode(TEXTS, prompt_name="document", normalize_embeddings=True)
    assert_close(hub("embedding").feature_extraction(TEXTS, prompt_name="document"), expected)
    cosines = embedder.similarity(embedder.encode(QUERY), embedder.encode(TEXTS))[0]
    assert_close(np.array(hub("embedding").sentence_similarity(QUERY, TEXTS)), cosines)


def test_truncation_is_told_counted_and_can_be_refused_or_turned(text_server, embedder):
    before = text_server.count("truncated_requests_total", "embedding")
    short, long = (call(text_server, "/embed", {"inputs": text}) for text in (QUERY, LONG))
    assert "x-truncated" not in short.headers
    assert (long.headers["x-truncated"], long.headers["x-compute-tokens"]) == ("true", "48")
    assert text_server.count("truncated_requests_total", "embedding") == before + 1
    refused = call(text_server, "/embed", {"inputs": [QUERY, LONG], "truncate": False})
    assert refused.status == 422
    assert f"text 1: the model takes at most {MAX_TOKENS} tokens" in refused.json()["error"]
    from_left = answer(text_server, "/embed", {"inputs": LONG, "truncation_direction": "Left"})
    ids = embedder.tokenizer(LONG)["input_ids"]
    assert from_left == answer(text_server, "/embed", {"inputs": [ids[0], *ids[1 - MAX_TOKENS :]]})


def test_sparse_embeddings(text_server, text_sources):
    encoder = sentence_transformers.SparseEncoder(str(text_sources["sparse-embedding"]))
    expected = encoder.encode(TEXTS).to_dense().numpy()
    actual = np.zeros_like(expected)
    for row, entries in zip(
        actual, answer(text_server, "/embed_sparse", {"inputs": TEXTS}), strict=True
    ):
        row[[entry["index"] for entry in entries]] = [entry["value"] for entry in entries]
        assert all(entry["value"] for entry in entries)
    assert_close(actual, expected)


@pytest.mark.parametrize("query", [QUERY, "", LONG[9:]])
@pytest.mark.parametrize("raw", [False, True])
def test_rerank_scores(text_server, text_sources, query, raw):
    reranker = sentence_transformers.CrossEncoder(str(text_sources["reranking"]))
    ranks = reranker.rank(query, TEXTS, activation_fn=torch.nn.Identity() if raw else None)
    body = {"query": query, "texts": TEXTS, "raw_scores": raw, "return_text": True}
    assert_records(
        answer(text_server, "/rerank", body),
        [
            {"index": x["corpus_id"], "score": x["score"], "text": TEXTS[x["corpus_id"]]}
            for x in ranks
        ],
    )


def test_labels(text_server, text_sources, hub):
    classify = pipeline(text_sources, "classification", "text-classification")
    route = "/models/classification/predict"
    batch = answer(text_server, route, {"inputs": [[text] for text in TEXTS]})
    for text, in_batch in zip(TEXTS, batch, strict=True):
        expected = classify(text, top_k=None, truncation=True)
        assert_records(in_batch, expected)
        assert_records(answer(text_server, route, {"inputs": text}), expected)
        assert_records(hub("classification").text_classification(text, top_k=2), expected[:2])
    of_pair = classify({"text": QUERY, "text_pair": LONG}, top_k=None, truncation=True)
    assert_records(answer(text_server, route, {"inputs": [QUERY, LONG]}), of_pair)


@pytest.mark.parametrize(
    "options",
    [{"aggregation_strategy": name} for name in ("none", "simple", "first", "max", "average")]
    + [{"aggregation_strategy": "first", "stride": 8, "ignore_labels": ["LOC"]}],
)
def test_entities(text_sources, hub, options):
    tag = pipeline(text_sources, "tagging", "token-classification")
    # With no stride the pipeline would lose the end of a long text, and the server reads windows.
    stride = {"stride": (MAX_TOKENS - 2) // 4} | options
    assert len(hub("tagging").token_classification(LONG, **options)) > 3
    for text in TEXTS:
        found = hub("tagging").token_classification(text, **options)
        if options["aggregation_strategy"] == "none":
            # The pipeline has no windows then, so it is held to the first.
            expected = tag(text, **options)
            assert_records(found[: len(expected) // 2], expected[: len(expected) // 2])
        else:
            assert_records(found, tag(text, **stride))
    assert hub("tagging").token_classification(LONG, **options)[-1].end > 0.9 * len(LONG)


def best_spans(source, question, context, stride):
    """The score of every answer of up to 15 tokens, in any window, by where it lies."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(source)
    cutting = {"truncation": "only_second", "stride": stride, "return_overflowing_tokens": True}
    scores = {}
    for window in tokenizer(question, context, **cutting).encodings:
        found = model(torch.tensor([window.ids]), token_type_ids=torch.tensor([window.type_ids]))
        places = [0, *(n for n, sequence in enumerate(window.sequence_ids) if sequence == 1)]
        starts, ends = (x[0, places].softmax(0).tolist() for x in found.to_tuple()[:2])
        for first in range(1, len(places)):
            for last in range(first, min(first + 15, len(places))):
                span = window.offsets[places[first]][0], window.offsets[places[last]][1]
                scores[span] = max(scores.get(span, 0), starts[first] * ends[last])
    return scores


@pytest.mark.parametrize("context", [TEXTS[3], LONG])
def test_answers(text_sources, hub, context):
    """transformers 5 has no such pipeline. `tests/clients/run` compares with that of version 4."""
    scores = best_spans(text_sources["question-answering"], QUERY, context, stride=0)
    start, end = max(scores, key=scores.get)
    found = hub("question-answering").question_answering(
        QUERY, context, doc_stride=0, align_to_words=False
    )
    expected = {
        "start": start,
        "end": end,
        "answer": context[start:end],
        "score": scores[start, end],
    }
    assert_records([found], [expected])


def test_an_answer_is_made_of_whole_words(hub):
    context = "unquestionably overcomplicated"
    found = hub("question-answering").question_answering(QUERY, context, top_k=5)
    assert {x.answer for x in found} <= {context, *context.split()}
    assert len(found) == len({x.answer for x in found}) > 1


def test_tokenize_counts_bytes_and_decode_undoes_it(text_server, embedder):
    text, route = TEXTS[3] + LONG, "/models/embedding"
    (tokens,) = answer(text_server, f"{route}/tokenize", {"inputs": text, "prompt_name": "query"})
    text = "ask: " + text
    expected = embedder.tokenizer(text, return_offsets_mapping=True)
    assert [token["id"] for token in tokens] == expected["input_ids"]
    first = {"id": expected["input_ids"][0], "text": "[CLS]", "special": True}
    assert tokens[0] == {**first, "start": None, "stop": None}
    for token, (start, end) in zip(tokens[1:-1], expected["offset_mapping"][1:-1], strict=True):
        assert (
            token["text"]
            == text[start:end]
            == text.encode()[token["start"] : token["stop"]].decode()
        )
    for skip in (True, False):
        body = {"ids": expected["input_ids"], "skip_special_tokens": skip}
        decoded = embedder.tokenizer.backend_tokenizer.decode(expected["input_ids"], skip)
        assert answer(text_server, f"{route}/decode", body) == [decoded]
