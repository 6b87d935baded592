"""`ArrowModel` on its own. `./run test-engines` has it under datasets and Spark."""

import json
import os
import pickle

import numpy as np
import pyarrow as pa
import pytest
from serving import write_model
from text_models import TEXTS
from toy_models import POISON, SUMS, sums

import lengthwise
from lengthwise.tables.columns import tensor_column


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("models") / "sums", sums, SUMS)


def test_a_batch_a_table_and_a_stream_gain_the_same_column(text_folders):
    embed = lengthwise.ArrowModel(text_folders / "embedding", text_column="body", keep=["id"])
    embed = pickle.loads(pickle.dumps(embed))
    batch = pa.record_batch({"id": range(len(TEXTS)), "body": pa.array(TEXTS, pa.large_string())})
    expected = lengthwise.load(text_folders / "embedding").encode(TEXTS)
    table = pa.Table.from_batches([batch[:2], batch[2:]])
    for given, result in [
        (batch, embed(batch)),
        (table, embed(table)),
        (batch, *embed(iter([batch]))),
    ]:
        assert (type(result), result.schema.names) == (type(given), ["id", "embedding"])
        np.testing.assert_allclose(result["embedding"].to_pylist(), expected, atol=1e-5)
    assert embed(batch[:0]).schema == embed(batch).schema


def test_an_answer_comes_as_json(text_folders):
    rerank = lengthwise.ArrowModel(text_folders / "reranking", answer=True)
    [answer] = rerank(pa.table({"text": ["bees"], "text_pair": ["I"]}))["answer"].to_pylist()
    expected = lengthwise.load(text_folders / "reranking").predict(("bees", "I"))
    assert json.loads(answer)["score"] == pytest.approx(expected)


@pytest.mark.parametrize("bad", [None, [POISON], [1.0, None], []])
def test_a_bad_row_is_raised_or_left_null(folder, bad):
    batch = pa.record_batch({"x": [[9.0], [1.0, 2.0], bad, [4.0]]})[1:]
    with pytest.raises(lengthwise.InferenceError, match="item 1 of its batch"):
        lengthwise.ArrowModel(folder)(batch)
    result = lengthwise.ArrowModel(folder, return_errors=True)(batch).to_pydict()
    assert (result["sums"], result["mean"]) == ([[1, 3], None, [4]], [1.5, None, 4])
    assert [error is None for error in result["error"]] == [True, False, True]


def test_its_pickle_changes_with_the_model_and_not_with_use(folder):
    function = lengthwise.ArrowModel(folder)
    before = pickle.dumps(function)
    function(pa.table({"x": [[1.0]]}))
    assert pickle.dumps(function) == before
    os.utime(folder / "model.pt", (1, 1))
    assert pickle.dumps(lengthwise.ArrowModel(folder)) != before


def test_a_missing_column_and_a_batch_of_another_kind_are_explained(folder):
    with pytest.raises(ValueError, match="has no column 'x', only 'y'"):
        lengthwise.ArrowModel(folder)(pa.table({"y": [1]}))
    with pytest.raises(TypeError, match="with_format"):
        lengthwise.ArrowModel(folder)({"x": [[1.0]]})


@pytest.mark.parametrize("rank", range(4))
def test_tensors_of_any_shapes_become_nested_lists(rank):
    draw = np.random.default_rng(rank)
    cells = [
        None if n % 4 == 0 else draw.integers(9, size=draw.integers(4, size=rank))
        for n in range(40)
    ]
    cells = [None if cell is None else np.asarray(cell) for cell in cells]
    assert tensor_column(cells, "int64", rank).to_pylist() == [
        x if x is None else x.tolist() for x in cells
    ]
    assert tensor_column([None], "int64", rank).to_pylist() == [None]
