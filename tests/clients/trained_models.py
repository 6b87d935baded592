"""Trained models, exported and served, beside their own libraries on the same raw strings."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import sentence_transformers
import transformers
from http_calls import answer
from huggingface_hub import InferenceClient
from serving import Served, assert_close
from text_models import assert_records

from harness.minilm import exporter_command
from harness.paths import CACHE
from tokenizing.texts import PROSE

NEWS = (
    "Ada Lovelace worked with Charles Babbage in London. The Royal Society met near the Thames, "
    "far from S\xe3o Paulo and Z\xfcrich \U0001f41d, and Babbage's engine was never finished."
)
LONG = " ".join([*PROSE[:25], NEWS, *PROSE[25:60]])
TEXTS = [NEWS, "", " ", LONG, *PROSE[:8], "\u4e2d\u6587 na\xefve [SEP] <s> " + "a" * 300]
QUESTIONS = ["Who worked with Babbage?", "Where did the Royal Society meet?"]


@contextmanager
def serving(name: str, scratch: Path):
    subprocess.run(exporter_command(name, scratch / "model"), check=True)
    with Served(scratch / "model") as server:
        yield server


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    ],
)
def test_embeddings(name, tmp_path):
    expected = sentence_transformers.SentenceTransformer(name).encode(TEXTS)
    with serving(name, tmp_path) as server:
        found = answer(server, "/embed", {"inputs": TEXTS, "normalize": False})
    assert_close(np.array(found), expected)


def test_rerank_scores(tmp_path):
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    reranker = sentence_transformers.CrossEncoder(name)
    with serving(name, tmp_path) as server:
        for query in (*QUESTIONS, "", LONG):
            ranks = answer(server, "/rerank", {"query": query, "texts": TEXTS, "raw_scores": True})
            found = [rank["score"] for rank in sorted(ranks, key=lambda rank: rank["index"])]
            assert_close(np.array(found), reranker.predict([(query, text) for text in TEXTS]))


def test_labels(tmp_path):
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    classify = transformers.pipeline("text-classification", name)
    with serving(name, tmp_path) as server:
        for text in TEXTS:
            found = InferenceClient(server.url).text_classification(text)
            assert_records(found, classify(text, top_k=None, truncation=True))


def test_entities(tmp_path):
    name = "dslim/bert-base-NER"
    tag = transformers.pipeline("token-classification", name)
    choices = [{"aggregation_strategy": x} for x in ("none", "simple", "first", "max", "average")]
    assert "Ada Lovelace" in [entity["word"] for entity in tag(NEWS, **choices[2])]
    with serving(name, tmp_path) as server:
        for options in (*choices, {**choices[2], "stride": 64}):
            for text in TEXTS:
                found = InferenceClient(server.url).token_classification(text, **options)
                assert_records(found, tag(text, **options))


def test_answers(tmp_path):
    name = "distilbert/distilbert-base-cased-distilled-squad"
    choices = [{}, {"top_k": 3}, {"align_to_words": False, "top_k": 2, "max_answer_len": 3}]
    choices += [{"handle_impossible_answer": True, "max_seq_len": 96, "doc_stride": 20}]
    cases = [
        {"question": question, "context": context, **options}
        for question in QUESTIONS
        for context in (NEWS, LONG, TEXTS[-1])
        for options in choices
    ]
    expected = subprocess.run(
        [sys.executable, Path(__file__).with_name("answer_questions.py"), name],
        input=json.dumps(cases).encode(),
        env={**os.environ, "PYTHONPATH": str(CACHE / "clients" / "transformers4")},
        stdout=subprocess.PIPE,
        check=True,
    )
    with serving(name, tmp_path) as server:
        for case, answers in zip(cases, json.loads(expected.stdout), strict=True):
            found = InferenceClient(server.url).question_answering(**case)
            assert_records(*(x if isinstance(x, list) else [x] for x in (found, answers)))
