"""A wrong graph or weights file fails its load with the cause, and never takes traffic."""

import json
import re
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
import torch
from serving import Served, check_folders, fails_with, write_model
from tritonclient.utils import InferenceServerException

from harness.graphs import Graph

ANNOTATION = """\
format: 2
inputs: [{name: x, dtype: float32, shape: [b, 3]}]
outputs: [{name: y, dtype: float32, shape: [b, 2]}]
batching: {max_rows: 2}
"""
GRAPH, WEIGHTS = "graph.json", "weights.safetensors"
MANAGED = ("--repository-calls", "on")
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 99\n"

Damage = Callable[[Path], object]


def write_folder(folder: Path, factor: float = 1, module: str = GRAPH) -> Path:
    """Its model answers with `factor` times the sum of a row."""
    graph = Graph()
    x, weight = graph.input(torch.ones(1, 3)), graph.weight(torch.full((2, 3), float(factor)))
    y = graph.call("aten::abs", self=graph.call("linear", input=x, weight=weight))
    graph.write(folder, {y: torch.float32})
    (folder / "model.yaml").write_text(f"{ANNOTATION}module: {module}\n")
    return folder


def factor_of(server: Served, model: str = "sums") -> float:
    return server.infer(model, {"x": np.float32([1, 2, 3])})["y"][0] / 6


def edited(edit: Callable[[dict], object]) -> Damage:
    def damage(folder: Path) -> None:
        members = json.loads((folder / GRAPH).read_text())
        edit(members)
        (folder / GRAPH).write_text(json.dumps(members))

    return damage


def with_argument(**args) -> Damage:
    return edited(lambda members: members["calls"][0]["args"].update(args))


def with_calls(*calls: tuple[str, dict]) -> Damage:
    """They come first, and call N gives `%N`."""
    added = [{"op": op, "args": args, "results": [str(n)]} for n, (op, args) in enumerate(calls, 1)]
    return edited(lambda members: members.update(calls=added + members["calls"]))


def rewritten(name: str, change: Callable[[bytes], bytes]) -> Damage:
    return lambda folder: (folder / name).write_bytes(change((folder / name).read_bytes()))


def read_a_file(folder: Path) -> None:
    (file := folder / "floats.bin").write_bytes(np.float32([1, 2]).tobytes())
    with_calls(("aten::from_file", {"filename": str(file), "size": 2}))(folder)


def copy_other_weights(folder: Path) -> None:
    shutil.copy(write_folder(folder / "other", factor=9) / WEIGHTS, folder)


DAMAGES: dict[str, tuple[Damage, str]] = {
    "an unknown operator": (
        with_calls(("teleport", {})),
        "call 1, of 'teleport': no graph may call that operator",
    ),
    "an operator that reads a file": (
        read_a_file,
        "call 1, of 'aten::from_file': no graph may call that operator",
    ),
    "an unknown argument": (with_argument(sparsity=2), "takes no argument 'sparsity'"),
    "a wrong shape": (with_argument(residual="%x0"), "`residual` must have the shape"),
    "a wrong shape of a weight": (with_argument(bias="@w0"), "`bias` must have the shape [2]"),
    "a wrong input": (
        edited(lambda members: members["inputs"][0].update(shape=[None, 4])),
        "the graph takes 'x0' with 4 on axis 1",
    ),
    "a cycle": (with_argument(input="%v1.0"), "a graph can have no cycle"),
    "a huge size": (
        with_calls(("aten::expand", {"self": "%x0", "size": [2**60, -1, -1]})),
        "would be out of memory",
    ),
    "a later graph": (edited(lambda members: members.update(format=3)), "format 3"),
    "a later model.yaml": (
        rewritten("model.yaml", lambda text: text.replace(b"format: 2", b"format: 3")),
        "reads formats 1 to 2, not 3; upgrade it",
    ),
    "a cut graph": (rewritten(GRAPH, lambda text: text[:-30]), "graph.json is truncated"),
    "cut weights": (rewritten(WEIGHTS, lambda data: data[:-1]), "1 bytes past the file's end"),
    "weights cut in their header": (
        rewritten(WEIGHTS, lambda data: data[:20]),
        "it ends in its header",
    ),
    "a flipped byte": (
        rewritten(WEIGHTS, lambda data: data[:-4] + bytes([data[-4] ^ 1]) + data[-3:]),
        "lacks the checksum",
    ),
    "another export's weights": (copy_other_weights, "it may be another export's"),
    "no weights": (lambda folder: (folder / WEIGHTS).unlink(), "copy it along with the graph"),
    "a pointer for the graph": (rewritten(GRAPH, lambda _: LFS_POINTER.encode()), "git lfs pull"),
    "a pointer for weights": (rewritten(WEIGHTS, lambda _: LFS_POINTER.encode()), "git lfs pull"),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory) -> Path:
    return write_folder(tmp_path_factory.mktemp("models") / "sums" / "1").parents[1]


