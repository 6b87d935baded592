"""Lengths that must be multiples, and indices that must stay below an item's own length."""

import json

import numpy as np
import pytest
import torch
from serving import Served, assert_close, check_folders, fails_with, run_program, write_model
from torch import Tensor
from toy_models import noise


def patched(keys: str) -> str:
    return f"""
inputs:
  - {{name: x, dtype: float32, shape: [b, l_t]}}
  - {{name: mask, dtype: int64, shape: [b, l_t], derive: mask}}
outputs: [{{name: y, dtype: float32, shape: [b, l_p]}}]
lengths:
  l_t: {{max: 30, multiple_of: 3, {keys}}}
  l_p: {{formula: l_t // 3}}
"""


def sums_patches(x: Tensor, mask: Tensor) -> Tensor:
    if bool((mask.sum(1) % 3 != 0).any()):
        raise ValueError("a row ends inside a patch")
    return x.reshape(x.size(0), -1, 3).sum(2)


GRAPH = """
inputs:
  - {name: nodes, dtype: float32, shape: [b, l_n]}
  - {name: edges, dtype: int64, shape: [b, 2, l_e], range: [0, l_n]}
  - {name: mask, dtype: int64, shape: [b, l_n], derive: mask}
outputs: [{name: y, dtype: float32, shape: [b, l_e]}]
lengths: {l_n: {max: 40}, l_e: {max: 64}}
"""


def along_edges(nodes: Tensor, edges: Tensor, mask: Tensor) -> Tensor:
    if bool((edges.flatten(1).amax(1) >= mask.sum(1)).any()):
        raise ValueError("an edge leaves its graph")
    return torch.gather(nodes, 1, edges[:, 1]) - torch.gather(nodes, 1, edges[:, 0])


WINDOWS = "overflow: windows, window: {overlap: 4, align: 3, max_total: 100}"
MODELS = {
    "patches": (sums_patches, patched("overflow: reject")),
    "small_batches": (sums_patches, patched("min: 6") + "batching: {max_elements: 20}"),
    "cut": (sums_patches, patched("overflow: keep_head")),
    "windows": (sums_patches, patched(WINDOWS)),
    "graph": (along_edges, GRAPH),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for name, (module, text) in MODELS.items():
        write_model(root / name, module, text)
    return root


@pytest.fixture(scope="module")
def server(models):
    with Served(models) as server:
        yield server


def test_the_check_tries_only_what_is_legal(models):
    for verdict in check_folders(models).values():
        assert verdict.startswith("ok"), verdict
        assert "\n" not in verdict


@pytest.mark.parametrize(
    ("model", "sent", "kept"),
    [("patches", 3, 3), ("patches", 30, 30), ("cut", 31, 30), ("windows", 99, 99)],
)
def test_legal_lengths_are_served(server, model, sent, kept):
    x = noise(sent)
    assert_close(server.infer(model, {"x": x})["y"], x[:kept].reshape(-1, 3).sum(1))


@pytest.mark.parametrize(
    ("model", "length", "words"),
    [
        ("patches", 7, "a multiple of 3, got 7; the nearest are 6 and 9"),
        ("patches", 2, "at least 3 and a multiple of 3, got 2"),
        ("patches", 31, "at most 30 and a multiple of 3, got 31"),
        ("cut", 29, "the nearest are 27 and 30"),
        ("windows", 50, "the nearest are 48 and 51"),
        ("windows", 100, "at most 99"),
    ],
)
def test_other_lengths_are_told_the_nearest(server, model, length, words):
    with fails_with("INVALID_ARGUMENT", "input 'x': length l_t", words):
        server.infer(model, {"x": noise(length)})


def test_the_multiple_is_of_the_cells_that_a_mask_leaves(server):
    answer = server.infer("patches", {"x": noise(4), "mask": np.array([1, 1, 1, 0])})
    assert_close(answer["y"], [noise(4)[:3].sum()])
    with fails_with("INVALID_ARGUMENT", "got 4"):
        server.infer("patches", {"x": noise(6), "mask": np.array([1, 1, 1, 1, 0, 0])})


def test_indices_stay_below_their_own_items_length(server):
    nodes, mask = noise(2, 4), np.array([[1, 1, 1, 1], [1, 1, 1, 0]])

    def send(last: int):
        edges = np.array([[[0], [3]], [[1], [last]]])
        return server.infer("graph", {"nodes": nodes, "edges": edges, "mask": mask})

    assert_close(send(2)["y"], [[nodes[0, 3] - nodes[0, 0]], [nodes[1, 2] - nodes[1, 1]]])
    for value in (3, -1):
        with fails_with("INVALID_ARGUMENT", "row 1: input 'edges'", f"l_n is 3, got {value}"):
            send(value)


def test_the_older_properties_keep_their_form(server):
    assert server.properties("patches")["length.l_t"] == "3..30"
    assert server.properties("patches")["length.l_t.multiple_of"] == "3"
    assert server.properties("graph")["input.edges.range"] == "0..39"
    assert server.properties("graph")["input.edges.below"] == "l_n"


@pytest.mark.parametrize("model", ["patches", "windows", "graph"])
def test_bench_sends_only_what_is_legal(server, model):
    flags = ("--address", server.address, "--model", model, "--count", 100, "--json")
    finished = run_program("bench", *flags, name="lengthwise-client")
    assert finished.returncode == 0, finished.stderr
    report = json.loads(finished.stdout)
    assert (report["requests"], report["errors"]) == (100, 0)
