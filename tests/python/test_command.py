"""`lengthwise-export` as a process. None of these runs gets as far as compiling."""

import signal
import subprocess
import sys

import pytest
from tiny_models import save_tiny_model

from harness.minilm import exporter_command, exporter_environment
from lengthwise import ExportReport
from lengthwise.exporter.summary import summary
from lengthwise.exporter.target import Target


def run_export(*arguments, folder, **variables):
    environment = {**exporter_environment(), **variables}
    finished = subprocess.run(
        exporter_command(*arguments), cwd=folder, env=environment, capture_output=True, text=True
    )
    assert "Traceback" not in finished.stderr
    return finished


def test_importing_the_package_and_the_demo_leaves_torch_alone():
    code = "import sys, lengthwise, lengthwise.exporter.cli, demo; print('torch' in sys.modules)"
    environment = {**exporter_environment(), "PYTHONPATH": ":".join(sys.path)}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment) == b"False\n"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["./missing", "out"], 1, "./missing is not a folder"),
        (["not a/hub/name", "out"], 1, "neither a local folder nor a model"),
        (["some/model", "out"], 69, "the hub did not serve it"),
        (["some/model", "out", "--device", "gpu"], 1, "must be cpu, cuda or cuda:N, got 'gpu'"),
        (["some/model", "out", "--device", "cuda:99"], 1, "cannot compile for cuda:99"),
        (["some/model"], 2, "give SOURCE and DIR, or --recompile DIR"),
        (["--recompile", "out", "--dtype", "float16"], 2, "takes only --device and --native"),
        (["some/model", "out", "--max-length", "0"], 2, "must be at least 1"),
        (["some/model", "out", "--multiple-of", "0"], 2, "must be at least 1"),
        ([".", "out", "--revision", "v2"], 1, "a local folder, with no revisions"),
        (["some/model", "out", "--dtype", "int4"], 2, "invalid choice: 'int4'"),
        (["some/model", "out", "--dtype", "int8", "--device", "cuda"], 1, "the CPU only"),
        (["some/model", "out", "--dtype", "int8", "--max-loss", "0"], 2, "above 0 and at most 1"),
        (["some/model", "out", "--samples", "texts.txt"], 2, "for the dtype int8 only"),
    ],
)
def test_bad_argument_is_explained(arguments, status, message, tmp_path):
    finished = run_export(*arguments, folder=tmp_path, HF_HUB_OFFLINE="1")
    assert finished.returncode == status
    assert message in finished.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def old_export(tmp_path):
    folder = tmp_path / "out"
    folder.mkdir()
    (folder / "model.yaml").write_text("old")
    (folder / "model.pt2").write_text("old")
    return folder


def assert_untouched(folder):
    files = {file.name: file.read_text() for file in folder.iterdir()}
    assert files == {"model.yaml": "old", "model.pt2": "old"}


def test_a_missing_runtime_is_explained_and_the_old_export_stays(old_export, tmp_path):
    source = save_tiny_model(tmp_path / "source")
    finished = run_export(source, old_export, folder=tmp_path, LENGTHWISE_EXPORT_LIBRARY="none.so")
    assert finished.returncode == 1
    assert "none.so is missing" in finished.stderr
    assert_untouched(old_export)


def test_a_new_export_needs_no_compiler_and_leaves_no_old_package(old_export, tmp_path):
    source = save_tiny_model(tmp_path / "source")
    finished = run_export(source, old_export, folder=tmp_path, CXX="false", PATH="")
    assert finished.returncode == 0, finished.stderr
    assert not list(old_export.glob("*.pt2"))


def test_termination_removes_the_half_written_files(old_export, tmp_path):
    command = exporter_command(save_tiny_model(tmp_path / "source"), old_export)
    with subprocess.Popen(
        command, env=exporter_environment(), stderr=subprocess.PIPE, text=True
    ) as process:
        assert any(line.startswith("Tracing") for line in process.stderr)
        process.send_signal(signal.SIGTERM)
        assert process.stderr.read().endswith("lengthwise-export: interrupted\n")
    assert process.returncode == 130
    assert_untouched(old_export)


@pytest.mark.parametrize("flags", [(), ("--pooling", "cls"), ("--task", "embedding")])
def test_an_encoder_of_images_is_sent_to_its_own_task(flags, tmp_path):
    config = '{"architectures": ["Dinov2Model"], "model_type": "dinov2", "image_size": 518}'
    (tmp_path / "config.json").write_text(config)
    finished = run_export(tmp_path, tmp_path / "out", *flags, folder=tmp_path)
    assert "Pass --task image-embedding" in finished.stderr


def test_the_summary_names_a_versions_model(tmp_path):
    home = tmp_path / "minilm" / "2"
    home.mkdir(parents=True)
    for name in ("model.pt2", "model.yaml"):
        (home / name).touch()
    report = ExportReport(folder=home, error=0, masked=False, mixing="padded", notes=())
    assert "--model minilm\n" in summary(report, Target("cpu", "float32"), "source", "embedding")
