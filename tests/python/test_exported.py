"""One small model all the way: `lengthwise.export`, and the real server."""

import json
import shutil

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F  # noqa: N812

import lengthwise
from harness.load import worst_error
from harness.server import Server
from lengthwise.exporter.graph.runtime import open_graph


class Speaker(nn.Module):
    """Written with no thought of padding."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv = nn.Conv1d(6, 8, 5, stride=2, padding=2, padding_mode="reflect")
        self.unstrided = nn.Conv1d(8, 8, 3, padding=1)
        self.norm = nn.GroupNorm(2, 8)
        self.recurrent = nn.GRU(8, 4, batch_first=True, bidirectional=True)
        self.accent = nn.Embedding(3, 8)

    def forward(self, frames, accent):
        hidden = self.unstrided(self.conv(frames - frames.mean()))
        hidden = self.norm(hidden).mT + self.accent(accent)[:, None]
        hidden = self.recurrent(hidden)[0]
        hidden = F.scaled_dot_product_attention(*[hidden[:, None]] * 3)[:, 0]
        return {"steps": hidden, "voice": torch.cat([hidden.mean(1), hidden[:, -1]], 1)}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "speaker"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", "")
        patch.setenv("CXX", "false")
        report = lengthwise.export(
            Speaker(),
            folder,
            inputs={"frames": "(b, 6, l_t)", "accent": "(b)"},
            lengths={"l_t": {"max": 400}},
            example={"frames": torch.randn(6, 80), "accent": 1},
        )
    assert (report.folder, report.masked, report.mixing) == (folder, True, "padded")
    return folder


@pytest.fixture
def folder(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "speaker")


def alone(item):
    with torch.no_grad():
        outputs = Speaker().eval()(**{name: torch.tensor(x)[None] for name, x in item.items()})
    return {name: output[0].numpy() for name, output in outputs.items()}


def assert_same(actual, expected):
    assert set(actual) == set(expected)
    for name, wanted in expected.items():
        assert np.shape(actual[name]) == wanted.shape
        assert worst_error(np.ravel(actual[name]), wanted.ravel()) <= 1e-4


def test_server_gives_each_caller_the_lone_answer_from_one_padded_batch(folder):
    with (folder / "model.yaml").open("a") as settings:
        settings.write("batching: {grouper: fifo, max_rows: 6, max_wait: 60s}\n")
    generator = np.random.default_rng(0)
    items = [
        {"frames": generator.normal(size=(6, length)).astype(np.float32), "accent": length % 3}
        for length in (3, 400, 4, 17, 18, 101)
    ]
    with Server(folder) as server, lengthwise.Client(server.address) as client:
        assert client.info().properties["mixing"] == "padded"
        replies = client.map(items)
        metrics = server.metrics()
        for change, message in [({"accent": 3}, "accent"), ({"frames": np.ones((6, 2))}, "l_t")]:
            with pytest.raises(lengthwise.InferenceError, match=f"INVALID_ARGUMENT.*{message}"):
                client.infer({**items[0], **change})
    for item, reply in zip(items, replies, strict=True):
        assert_same(reply, alone(item))
    assert metrics.sum("lengthwise_batches_total") == 1
    assert metrics.sum("lengthwise_elements_total", kind="padding") > 0


def test_the_graph_takes_far_more_rows_than_were_traced_but_no_longer_ones(exported):
    run = open_graph(exported / "graph.json")
    _, voices = run((torch.randn(300, 6, 9), torch.full([300], 1), torch.full([300], 9)))
    assert voices.shape == (300, 16)
    with pytest.raises(RuntimeError, match="at most 400 on axis 2"):
        run((torch.randn(1, 6, 401), torch.tensor([1]), torch.tensor([401])))


def test_references_hold_what_callers_send_and_the_eager_outputs(exported):
    lines = [json.loads(line) for line in (exported / "reference.jsonl").read_text().splitlines()]
    assert len({np.shape(line["inputs"]["frames"]) for line in lines}) == 3
    for line in lines:
        assert_same(line["outputs"], alone(line["inputs"]))
