"""Both clients against the real server, with more rows or texts than one request holds."""

import json
import subprocess

import numpy as np
import pytest
import torch
from serving import PATIENCE, Served, assert_close, write_model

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
batching: {max_request_rows: 2}
"""


def head(x: torch.Tensor, gain: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return x * gain, x[:, 0, 0].clamp(0, 8).long()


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
    with Served(write_model(tmp_path / "head", head, ANNOTATION)) as server:
        reply = infer(server, "head", {"x": x.tolist(), "gain": [2, 3]})
    expected = x * [2, 3] * (np.arange(8) < np.array(counts)[:, None])[:, :, None]
    assert reply["count"].tolist() == counts
    assert np.array_equal(reply["y"], expected[:, :5])


def test_texts_are_sent_in_parts_too(text_server):
    few = ["a", "b c", "d"]
    expected = through_python(text_server, "embedding", {"text": few})["embedding"]
    reply = through_python(text_server, "embedding", {"text": few * 700})
    assert_close(reply["embedding"], np.tile(expected, (700, 1)))
