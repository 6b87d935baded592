"""`--recompile` turns a release's folder into a graph, and keeps the user's edits."""

import json
import shutil

import numpy as np
import pytest
import yaml

import lengthwise
from harness.eager import EagerEmbedder
from harness.release import RELEASES, released_export
from harness.server import Server, ServerError
from lengthwise.exporter import cli
from lengthwise.exporter.packaging.settings_file import SettingsFile

ROWS = [[101, 7592, 102], [101, *range(2000, 2040), 102]]


@pytest.fixture(autouse=True)
def no_compiler(monkeypatch):
    """Nor may the command take over the tests' signals."""
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("lengthwise.exporter.packaging.compiler.build", pytest.fail)


def copy_of(tmp_path, release=RELEASES[-1], dtype="float32"):
    try:
        return shutil.copytree(released_export(release, dtype).folder, tmp_path / "minilm")
    except FileNotFoundError as error:
        pytest.skip(str(error))


def run(*arguments):
    assert cli.main(["--debug", *map(str, arguments)]) == 0


def answers(folder, *flags):
    with Server(folder, *flags) as server, lengthwise.Client(server.address) as client:
        assert "warning" not in server.log()
        assert client.info().properties["mixing"] == "padded"
        return np.stack([reply["embedding"] for reply in client.map(ROWS)])


@pytest.mark.parametrize("release", RELEASES)
def test_a_migrated_folder_is_data_and_gives_the_same_answers(tmp_path, release):
    folder = copy_of(tmp_path, release)
    with pytest.raises(ServerError, match=r"allow_code is off.*--recompile"):
        answers(folder, "--allow-code", "off")
    run("--recompile", folder)
    settings = yaml.safe_load((folder / "model.yaml").read_text())
    assert (settings["format"], settings["module"]) == (2, "graph.json")
    assert "max_elements" not in settings.get("batching", {})
    assert not (folder / "model.pt2").exists()
    expected = list(map(EagerEmbedder(released_export(release).source), ROWS))
    np.testing.assert_allclose(answers(folder, "--allow-code", "off"), expected, atol=1e-5)


def test_int8_keeps_its_layers_and_their_smoothing(tmp_path):
    folder = copy_of(tmp_path, dtype="int8")
    before = answers(folder)
    run("--recompile", folder)
    calls = json.loads((folder / "graph.json").read_text())["calls"]
    assert ["weight_scale" in call["args"] for call in calls if call["op"] == "linear"] == [
        True
    ] * 4
    np.testing.assert_allclose(answers(folder), before, atol=1e-5)


def test_edits_and_comments_stay_as_a_windows_editor_saved_them(tmp_path):
    folder = copy_of(tmp_path)
    file = folder / "model.yaml"
    text = file.read_text().replace(
        "{max_elements: 512}", "{max_elements: 900, max_wait: 1ms}  # Ours."
    )
    file.write_bytes(
        f"\ufeff# Tuned in May.\n{text}aliases: ['old']\n".replace("\n", "\r\n").encode()
    )
    run("--recompile", folder)
    changed = set(file.read_text().splitlines()) ^ set(text.splitlines())
    assert changed == {
        *("# Tuned in May.", "aliases: ['old']"),
        *("format: 1", "format: 2", "module: model.pt2", "module: graph.json"),
        "batching: {max_elements: 900, max_wait: 1ms}  # Ours.",
        "batching: {max_elements: 900, max_wait: 1ms, spare_rows: true} # Ours.",
    }
    assert answers(folder).shape == (2, 32)


def test_a_list_of_modules_in_block_style_is_replaced_whole(tmp_path):
    (tmp_path / "model.yaml").write_text("module:\n- a.pt2\n- b.pt2\ninputs: []  # Kept.\n")
    settings = SettingsFile(tmp_path)
    settings.modules = ["b.pt2", "graph.json"]
    settings.write(tmp_path)
    assert (
        tmp_path / "model.yaml"
    ).read_text() == "module: [b.pt2, graph.json]\ninputs: []  # Kept.\n"


def test_one_that_misses_the_references_changes_nothing(tmp_path):
    folder = copy_of(tmp_path)
    references = folder / "reference.jsonl"
    line = json.loads(references.read_text().splitlines()[0])
    line["outputs"]["embedding"][0] += 1
    references.write_text(json.dumps(line) + "\n")
    before = {file.name: file.stat().st_ino for file in folder.iterdir()}
    with pytest.raises(lengthwise.ExportError, match="output 'embedding'"):
        run("--recompile", folder)
    assert {file.name: file.stat().st_ino for file in folder.iterdir()} == before


def test_it_names_what_the_folder_lacks(tmp_path):
    folder = copy_of(tmp_path)
    (folder / "program.pt2").unlink()
    with pytest.raises(lengthwise.ExportError, match=r"has no program\.pt2"):
        run("--recompile", folder)


def test_reuse_migrates_only_a_folder_that_cannot_run_here(tmp_path, capsys):
    folder = copy_of(tmp_path)

    def said(*arguments):
        run(*arguments, folder)
        return capsys.readouterr().out.split()[0]

    assert said("--reuse", "never/loaded") == "Kept"
    (folder / "model.pt2").write_text("from another PyTorch")
    assert [said("--reuse", "never/loaded") for _ in range(2)] == ["Wrote", "Kept"]
    (folder / "program.pt2").unlink()
    assert said("--recompile") == "Kept"
    assert answers(folder).shape == (2, 32)
