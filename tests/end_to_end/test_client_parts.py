"""Both clients against the real server, with more rows or texts than one request holds."""

import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from serving import PATIENCE, Served, assert_close, wait_until, write_model
from toy_models import HOLD, POISON, SUMS, Gate, sums

import lengthwise
from harness.paths import program

# Each row's answer is as long as its first value says, so parts come back at different widths.
ANNOTATION = """
inputs:
  - {name: x, dtype: float32, shape: [b, l_t, 2]}
  - {name: gain, dtype: float32, shape: [2]}
outputs:
  - {name: y, dtype: float32, shape: [b, l_out, 2]}
  - {name: count, dtype: int64, shape: [b]}
lengths:
  l_t: {max: 8, min: 8}
  l_out: {from_output: count}
"""
# Two rows of that model fit a message.
SMALL = ("--max-message-bytes", 260)


def head(x: torch.Tensor, gain: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return x * gain, x[:, 0, 0].clamp(0, 8).long()


def doubled_sums(x: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    running, mean = sums(x, mask)
    return 2 * running, 2 * mean


def through_python(server, model, item):
    with lengthwise.Client(server.address) as client:
        return client.infer(item, model=model)


def through_cpp(server, model, item):
    command = [program("lengthwise-client"), "infer", "--address", server.address, "--model", model]
    output = subprocess.check_output(command, input=json.dumps(item), text=True, timeout=PATIENCE)
    return {name: np.array(value) for name, value in json.loads(output).items()}


@pytest.mark.parametrize("infer", [through_python, through_cpp])
def test_parts_of_different_widths_join_as_one_reply(infer, tmp_path):
    x, counts = np.arange(80.0).reshape(5, 8, 2), [1, 2, 5, 3, 0]
    x[:, 0, 0] = counts
    with Served(write_model(tmp_path / "head", head, ANNOTATION), *SMALL) as server:
        reply = infer(server, "head", {"x": x.tolist(), "gain": [2, 3]})
    expected = x * [2, 3] * (np.arange(8) < np.array(counts)[:, None])[:, :, None]
    assert reply["count"].tolist() == counts
    assert np.array_equal(reply["y"], expected[:, :5])


def test_texts_are_sent_in_parts_too(text_server):
    few = ["a", "b c", "d"]
    few[0] += " " * 30_000
    expected = through_python(text_server, "embedding", {"text": few})["embedding"]
    reply = through_python(text_server, "embedding", {"text": few * 700})
    assert_close(reply["embedding"], np.tile(expected, (700, 1)))


@pytest.mark.parametrize("rows", [2, 5], ids=["whole", "in parts"])
def test_each_rows_own_shape_comes_with_a_padded_output(rows, tmp_path):
    x, counts = np.ones((rows, 8, 2)), [1, 2, 5, 5, 0][:rows]
    x[:, 0, 0] = counts
    with Served(write_model(tmp_path / "head", head, ANNOTATION), *SMALL) as server:
        reply = through_python(server, "head", {"x": x, "gain": [2, 3]})
    assert reply.shapes == {"y": [(count, 2) for count in counts]}


@pytest.mark.parametrize("infer", [through_python, through_cpp])
def test_parts_lose_their_left_padding_together_as_one_request_would(infer, tmp_path):
    annotation = SUMS.replace("max: 32", "max: 3, overflow: keep_head")
    write_model(tmp_path / "m", sums, annotation)
    item = {
        "x": [[0, 0, 1, 2], [0, 3, 4, 5], [6, 7, 8, 9]],
        "mask": [[0, 0, 1, 1], [0, 1, 1, 1], [1] * 4],
    }
    with Served(tmp_path) as roomy, Served(tmp_path, "--max-message-bytes", 170) as cramped:
        whole, split = (infer(server, "m", item)["sums"].tolist() for server in (roomy, cramped))
        assert cramped.count("requests_total", "m", code="OK") > 1
    assert split == whole == [[1, 3, 0], [3, 7, 12], [6, 13, 21]]


def test_one_reply_never_mixes_two_sets_of_weights(tmp_path):
    gate = Gate(tmp_path / "models/m")
    other = write_model(tmp_path / "other", doubled_sums, SUMS)
    x = np.array([[1.0], [HOLD], [3.0]]) * np.eye(1, 32)
    with (
        Served(tmp_path / "models", "--sharing", "overlap", *SMALL) as server,
        ThreadPoolExecutor() as pool,
    ):
        call = pool.submit(through_python, server, "m", {"x": x})
        gate.wait()
        (other / "model.pt").replace(tmp_path / "models/m/model.pt")
        server.process.send_signal(signal.SIGHUP)
        # The new weights load beside the batch that is held.
        wait_until(lambda: server.log().count("loaded model") == 2)
        assert through_python(server, "m", {"x": [1.0]})["sums"] == [2]
        gate.release()
        assert call.result(PATIENCE)["sums"].tolist() == (2 * x.cumsum(1)).tolist()


def test_a_tuple_of_texts_is_only_ever_a_pair(text_server):
    for item, words in (("a", "b", "c"), "Pass a batch as a list"), (("a", "b"), "this is a pair"):
        with pytest.raises(lengthwise.InferenceError, match=words):
            through_python(text_server, "embedding", item)


def test_the_part_that_fails_is_named(tmp_path):
    x = np.array([[1.0], [1.0], [POISON]]) * np.eye(1, 32)
    with (
        Served(write_model(tmp_path / "m", sums, SUMS), *SMALL) as server,
        pytest.raises(lengthwise.InferenceError, match="in the part with rows 2 to 2"),
    ):
        through_python(server, "m", {"x": x})
