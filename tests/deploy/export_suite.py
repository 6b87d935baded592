"""export-once.sh, around a stand-in for the exporter, which would take far longer."""

import os
import subprocess

import pytest
from serving import PATIENCE
from shipped import EXPORT_ONCE

STAND_IN = """#!/bin/sh
echo "$@" >>../calls
for folder; do :; done
mkdir -p "$folder"
sleep 0.2
touch "$folder/model.yaml"
exit "${STATUS:-0}"
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "lengthwise-export").write_text(STAND_IN)
    (tmp_path / "lengthwise-export").chmod(0o755)

    def start(*arguments: str, **variables: str) -> subprocess.Popen:
        env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "MODEL": "maker/tiny", **variables}
        return subprocess.Popen(["sh", EXPORT_ONCE, *arguments], cwd=tmp_path / "models", env=env)

    return start


def served(tmp_path) -> list[str]:
    models = tmp_path / "models"
    return sorted(
        str(file.parent.relative_to(models)) for file in models.glob("[!.]*/*/model.yaml")
    )


def test_of_several_that_share_a_volume_one_exports(start, tmp_path):
    processes = [start("--device", "cpu") for _ in range(3)]
    assert [process.wait(PATIENCE) for process in processes] == [0, 0, 0]
    first, *others = (tmp_path / "calls").read_text().splitlines()
    assert first == "--device cpu maker/tiny .export/tiny"
    assert others == ["--reuse --device cpu maker/tiny tiny/1"] * 2
    assert served(tmp_path) == ["tiny/1"]


def test_another_version_or_name_is_exported_beside_the_first(start, tmp_path):
    for variables in {"MODEL_NAME": ""}, {"MODEL_VERSION": "2"}, {"MODEL_NAME": "other"}:
        assert start(**variables).wait(PATIENCE) == 0
    assert served(tmp_path) == ["other/1", "tiny/1", "tiny/2"]


def test_a_failed_export_leaves_nothing_to_serve_and_is_tried_again(start, tmp_path):
    assert start(STATUS="3").wait(PATIENCE) == 3
    assert list((tmp_path / "models").glob("[!.]*")) == []
    assert start().wait(PATIENCE) == 0
    assert served(tmp_path) == ["tiny/1"]


def test_a_version_is_never_reused_for_another_model_or_other_flags(start, tmp_path):
    assert start("--dtype", "int8").wait(PATIENCE) == 0
    other = {"MODEL": "other/tiny"}
    assert [start().wait(PATIENCE), start("--dtype", "int8", **other).wait(PATIENCE)] == [1, 1]
    # As an earlier release left it.
    (tmp_path / "models/tiny/1/exported-from.txt").unlink()
    (tmp_path / "models/tiny/1/model.yaml").write_text("source: {name: maker/tiny, task: tagging}")
    assert [start().wait(PATIENCE), start(**other).wait(PATIENCE)] == [0, 1]
