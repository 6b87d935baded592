"""The rows of one request compute what they begin with once, and those of two never do."""

import shutil

import numpy as np
import pytest
import torch
import transformers
import yaml
from http_calls import answer
from serving import Served, assert_close, run_program
from text_models import make_tokenizer
from torch.nn import functional

import lengthwise
from lengthwise.exporter import cli

QUERY = "Why do bees swarm in May, and where does the old queen go?"
DOCUMENTS = ["The ferry waits.", "The ferry is late.", "Bees swarm.", "I", "A canal lock"]
# Each row after the first has 10 cells in common with an earlier one.
IDS = np.array([[*range(20, 30), last, 40 - last] for last in (9, 5, 7, 6)])


class Frames(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)

    def forward(self, x):
        heads = self.first(x)[:, None]
        mixed = functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        return self.last(mixed[:, 0])


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A causal reranker, as transformers saves it."""
    folder = tmp_path_factory.mktemp("source")
    tokenizer = make_tokenizer(model_input_names=["input_ids", "attention_mask"])
    config = transformers.Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=16,
        max_position_embeddings=96,
        initializer_range=0.1,
        num_labels=1,
        pad_token_id=tokenizer.pad_token_id,
    )
    torch.manual_seed(0)
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def frames():
    torch.manual_seed(0)
    return Frames().requires_grad_(False)


@pytest.fixture(scope="module")
def models(tmp_path_factory, source, frames):
    root = tmp_path_factory.mktemp("models")
    for name, flags in {"reranker": (), "int8": ("--dtype", "int8", "--max-loss", "0.5")}.items():
        assert cli.main([str(source), str(root / name), *flags]) == 0
    options = {"lengths": {"l_t": {"max": 40}}, "example": {"x": torch.randn(20, 4)}}
    lengthwise.export(
        frames, root / "frames", inputs={"x": "(b, l_t, 4)"}, outputs=["y"], **options
    )
    settings = shutil.copytree(root / "reranker", root / "held") / "model.yaml"
    keys = yaml.safe_load(settings.read_text())
    keys["batching"] |= {"grouper": "fifo", "max_rows": len(IDS), "max_wait": "1h"}
    settings.write_text(yaml.safe_dump(keys))
    return root


@pytest.fixture(scope="module")
def server(models):
    with Served(models) as running:
        yield running


@pytest.fixture(scope="module")
def library(source):
    return transformers.AutoModelForSequenceClassification.from_pretrained(source)


@pytest.fixture(scope="module")
def scores(source, library):
    """Of each document alone, and how many tokens the query has."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    with torch.no_grad():
        pairs = [tokenizer(QUERY, text, return_tensors="pt") for text in DOCUMENTS]
        expected = [library(pair["input_ids"]).logits.sigmoid().item() for pair in pairs]
    return expected, len(tokenizer(QUERY)["input_ids"])


def saved_by(server, model, call):
    """Its result, and the cells that it took from other rows."""
    before = server.count("shared_elements_total", model)
    return call(), server.count("shared_elements_total", model) - before


def over_rerank(server):
    ranks = answer(server, "/models/reranker/rerank", {"query": QUERY, "texts": DOCUMENTS})
    return [rank["score"] for rank in sorted(ranks, key=lambda rank: rank["index"])]


def over_grpc(server):
    with lengthwise.Client(server.address, model="reranker") as client:
        reply = client.infer([(QUERY, text) for text in DOCUMENTS], answer=True)
    return [each["score"] for each in reply["answer"]]


@pytest.mark.parametrize("door", [over_rerank, over_grpc])
def test_a_query_is_computed_once_for_all_its_documents(server, scores, door):
    expected, query_tokens = scores
    actual, saved = saved_by(server, "reranker", lambda: door(server))
    assert_close(np.array(actual), expected)
    assert saved > query_tokens * (len(DOCUMENTS) - 1)


def test_with_no_server_the_scores_are_the_same(models, scores):
    with lengthwise.load(models / "reranker", threads=1) as model:
        assert_close(model.predict([(QUERY, text) for text in DOCUMENTS]), scores[0])


def test_tensors_share_as_texts_do(server, library):
    reply, saved = saved_by(
        server, "reranker", lambda: server.infer("reranker", {"input_ids": IDS})
    )
    assert_close(reply["logits"], library(torch.tensor(IDS)).logits.detach())
    assert saved == 3 * 10


def test_int8_gives_each_row_the_bits_that_it_gets_alone(server):
    random = np.random.default_rng(0)
    ids = random.integers(10, 300, (8, 47))
    for row, cells in enumerate([46, 40, 33, 25, 24, 17, 9], 1):
        ids[row, :cells] = ids[0, :cells]
    reply, saved = saved_by(server, "int8", lambda: server.infer("int8", {"input_ids": ids}))
    alone = [server.infer("int8", {"input_ids": row})["logits"] for row in ids]
    np.testing.assert_array_equal(reply["logits"], alone)
    assert saved == 46 + 40 + 33 + 25 + 24 + 17 + 9


def test_requests_share_nothing_though_they_share_a_batch(server, library):
    replies = server.infer_all("held", [{"input_ids": IDS[:2]}, {"input_ids": IDS[:2]}])
    for reply in replies:
        assert_close(reply["logits"], library(torch.tensor(IDS[:2])).logits.detach())
    assert server.count("batches_total", "held") == 1
    assert server.count("elements_total", "held") == IDS.size
    assert server.count("shared_elements_total", "held") == 2 * 10


@pytest.mark.parametrize("spoiler", [np.nan, np.inf, 3e38])
@pytest.mark.parametrize("spoiled", range(3))
def test_a_row_that_ends_badly_spoils_none_that_began_as_it_did(server, frames, spoiled, spoiler):
    x = np.random.default_rng(0).standard_normal((3, 9, 4), np.float32)
    x[:, :6] = x[0, :6]
    x[spoiled, -1] = spoiler * frames.first.weight[0].sign().numpy()
    y = server.infer("frames", {"x": x})["y"]
    for row in {0, 1, 2} - {spoiled}:
        assert_close(y[row], frames(torch.tensor(x[row : row + 1]))[0])


def test_a_load_finds_a_graph_whose_rows_cannot_share(models, tmp_path):
    folder = shutil.copytree(models / "frames", tmp_path / "frames")
    (folder / "reference.jsonl").unlink()
    graph = folder / "graph.json"
    graph.write_text(graph.read_text().replace('"after": 0', '"after": 1'))
    assert "affect each other" in run_program("check", folder).stdout
