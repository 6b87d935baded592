"""Exporting again keeps what the user has changed in model.yaml."""

import json
import zipfile
from dataclasses import asdict, replace

import pytest
import yaml

from lengthwise.exporter.annotation import Annotation, Batching, Input, Length, Output
from lengthwise.exporter.packaging.edits import with_edits
from lengthwise.exporter.packaging.graph_file import annotate

FIRST = Annotation(
    (Input("x", "float32", ("b", "l_t")),),
    (Output("y", "float32", ("b", 2), activation="softmax"),),
    {"l_t": Length(max=40)},
    batching=Batching(max_elements=1000, mixing="alone"),
)
SECOND = replace(FIRST, lengths={"l_t": Length(max=80)}, batching=Batching(max_elements=1000))


@pytest.fixture(params=[1, 2])
def home(request, tmp_path):
    """As the first export left it, in either format."""
    (tmp_path / "staging").mkdir()
    if request.param == 2:
        (tmp_path / "model.yaml").write_text(FIRST.to_yaml("graph.json"))
        (tmp_path / "graph.json").write_text("{}")
        annotate(tmp_path, FIRST, cpu_tolerance=None)
        return tmp_path
    (tmp_path / "model.yaml").write_text(FIRST.to_yaml("model.pt2"))
    with zipfile.ZipFile(tmp_path / "program.pt2", "w") as program:
        program.writestr("program/extra/lengthwise.json", json.dumps({"annotation": asdict(FIRST)}))
    return tmp_path


def edit(home) -> str:
    keys = yaml.safe_load((home / "model.yaml").read_text())
    keys |= {"aliases": ["old"], "module": ["model-cuda.pt2", "model.pt2"]}
    keys["batching"] |= {"max_wait": "2ms", "max_elements": 500}
    keys["lengths"]["l_t"] |= {"max": 30, "overflow": "keep_head"}
    keys["outputs"][0] |= {"labels": ["no", "yes"]}
    del keys["outputs"][0]["activation"]
    text = f"\ufeff# Tuned in May.\r\n{yaml.safe_dump(keys)}"
    (home / "model.yaml").write_bytes(text.encode())
    return text


def test_an_unedited_file_is_simply_replaced(home):
    assert with_edits(SECOND, ["graph.json"], home, home / "staging") == SECOND.to_yaml(
        "graph.json"
    )
    assert list((home / "staging").iterdir()) == []


def test_edits_stay_unless_the_export_has_changed_the_same_key(home, capsys):
    old = edit(home)
    keys = yaml.safe_load(with_edits(SECOND, ["graph.json"], home, home / "staging"))
    assert (keys["aliases"], keys["module"]) == (["old"], "graph.json")
    assert keys["format"] == 2
    assert keys["batching"] == {"max_elements": 500, "max_wait": "2ms"}
    assert keys["lengths"] == {"l_t": {"max": 80, "overflow": "keep_head"}}
    assert keys["outputs"] == [
        {"name": "y", "dtype": "float32", "shape": ["b", 2], "labels": ["no", "yes"]}
    ]
    assert "replaced your edits in lengths.l_t.max." in capsys.readouterr().err
    assert (home / "staging/model.yaml.previous").read_bytes() == old.encode()


def test_with_no_record_of_the_last_export_the_keys_that_none_writes_stay(home):
    edit(home)
    for name in ("program.pt2", "graph.json"):
        (home / name).unlink(missing_ok=True)
    keys = yaml.safe_load(with_edits(SECOND, ["graph.json"], home, home / "staging"))
    assert (keys["aliases"], keys["batching"]) == (
        ["old"],
        {"max_elements": 1000, "max_wait": "2ms"},
    )


def test_a_file_that_is_not_yaml_is_only_set_aside(home):
    (home / "model.yaml").write_text("inputs: [")
    assert with_edits(SECOND, ["graph.json"], home, home / "staging") == SECOND.to_yaml(
        "graph.json"
    )
    assert (home / "staging/model.yaml.previous").read_text() == "inputs: ["
