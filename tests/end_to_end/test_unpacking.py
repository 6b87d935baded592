"""What a compiled package leaves in the temporary folder and in memory."""

import resource
import shutil
import signal
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from serving import Served, run_program, wait_until

from harness.paths import program


@pytest.fixture(scope="module")
def folder(package_export, tmp_path_factory):
    """As large as a real model's, so that unpacking it takes a while."""
    copy = shutil.copytree(package_export.folder, tmp_path_factory.mktemp("models") / "minilm")
    with zipfile.ZipFile(copy / "model.pt2", "a") as archive:
        archive.writestr("model/extra/ballast", bytes(100 << 20))
    return copy


def test_a_server_that_is_killed_leaves_nothing(folder, tmp_path):
    with Served(folder, "--check", "off", env={"TMPDIR": str(tmp_path)}) as server:
        server.process.kill()
    assert list(tmp_path.iterdir()) == []


def test_what_a_load_that_was_killed_left_is_cleared_by_the_next(folder, tmp_path):
    command = [program("lengthwise"), "check", folder]
    with subprocess.Popen(command, env={"TMPDIR": str(tmp_path)}) as loading:
        wait_until(lambda: loading.poll() is not None or any(tmp_path.iterdir()))
        loading.kill()
    assert loading.returncode == -signal.SIGKILL
    with Served(folder, "--check", "off", env={"TMPDIR": str(tmp_path)}):
        assert list(tmp_path.iterdir()) == []


def test_a_temporary_folder_that_is_missing_is_named(folder, tmp_path):
    finished = run_program("check", folder, env={"TMPDIR": str(tmp_path / "missing")})
    assert f"{tmp_path}/missing: No such file or directory; set TMPDIR" in finished.stdout


def test_so_is_one_that_has_no_room(folder, tmp_path):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))

    environment = {"TMPDIR": str(tmp_path)}
    finished = run_program("check", folder, env=environment, preexec_fn=limit_files)
    assert f"{tmp_path}: File too large; set TMPDIR" in finished.stdout
    assert list(tmp_path.iterdir()) == []


def test_weights_that_are_appended_to_the_library_are_freed(tmp_path):
    """PyTorch lays out any model of over 2 GB like this."""
    table = torch.nn.Embedding.from_pretrained(torch.ones(2**12, 2**12))
    exported = torch.export.export(
        table, (torch.zeros(2, dtype=torch.int64),), dynamic_shapes=[{0: torch.export.Dim.AUTO}]
    )
    torch._inductor.aoti_compile_and_package(
        exported,
        package_path=str(tmp_path / "model.pt2"),
        inductor_configs={"aot_inductor.force_mmap_weights": True},
    )
    (tmp_path / "model.yaml").write_text(
        "inputs: [{name: id, dtype: int64, shape: [b], range: [0, 4096]}]\n"
        "outputs: [{name: row, dtype: float32, shape: [b, 4096]}]\n"
        "batching: {min_rows: 2}"
    )
    with Served(tmp_path, "--repository-calls", "on") as server:
        sizes = []
        for _ in range(3):
            rows = server.infer(tmp_path.name, {"id": np.arange(0, 4096, 64)})
            assert (rows["row"] == 1).all()
            server.client.unload_model(tmp_path.name)
            maps = Path(f"/proc/{server.process.pid}/maps").read_text().splitlines()
            spans = [line.split()[0].split("-") for line in maps if ".wrapper.so" in line]
            sizes.append(sum(int(end, 16) - int(start, 16) for start, end in spans))
            server.client.load_model(tmp_path.name)
    assert max(sizes) < table.weight.nbytes / 4
