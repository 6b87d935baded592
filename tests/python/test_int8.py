"""int8: the measures of its loss, the choice of layers, and one model all the way to the server."""

import json

import numpy as np
import pytest
import torch
import yaml
from tiny_models import described, save_tiny_model
from torch import nn

import lengthwise
from harness.server import Server
from lengthwise import ExportError
from lengthwise.exporter.annotation import Annotation, Output
from lengthwise.exporter.checking import planning
from lengthwise.exporter.checking.int8 import search
from lengthwise.exporter.checking.int8.independence import independent_of_batches
from lengthwise.exporter.checking.int8.loss import worst_loss
from lengthwise.exporter.passes.lowering import lowered
from lengthwise.exporter.samples.calibration import rows_of
from lengthwise.exporter.sources.description import describe
from lengthwise.exporter.sources.huggingface.files import ModelFiles
from lengthwise.exporter.sources.huggingface.samples import Samples
from lengthwise.exporter.sources.huggingface.source import Source
from lengthwise.exporter.target import Target
from lengthwise.exporter.tracing.trace import uncompiled

INPUTS, LENGTHS = {"x": "(b, l_t, 32)"}, {"l_t": {"max": 60}}


def loss_of(name, actual, expected, limit=None):
    annotation = Annotation((), (Output(name, "float32", ("b",)),), {})
    answers = ([[torch.tensor(item)] for item in items] for items in (actual, expected))
    loss = worst_loss(annotation, *answers, limit)
    return loss.measure, pytest.approx(loss.value), loss.limit


def test_the_measure_suits_the_output():
    actual, expected = [[3.0, 4.0], [0.0, 0.0]], [[4.0, 3.0], [0.0, 0.0]]
    assert loss_of("embedding", actual, expected) == ("cosine", 0.02, 0.002)
    assert loss_of("start_logits", actual, expected, 0.7) == ("top label", 0.5, 0.7)
    assert loss_of("logits", [actual, actual[1:]], [expected, expected[1:]])[1] == 1 / 3
    assert loss_of("tags", [[1, 2, 3, 4]], [[1, 2, 3, 0]]) == ("top label", 0.25, 0.02)
    assert loss_of("logits", [[1.0], [3.0], [2.0]], [[1.0], [2.0], [3.0]]) == ("order", 1 / 3, 0.02)


@pytest.mark.parametrize("name", ["embedding", "logits"])
def test_a_new_nan_is_a_loss(name):
    assert loss_of(name, [[torch.nan, 1.0]] * 2, [[2.0, 1.0]] * 2)[1] == 1


class Encoder(nn.Module):
    """With `fragile`, one layer takes the small difference of large numbers, which int8 cannot."""

    def __init__(self, fragile=False):
        super().__init__()
        torch.manual_seed(0)
        self.block = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)
        self.difference = nn.Linear(64, 32, bias=False)
        with torch.no_grad():
            self.difference.weight[:, 32:] = -self.difference.weight[:, :32]
        self.offset = 100.0 if fragile else 0.0

    def forward(self, x):
        shared = self.offset * x.flip(2)
        return {"vectors": self.difference(torch.cat([self.block(x) + shared, shared], 2))}


def items(count=24):
    generator = torch.Generator().manual_seed(0)
    return [{"x": torch.randn(1 + 7 * n % 60, 32, generator=generator)} for n in range(count)]


@pytest.fixture(scope="module")
def plan():
    description = describe(Encoder(fragile=True), INPUTS, items()[3], LENGTHS)
    return planning.plan(description, Target(dtype="int8"), "padded")


def test_only_the_layer_that_hurts_stays_in_float32(plan):
    rows = rows_of(plan.annotation, items())
    choice = search.choose(plan, lowered(plan.program), search.Request(rows, None))
    assert choice.kept == ("difference",)
    assert choice.layers == 4
    assert search.choose(plan, lowered(plan.program), search.Request(rows, 0.9)).kept == ()


def test_a_limit_that_cannot_be_kept_is_refused_with_the_loss(plan):
    with pytest.raises(ExportError, match=r"on 18 samples, 'vectors' has a mean cosine.*max-loss"):
        search.choose(
            plan, lowered(plan.program), search.Request(rows_of(plan.annotation, items()), 1e-9)
        )


def test_a_package_whose_answers_change_with_the_batch_runs_each_row_alone(plan):
    run = uncompiled(plan.program)
    assert independent_of_batches(plan, lambda batch: [batch[0]]).mixing == "padded"
    limited = independent_of_batches(plan, lambda batch: [run(batch)[0] * 1.001 ** len(batch[0])])
    assert limited.mixing == "alone"
    assert "mixing: alone" in limited.annotation.to_yaml("model.pt2")
    assert {len(case.rows) for case in limited.cases} == {1}


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ("some text", "sample 3: it must be a dict of inputs by name, got str"),
        ({"y": [[0.0] * 32]}, "sample 3: it lacks 'x'"),
        ({"x": [[0.0] * 32, [0.0]]}, "sample 3: 'x' is not a tensor"),
        ({"x": torch.zeros(1, 5, 32)}, r"sample 3: .* one item of shape \(l_t, 32\)"),
        ({"x": torch.zeros(61, 32)}, "sample 3: l_t must be from 1 to 60, got 61"),
    ],
)
def test_a_bad_sample_is_named(plan, item, message):
    with pytest.raises(ExportError, match=message):
        rows_of(plan.annotation, [*items(2), item, *items(8)])


