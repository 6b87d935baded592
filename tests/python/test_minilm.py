"""The compiled all-MiniLM-L6-v2, as the real command exported it."""

import itertools
import json
import shlex
from urllib.request import urlopen

import pytest
import torch
import yaml
from sentence_transformers import SentenceTransformer

from harness.load import worst_error
from harness.server import Server
from lengthwise import Client
from lengthwise.exporter.graph.runtime import open_graph
from tokenizing.texts import PROSE


@pytest.fixture(scope="module")
def graph(minilm_folder):
    return open_graph(minilm_folder / "graph.json")


def embed(graph, sequences):
    offsets = [0, *itertools.accumulate(map(len, sequences))]
    return run(graph, sequences, offsets)


def run(graph, sequences, offsets):
    ids = torch.tensor([token for ids in sequences for token in ids])
    positions = torch.cat([torch.arange(len(ids)) for ids in sequences])
    edges = torch.tensor(offsets, dtype=torch.int32)
    [embeddings] = graph((positions, edges, ids, torch.ones_like(ids), torch.zeros_like(ids)))
    return embeddings


def test_annotation(minilm_export, minilm_folder):
    files = {"graph.json", "weights.safetensors", "model.yaml", "reference.jsonl", "examples.jsonl"}
    files |= {"tokenizer.json", "probes.jsonl", "answers.jsonl"} if minilm_export.trained else set()
    assert {file.name for file in minilm_folder.iterdir()} == files
    tokens = {"dtype": "int64", "shape": ["b", "l_tok"]}
    written = yaml.safe_load((minilm_folder / "model.yaml").read_text())
    source, text = written.pop("source"), written.pop("text")
    assert (source["name"], source["task"]) == (minilm_export.source, "embedding")
    if minilm_export.trained:
        assert len(source["revision"]) == 40
        assert text == {"tokenizer": "tokenizer.json", "probes": "probes.jsonl", "max_tokens": 256}
    assert written == {
        "format": 2,
        "module": "graph.json",
        "inputs": [
            {"name": "lengthwise_positions", **tokens, "derive": "positions"},
            {"name": "lengthwise_offsets", "dtype": "int32", "derive": "offsets", "of": "l_tok"},
            {"name": "input_ids", **tokens, "range": [0, 30521], "pad": 0},
            {"name": "attention_mask", **tokens, "derive": "mask"},
            {"name": "token_type_ids", **tokens, "range": [0, 1], "default": 0},
        ],
        "outputs": [{"name": "embedding", "dtype": "float32", "shape": ["b", 384]}],
        "lengths": {"l_tok": {"max": 512}},
        "layout": "packed",
        "batching": {"spare_rows": True},
    }


def test_summary_ends_with_commands_to_paste(minilm_export):
    summary = minilm_export.summary.read_text()
    assert f"lengthwise serve {minilm_export.folder}\n" in summary
    assert "lengthwise-client bench --model minilm" in summary


def test_the_folder_is_little_more_than_the_weights_and_a_layer_is_five_calls(minilm_folder):
    parameters = 22_713_216
    assert sum(file.stat().st_size for file in minilm_folder.iterdir()) < 1.02 * 4 * parameters
    ops = [call["op"] for call in json.loads((minilm_folder / "graph.json").read_text())["calls"]]
    first = ops.index("linear")
    assert ops[first : first + 30] == ["linear", "attention", "linear", "linear", "linear"] * 6
    assert len(ops) <= 50
    assert len({file.stat().st_mode for file in minilm_folder.iterdir()}) == 1


@pytest.mark.parametrize(
    "lengths",
    [[1], [512], [1, 1], [8, 7], [3, 130, 1, 64, 17], [2] * 300],
    ids=lambda x: str(x[:5]),
)
def test_packed_batch_matches_each_row_alone(graph, minilm_reference, lengths):
    generator = torch.Generator().manual_seed(len(lengths))
    sequences = [torch.randint(1, 30522, (n,), generator=generator).tolist() for n in lengths]
    expected = [minilm_reference(ids) for ids in sequences[-8:]]
    assert worst_error(embed(graph, sequences)[-8:], expected) <= 1e-4


def test_served_strings_match_sentence_transformers(minilm_export, minilm_folder):
    if not minilm_export.trained:
        pytest.skip("with no hub there is no tokenizer")
    texts = ["Low tide.", "", "Caf\xe9 \u4e2d\u6587 [SEP]", " ".join(PROSE[:40])]
    expected = SentenceTransformer(minilm_export.source, device="cpu").encode(texts, batch_size=1)
    with Server(minilm_folder) as server, Client(server.address) as client:
        reply = client.infer(texts)
        first_call = shlex.split(server.wait_for_log("try: (curl .*)")[1])
        with urlopen(first_call[1], first_call[-1].encode()) as response:
            assert len(json.load(response)["data"][0]["embedding"]) == 384
    assert reply.truncated
    assert worst_error(reply["embedding"], expected) <= 1e-4


def test_spare_rows_and_cells_change_no_answer(graph):
    sequences = [[101, 7, 102], [101, 8, 9, 10, 102]]
    with_spares = run(graph, [*sequences, [0], [0], [0]], [0, 3, 8, 8, 8])
    assert worst_error(with_spares[:2], embed(graph, sequences)) <= 1e-6


@pytest.mark.parametrize("offsets", [[0, 4], [0, 2, 1, 3], [-1, 3]], ids=str)
def test_package_refuses_offsets_outside_its_cells(graph, offsets):
    with pytest.raises(RuntimeError):
        run(graph, [[101, 7, 102]], offsets)


def test_the_graph_refuses_a_total_above_the_maximum(graph):
    with pytest.raises(RuntimeError, match="at most 262144"):
        embed(graph, [[5] * 512] * 513)
