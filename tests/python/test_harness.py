"""The parts of the harness whose mistakes would make a wrong result look right."""

import math

import pytest

from harness import load
from harness.metrics import Metrics, Sample
from harness.server import Server, ServerError

SCRAPE = r"""
# HELP cells_total Cells.
# TYPE cells_total counter
cells_total{kind="real",model="a"} 5
cells_total{kind="padding",model="a"} 1e+03
cells_total{kind="real",model="b \"}, c"} 7
cells_total_extra 100
"""


def test_metrics_sum_by_name_and_labels():
    metrics = Metrics(SCRAPE)
    assert metrics.sum("cells_total") == 1012
    assert metrics.sum("cells_total", kind="real") == 12
    assert metrics.sum("cells_total", kind="real", model='b "}, c') == 7
    assert metrics.sum("cells_total", model="absent") == 0


def test_metrics_keep_their_names_as_exposed():
    text = """
# TYPE bytes counter
bytes 3
# TYPE wait histogram
wait_bucket{le="+Inf"} 2
wait_sum 0.5
wait_count 2
"""
    assert Metrics(text).samples == [
        Sample("bytes", {}, 3),
        Sample("wait_bucket", {"le": "+Inf"}, 2),
        Sample("wait_sum", {}, 0.5),
        Sample("wait_count", {}, 2),
    ]


def test_worst_error_is_relative_to_each_row():
    assert load.worst_error([[101, 0], [2, 1.5]], [[100, 0], [2, 1]]) == 0.25
    assert load.worst_error([[1, 2], [math.nan, 2]], [[1, 2], [1, 2]]) == math.inf
    assert load.worst_error([[1, 2]], [[1, 2], [1, 2]]) == math.inf


def test_replies_are_ordered_and_none_may_be_missing(tmp_path):
    path = tmp_path / "replies.jsonl"
    path.write_text("".join(f'{{"index":{i},"outputs":{{"embedding":[{i}]}}}}\n' for i in (1, 0)))
    assert load.read_embeddings(path, 2).tolist() == [[0], [1]]
    with pytest.raises(load.LoadError, match="each of 3 requests"):
        load.read_embeddings(path, 3)


def test_server_that_exits_early_fails_with_its_log(tmp_path, monkeypatch):
    program = tmp_path / "lengthwise"
    program.write_text("#!/bin/sh\necho 'the model is not ready' >&2\nexit 3\n")
    program.chmod(0o755)
    monkeypatch.setenv("BUILD_BIN", str(tmp_path))
    with pytest.raises(ServerError, match=r"(?s)status 3.*not ready"), Server(tmp_path):
        pass
