"""An export changes its destination only when it has succeeded."""

import pytest

from lengthwise.exporter.errors import ExportError, explained
from lengthwise.exporter.packaging.folder import staged

NEW = {"model.yaml": "new", "model.pt2": "new"}
OLD = {"model.yaml": "old", "model.pt2": "old", "notes.txt": "mine"}


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)


def read(folder):
    return {file.name: file.read_text() for file in folder.iterdir()}


def export(destination, *, then=lambda: None):
    with staged(destination) as staging:
        write(staging, NEW)
        then()


def interrupt():
    raise KeyboardInterrupt


def test_new_folder_has_ordinary_permissions_and_nothing_beside_it(tmp_path):
    destination = tmp_path / "models" / "new"
    export(destination)
    assert read(destination) == NEW
    assert list(destination.parent.iterdir()) == [destination]
    assert destination.stat().st_mode == destination.parent.stat().st_mode


def test_second_export_keeps_other_files(tmp_path):
    write(tmp_path, OLD)
    export(tmp_path)
    assert read(tmp_path) == {**OLD, **NEW}


@pytest.mark.parametrize("files", [OLD, {}])
def test_failure_leaves_an_existing_folder_whole(tmp_path, files):
    write(tmp_path, files)
    with pytest.raises(KeyboardInterrupt):
        export(tmp_path, then=interrupt)
    assert read(tmp_path) == files


def test_failure_makes_no_folder(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        export(tmp_path / "new", then=interrupt)
    assert read(tmp_path) == {}


def test_what_a_killed_export_left_is_removed_and_a_running_ones_is_not(tmp_path):
    (tmp_path / ".exporting-abc/model").mkdir(parents=True)
    export(tmp_path / "a", then=lambda: export(tmp_path / "b"))
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["a", "b"]
    assert read(tmp_path / "a") == NEW


def test_a_full_disk_is_not_blamed_on_the_compiler():
    with (
        pytest.raises(ExportError, match=r"No space left.*Make room"),
        explained("failed", "Get g++."),
    ):
        raise RuntimeError("C++ compile error\n\n\n\nld: No space left on device")


def test_leftover_of_a_killed_export_does_not_block_the_next(tmp_path):
    (tmp_path / ".exporting-abc").mkdir()
    export(tmp_path)
    assert (tmp_path / "model.yaml").read_text() == "new"


def test_folder_that_is_not_a_model_is_left_alone(tmp_path):
    write(tmp_path, {"model.pt2": "mine"})
    with pytest.raises(ExportError, match="holds other files"):
        export(tmp_path)
    assert read(tmp_path) == {"model.pt2": "mine"}


def test_folder_that_appears_during_the_export_is_left_alone(tmp_path):
    destination = tmp_path / "new"
    with pytest.raises(ExportError, match="holds other files"):
        export(destination, then=lambda: write(destination, {"model.pt2": "mine"}))
    assert read(destination) == {"model.pt2": "mine"}


def test_folder_of_versions_gets_the_next_version_suggested(tmp_path):
    for version in ("2", "10"):
        write(tmp_path / version, OLD)
    with pytest.raises(ExportError, match=f"such as {tmp_path / '11'}"):
        export(tmp_path)


def test_file_is_left_alone(tmp_path):
    write(tmp_path, {"file": "mine"})
    with pytest.raises(ExportError, match="is a file"):
        export(tmp_path / "file")
    assert read(tmp_path) == {"file": "mine"}