@pytest.mark.parametrize(("count", "got"), [(7, "7"), (1025, "more")])
def test_the_number_of_samples_is_limited(plan, count, got):
    with pytest.raises(ExportError, match=f"from 8 to 1024 samples, got {got}"):
        rows_of(plan.annotation, [{}] * count)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = save_tiny_model(tmp_path_factory.mktemp("tiny") / "model")
    annotation = described(folder).annotation
    for file in folder.glob("tokenizer*"):
        file.unlink()
    return ModelFiles(str(folder)), annotation


def test_requests_in_a_file_are_samples_and_optional_inputs_get_their_defaults(tiny, tmp_path):
    files, annotation = tiny
    path = tmp_path / "requests.JSONL"
    lines = [json.dumps({"id": n, "input_ids": [1] * n}) for n in range(1, 9)]
    path.write_text("\ufeff" + "\r\n\r\n".join(lines), encoding="utf-8")
    ids, mask, types = rows_of(
        annotation, Samples(Source(files, "embedding"), path).items(annotation)
    )[1]
    assert (ids.tolist(), mask.tolist(), types.tolist()) == ([[1, 1]], [[1, 1]], [[0, 0]])
    with pytest.raises(ExportError, match="sample 1: the values of 'input_ids' must be from 0 to"):
        rows_of(annotation, [{"input_ids": [50]}] * 8)


def test_texts_in_a_file_of_items_are_samples(tmp_path):
    folder = save_tiny_model(tmp_path / "model")
    annotation, source = described(folder).annotation, Source(ModelFiles(str(folder)), "embedding")
    texts = [f"w{n} w2" for n in range(8)]
    (tmp_path / "a.txt").write_text("\n".join(texts))
    records = [texts[0], *({"id": 1, "text": text} for text in texts[1:])]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    plain, keyed = (Samples(source, tmp_path / x).items(annotation) for x in ("a.txt", "a.jsonl"))
    assert keyed == plain


@pytest.mark.parametrize(
    ("task", "name", "content", "message"),
    [
        ("speech", None, b"", "must be measured on real inputs.*--samples"),
        ("embedding", None, b"", "no tokenizer with a vocabulary.*--samples"),
        ("embedding", "a.txt", "text".encode("utf-16"), "save the file as UTF-8"),
        ("embedding", "a.json", b'{"input_ids": [1]}', r"looks like JSON.*\.jsonl"),
        ("embedding", "a.jsonl", b"{}\n{", "sample 2 is not JSON"),
        ("reranking", "a.txt", b"query\tpassage\nquery", "sample 2 .* a query, a tab and"),
    ],
)
def test_samples_that_cannot_be_used_are_explained(tiny, tmp_path, task, name, content, message):
    if name:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(ExportError, match=message):
        Samples(Source(tiny[0], task), name and tmp_path / name)


def test_minilm_keeps_its_cosine_on_the_built_in_texts(minilm_export):
    if not minilm_export.trained:
        pytest.skip("random weights come with no tokenizer")
    plan = planning.plan(described(minilm_export.source, longest=64), Target(dtype="int8"))
    texts = Samples(Source(ModelFiles(minilm_export.source), "embedding"), None)
    rows = rows_of(plan.annotation, texts.items(plan.annotation))
    choice = search.choose(plan, lowered(plan.program), search.Request(rows, max_loss=0.001))
    assert (choice.layers, choice.kept) == (24, ())


def test_a_served_answer_is_the_same_to_the_bit_in_any_batch(tmp_path):
    module, folder = Encoder().eval(), tmp_path / "encoder"
    options = {"inputs": INPUTS, "lengths": LENGTHS, "example": items()[3], "dtype": "int8"}
    report = lengthwise.export(module, folder, samples=iter(items()), layout="padded", **options)
    assert (report.masked, report.mixing, report.error) == (True, "padded", 0)
    assert (report.quantization.layers, report.quantization.kept) == (5, ())
    assert 1e-6 < report.quantization.loss.value < 0.002
    limits = yaml.safe_load((folder / "model.yaml").read_text())["check"]
    assert limits == {"tolerance": 1e-4, "reference_tolerance": 0.05}

    with (folder / "model.yaml").open("a") as settings:
        settings.write("batching: {grouper: fifo, max_rows: 6, max_wait: 100ms}\n")
    sent = [{"x": item["x"].numpy()} for item in items(6)]
    sent[2]["x"][0, 0] = np.nan
    with Server(folder) as server, lengthwise.Client(server.address) as client:
        together, alone = client.map(sent), [client.infer(item) for item in sent]
        assert server.metrics().sum("lengthwise_elements_total", kind="padding") > 0
    for item, batched, lone in zip(sent, together, alone, strict=True):
        np.testing.assert_array_equal(batched["vectors"], lone["vectors"])
        with torch.no_grad():
            exact = module(torch.from_numpy(item["x"])[None])["vectors"][0].numpy()
        np.testing.assert_allclose(lone["vectors"], exact, atol=0.05 * np.abs(exact).max())