@pytest.fixture(scope="module")
def server(models):
    with Served(models, *MANAGED) as running:
        yield running


@pytest.fixture
def next_version(models, server):
    yield write_folder(models / "sums" / "2", factor=2)
    shutil.rmtree(models / "sums" / "2")
    server.client.load_model("sums")


@pytest.mark.parametrize("name", DAMAGES)
def test_the_load_fails_with_its_cause_and_the_old_version_serves_on(server, next_version, name):
    damage, cause = DAMAGES[name]
    damage(next_version)
    with pytest.raises(InferenceServerException, match=re.escape(cause)):
        server.client.load_model("sums")
    assert factor_of(server) == 1


def test_a_graph_that_a_windows_editor_has_saved_loads(server, next_version):
    text = json.dumps(json.loads((next_version / GRAPH).read_text()), indent="\t")
    (next_version / GRAPH).write_text(text, encoding="utf-8-sig", newline="\r\n")
    server.client.load_model("sums")
    assert factor_of(server) == 2


def test_replacing_only_the_weights_is_noticed(server, next_version):
    server.client.load_model("sums")
    copy_other_weights(next_version)
    with fails_with("FAILED_PRECONDITION", "another export's"):
        server.client.load_model("sums")
    assert factor_of(server) == 2


def test_tensors_that_outgrow_the_memory_fail_the_load_before_they_are_filled(tmp_path):
    """The runtime itself must refuse them, since a control group's limit would kill instead."""
    column = ("aten::ones", {"size": [2**20, 1]})
    for name, calls in {
        "range": [("aten::arange", {"end": 2**30})],
        "product": [
            column,
            ("aten::t", {"self": "%1"}),
            ("aten::mm", {"self": "%1", "mat2": "%2"}),
        ],
        "kernel": [
            ("aten::expand", {"self": "@w0", "size": [2**27, 2, 3]}),
            ("activation", {"input": "%1"}),
        ],
    }.items():
        with_calls(*calls)(write_folder(tmp_path / name))
    for verdict in check_folders(tmp_path, memory_mib=2048).values():
        assert verdict.startswith("FAIL")
        assert "of the 2048 MiB that it may use" in verdict


def add_one(x: torch.Tensor) -> torch.Tensor:
    return x[:, :2] + 1


def test_with_no_code_allowed_only_a_graph_is_served_and_it_needs_no_temporary_folder(tmp_path):
    write_folder(tmp_path / "graph", factor=3)
    write_folder(write_model(tmp_path / "both", add_one, ""), 5, f"[model.pt, {GRAPH}]")
    absent = tmp_path / "absent"
    with Served(tmp_path, *MANAGED, "--allow-code", "off", env={"TMPDIR": str(absent)}) as server:
        write_model(tmp_path / "script", add_one, ANNOTATION)
        with fails_with("FAILED_PRECONDITION", "model.pt is code, and allow_code is off"):
            server.client.load_model("script")
        assert [factor_of(server, "graph"), factor_of(server, "both")] == [3, 5]
        mapped = Path(f"/proc/{server.process.pid}/maps").read_text()
    assert not absent.exists()
    assert str(tmp_path) not in mapped
