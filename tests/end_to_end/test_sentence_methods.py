"""`encode`, `predict` and `rank` in process, beside sentence-transformers' own."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from drawn_models import draw
from http_calls import answer
from sentence_transformers import (
    CrossEncoder,
    MultiVectorEncoder,
    SentenceTransformer,
    SparseEncoder,
)
from serving import PATIENCE, Served, run_program
from text_models import TEXTS, write_folder

import lengthwise
from lengthwise import InferenceError

PAIRS = [("How do bees swarm?", text) for text in TEXTS]
LIBRARIES = {
    "embedding": SentenceTransformer,
    "sparse-embedding": SparseEncoder,
    "token-embedding": MultiVectorEncoder,
    "reranking": CrossEncoder,
    "classification": CrossEncoder,
}


@pytest.fixture(scope="module")
def both(text_sources, text_folders):
    return {
        task: (lengthwise.load(text_folders / task), library(str(text_sources[task])))
        for task, library in LIBRARIES.items()
        if task in text_sources
    }


def assert_equal(actual, expected):
    """In type too."""
    assert type(actual) is type(expected)
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_equal(*pair)
    elif isinstance(expected, dict):
        assert actual == {**expected, "score": pytest.approx(expected["score"], abs=1e-4)}
    else:
        actual, expected = torch.as_tensor(actual), torch.as_tensor(expected)
        assert actual.layout == expected.layout
        torch.testing.assert_close(actual.to_dense(), expected.to_dense(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("inputs", [TEXTS, TEXTS[0], tuple(TEXTS), np.array(TEXTS), []])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"normalize_embeddings": True, "truncate_dim": 5, "batch_size": 2},
        {"convert_to_tensor": True, "truncate_dim": 9999, "device": "cpu"},
        {"convert_to_numpy": False, "prompt_name": "query"},
        {"prompt": "Say: ", "prompt_name": "query"},
        {"precision": "ubinary"},
    ],
)
def test_encode_takes_the_librarys_arguments(both, inputs, options):
    ours, library = both["embedding"]
    assert_equal(ours.encode(inputs, **options), library.encode(inputs, **options))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("task", ["embedding", "sparse-embedding", "token-embedding"])
def test_each_role_has_its_prompt_and_length(task, seed, tmp_path):
    draw(task, tmp_path / "source", seed)
    library = LIBRARIES[task](str(tmp_path / "source"))
    with lengthwise.load(write_folder(tmp_path / "m", tmp_path / "source", task)) as ours:
        for method in ("encode", "encode_query", "encode_document"):
            for inputs in (TEXTS, TEXTS[0]):
                # Some are drawn to pad on the left, where the library's own batches change answers.
                expected = getattr(library, method)(inputs, batch_size=1)
                assert_equal(getattr(ours, method)(inputs), expected)
        if task == "embedding":
            vectors = ours.encode(TEXTS)
            assert_equal(
                ours.similarity(vectors, vectors[0]), library.similarity(vectors, vectors[0])
            )


@pytest.mark.parametrize("task", ["reranking", "classification"])
@pytest.mark.parametrize("inputs", [PAIRS, PAIRS[0], np.array(PAIRS), []])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"apply_softmax": True, "convert_to_tensor": True},
        {"activation_fn": torch.nn.Tanh(), "convert_to_numpy": False, "prompt": "Ask: "},
    ],
)
def test_predict_takes_the_librarys_arguments(both, task, inputs, options):
    ours, library = both[task]
    assert_equal(ours.predict(inputs, **options), library.predict(inputs, **options))


@pytest.mark.parametrize("options", [{}, {"top_k": 2, "return_documents": True}])
def test_rank_takes_the_librarys_arguments(both, options):
    ours, library = both["reranking"]
    assert_equal(ours.rank("bees", TEXTS, **options), library.rank("bees", TEXTS, **options))


def test_more_texts_than_a_request_may_have_keep_their_order(both):
    ours, _ = both["embedding"]
    texts = ["I", "bees", "a canal lock"]
    np.testing.assert_allclose(
        ours.encode(texts * 23_000), np.tile(ours.encode(texts), (23_000, 1)), atol=1e-5
    )


@pytest.mark.parametrize("bad", [None, float("nan"), b"a", "\ud800", "a" * (3 << 20)], ids=range(5))
def test_a_bad_text_is_raised_with_its_index(both, bad):
    with pytest.raises(InferenceError, match="text 700") as raised:
        both["embedding"][0].encode(["a"] * 700 + [bad] + ["a"] * 5000)
    assert raised.value.index == 700


def test_a_method_of_another_task_is_refused(both):
    with pytest.raises(InferenceError, match="this model is for reranking"):
        both["reranking"][0].encode("a")
    with pytest.raises(InferenceError, match="item 0 must be a pair"):
        both["reranking"][0].predict(["a", "b", "c"])


def test_a_saved_model_is_exported_once_for_every_door(text_sources, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("LENGTHWISE_CACHE", str(tmp_path / "cache"))
    source = shutil.copytree(text_sources["embedding"], tmp_path / "tiny")
    script = f"import lengthwise; lengthwise.load({str(source)!r})"
    with subprocess.Popen([sys.executable, "-c", script]) as rival:
        model = lengthwise.load(source)
        assert rival.wait(PATIENCE) == 0
    assert capfd.readouterr().err.count("Exporting") == 1
    assert_equal(model.encode(TEXTS), SentenceTransformer(str(source)).encode(TEXTS))
    with Served(source) as server:
        [served] = answer(server, "/models/tiny/embed", {"inputs": "bees", "normalize": False})
    np.testing.assert_allclose(served, model.encode("bees"), atol=1e-6)
    assert len(list((tmp_path / "cache/models/tiny").iterdir())) == 1

    # Other options, or weights that have been written again, are another export.
    with pytest.raises(lengthwise.ExportError, match="says how it pools"):
        lengthwise.load(source, pooling="cls")
    (source / "model.safetensors").write_bytes(b"")
    refused = run_program("run", source, os.devnull)
    assert (refused.returncode, "Exporting" in refused.stderr) == (1, True)


def test_a_name_needs_the_python_package_and_says_so(tmp_path):
    refused = run_program("serve", "some/name", env={"LENGTHWISE_PYTHON": "absent"}, cwd=tmp_path)
    assert refused.returncode == 1
    assert "'some/name' is no model folder" in refused.stderr
    assert "needs the Python package" in refused.stderr
