"""Inputs longer than `max`: cut, or run in windows."""

import numpy as np
import pytest
import torch
from serving import Served, as_inputs, assert_close, fails_with, write_model
from torch import Tensor
from toy_models import SUMS, floats, noise, sums

TEN_MINUTES = 10 * 60 * 16_000

# 10 s windows 9 s apart cut ten minutes into 67 rows, so the batch waits for three more.
SPEECH = f"""
inputs: [{{name: wave, dtype: float32, shape: [b, l_wave]}}]
outputs:
  - {{name: frames, dtype: float32, shape: [b, l_frame, 2]}}
  - {{name: first, dtype: float32, shape: [b]}}
lengths:
  l_wave:
    min: 400
    max: 160000
    overflow: windows
    window: {{overlap: 16000, align: 320, max_total: {TEN_MINUTES}}}
  l_frame: {{formula: "(l_wave - 400) // 320 + 1"}}
batching: {{grouper: fifo, max_rows: 70, max_elements: 11200000, max_wait: 1h}}
"""

CUTS = {
    "head": "overflow: keep_head",
    "tail": "overflow: keep_tail",
    "head_and_ends": "overflow: keep_head, keep_ends: [1, 1]",
    "tail_and_ends": "overflow: keep_tail, keep_ends: [1, 1]",
    "windows": "overflow: windows, window: {overlap: 2, max_total: 12}",
}


class Speech(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convolution = torch.nn.Conv1d(1, 2, 400, stride=320)

    def forward(self, wave: Tensor) -> tuple[Tensor, Tensor]:
        return self.convolution(wave[:, None]).transpose(1, 2), wave[:, 0]


MODULE = Speech().requires_grad_(False)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    write_model(root / "speech", MODULE, SPEECH)
    for name, keys in CUTS.items():
        write_model(root / name, sums, SUMS.replace("max: 32", f"max: 4, {keys}"))
    with Served(root) as server:
        yield server


@pytest.mark.parametrize(
    ("model", "kept"),
    [
        ("head", [1, 2, 3, 4]),
        ("tail", [4, 5, 6, 7]),
        ("head_and_ends", [1, 2, 3, 7]),
        ("tail_and_ends", [1, 5, 6, 7]),
    ],
)
def test_a_long_input_is_cut_and_the_reply_says_so(server, model, kept):
    result = server.client.infer(model, as_inputs({"x": floats(1, 2, 3, 4, 5, 6, 7)}))
    assert result.as_numpy("sums").tolist() == np.cumsum(kept).tolist()
    assert result.get_response().parameters["truncated"].bool_param


def test_an_input_that_fits_is_not_marked(server):
    result = server.client.infer("head", as_inputs({"x": noise(4)}))
    assert "truncated" not in result.get_response().parameters


def test_a_masked_row_is_cut_after_its_padding_is_stripped(server):
    x = floats([9, 1, 2, 3, 4, 5], [6, 7, 9, 9, 9, 9])
    mask = np.array([[0, 1, 1, 1, 1, 1], [1, 1, 0, 0, 0, 0]])
    outputs = server.infer("head_and_ends", {"x": x, "mask": mask})
    assert outputs["sums"].tolist() == [[1, 3, 6, 11], [6, 13, 0, 0]]


def test_windows_meet_in_the_middle_of_each_overlap(server):
    outputs = server.infer("windows", {"x": floats(1, 2, 3, 4, 5, 6, 7, 8)})
    assert outputs["sums"].tolist() == [1, 3, 6, 3 + 4, 3 + 4 + 5, 5 + 6, 5 + 6 + 7, 5 + 6 + 7 + 8]
    assert outputs["mean"].tolist() == [2.5, 4.5, 6.5]


def test_the_window_axis_is_always_there_and_is_described(server):
    assert server.infer("windows", {"x": floats([1, 3])})["mean"].tolist() == [[2]]
    assert server.client.get_model_metadata("windows").outputs[1].shape == [-1, -1]


def test_masked_rows_are_windowed_each_at_its_own_length(server):
    x = floats([1, 2, 3, 4, 5, 6], [9, 9, 9, 9, 1, 2])
    outputs = server.infer("windows", {"x": x, "mask": (x != 9).astype(np.int64)})
    assert outputs["sums"].tolist() == [[1, 3, 6, 7, 12, 18], [0, 0, 0, 0, 1, 3]]
    assert outputs["mean"].tolist() == [[2.5, 4.5], [1.5, 0]]


def test_max_total_bounds_a_windowed_input(server):
    with fails_with("INVALID_ARGUMENT", "at most 12, got 13"):
        server.infer("windows", {"x": noise(13)})


def test_ten_minutes_of_audio_batch_with_other_callers_and_come_back_joined(server):
    waves = [noise(length) for length in (TEN_MINUTES, 400, 16_001, 123_456)]
    answers = server.infer_all("speech", [{"wave": wave} for wave in waves])
    for wave, outputs in zip(waves, answers, strict=True):
        assert_close(outputs["frames"], MODULE(torch.from_numpy(wave)[None])[0][0].numpy())
    assert_close(answers[0]["first"], waves[0][[*range(0, 66 * 144_000, 144_000), -160_000]])
    assert server.count("batches_total", "speech") == 1
