"""A module that is not what was exported never takes traffic."""

import json
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from serving import Served, assert_close, check_folders, fails_with, write_model
from toy_models import floats

from harness.eager import EagerEmbedder

IDS = np.array([101, 2023, 102])
MANAGED = ("--repository-calls", "on", "--check", "off")


def zero_the_middle(file: Path) -> None:
    """As a failed disk or an interrupted download leaves it."""
    with file.open("r+b") as damaged:
        damaged.seek(file.stat().st_size // 2)
        damaged.write(bytes(2**20))


def copy_model(source: Path, target: Path) -> Path:
    """With short sequences, which load sooner."""
    target.mkdir(parents=True)
    shutil.copy(source / "reference.jsonl", target)
    (target / "model.pt2").symlink_to(source / "model.pt2")
    annotation = yaml.safe_load((source / "model.yaml").read_text())
    (target / "model.yaml").write_text(
        yaml.safe_dump(annotation | {"batching": {"max_rows": 2}, "text": {}})
    )
    return target


def test_a_damaged_package_leaves_the_old_version_serving(package_export, tmp_path):
    copy_model(package_export.folder, tmp_path / "minilm" / "1")
    with Served(tmp_path, *MANAGED) as server:
        package = copy_model(package_export.folder, tmp_path / "minilm" / "2") / "model.pt2"
        package.unlink()
        zero_the_middle(Path(shutil.copy(package_export.folder / "model.pt2", package)))
        with fails_with("FAILED_PRECONDITION", "model.pt2", "truncated or damaged; copy it again"):
            server.client.load_model("minilm")
        embedding = server.infer("minilm", {"input_ids": IDS})["embedding"]
    assert_close(embedding, EagerEmbedder(package_export.source)(IDS.tolist()))


class Table(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("table", torch.ones(2**20))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * self.table.mean()


def test_so_does_a_damaged_torchscript_file(tmp_path):
    annotation = """
        inputs: [{name: x, dtype: float32, shape: [b]}]
        outputs: [{name: y, dtype: float32, shape: [b]}]
    """
    folder = write_model(tmp_path / "table", Table(), annotation)
    with Served(folder, *MANAGED) as server:
        zero_the_middle(folder / "model.pt")
        with fails_with("FAILED_PRECONDITION", "model.pt", "truncated or damaged"):
            server.client.load_model("table")
        assert server.infer("table", {"x": floats(3)})["y"] == 3


@pytest.fixture(scope="module")
def verdicts(package_export, tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for name, factor in {"rounded": 1 + 2e-5, "a_little_off": 1.001, "other_weights": -1}.items():
        file = copy_model(package_export.folder, root / name) / "reference.jsonl"
        records = [json.loads(line) for line in file.read_text().splitlines()]
        for record in records:
            record["outputs"] = {k: [factor * x for x in v] for k, v in record["outputs"].items()}
        file.write_text("\n".join(map(json.dumps, records)))

    file = copy_model(package_export.folder, root / "cut_short") / "model.yaml"
    lengths = {"lengths": {"l_tok": {"max": 3, "overflow": "keep_head"}}}
    file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | lengths))

    package = copy_model(package_export.folder, root / "escaping") / "model.pt2"
    package.unlink()
    with zipfile.ZipFile(shutil.copy(package_export.folder / "model.pt2", package), "a") as archive:
        archive.writestr("model/../../escaped", "")
    (scratch := tmp_path_factory.mktemp("scratch")).chmod(0o700)
    found = check_folders(root, env={"TMPDIR": os.fspath(scratch)})
    assert list(scratch.iterdir()) == []
    return found


@pytest.mark.parametrize("model", ["a_little_off", "other_weights"])
def test_an_intact_package_with_other_answers_than_its_references_is_refused(verdicts, model):
    assert verdicts[model].startswith("FAIL")
    assert "does not give the answers in reference.jsonl" in verdicts[model]
    assert "--recompile" in verdicts[model]


@pytest.mark.parametrize("model", ["rounded", "cut_short"])
def test_rounding_and_an_edited_annotation_do_not_trip_the_references(verdicts, model):
    assert verdicts[model].startswith("ok"), verdicts[model]
    assert ("compared with only" in verdicts[model]) == (model == "cut_short")


def test_no_member_is_unpacked_outside_the_package(verdicts):
    assert "lies outside it" in verdicts["escaping"]
