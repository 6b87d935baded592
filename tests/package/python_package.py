"""The Python package works once installed. `./run test-package` runs these.

The git URL installs the last commit, so it does not see uncommitted changes.
"""

import json
import os
import subprocess
import sys
import sysconfig
import zipfile
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest
from outside import TOKENS, assert_embedding, run, serving_from
from sentence_transformers import SentenceTransformer

from harness.paths import REPOSITORY

# Without PYTHONPATH, which leads into the checkout.
VARIABLES = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

CALL = """
import json, sys, lengthwise
with lengthwise.Client(sys.argv[1]) as client:
    print(json.dumps(client.infer({"input_ids": json.loads(sys.argv[2])})["embedding"].tolist()))
"""


def wheel() -> Path:
    (file,) = Path(os.environ["DIST"]).glob("*.whl")
    return file


class Venv:
    def __init__(self, folder: Path, requirement: Path | str) -> None:
        self.folder = folder
        run(sys.executable, "-m", "venv", folder, env=VARIABLES)
        self.run("pip", "install", requirement)

    def run(self, program: str, *arguments) -> str:
        return run(self.folder / "bin" / program, *arguments, cwd=self.folder, env=VARIABLES)

    def embed(self, address: str) -> list[float]:
        return json.loads(self.run("python", "-c", CALL, address, json.dumps(TOKENS)))

    def borrow_pytorch(self) -> None:
        """Saves gigabytes. Python reads no .pth file there, so the checkout stays hidden."""
        (packages,) = self.folder.glob("lib/python3.*/site-packages")
        (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))


def test_the_wheel_holds_the_package_and_nothing_else():
    names = {name for name in zipfile.ZipFile(wheel()).namelist() if ".dist-info/" not in name}
    assert names == set(
        run("git", "ls-files", "-co", "--exclude-standard", cwd=REPOSITORY / "python").split()
    )


def test_the_client_needs_no_pytorch(prefix, minilm_folder, minilm_reference, tmp_path):
    venv = Venv(tmp_path / "venv", wheel())
    assert "torch" not in venv.run("pip", "list")
    with serving_from(prefix, minilm_folder) as server:
        assert_embedding(venv.embed(server.address), minilm_reference(TOKENS))

    command = [venv.folder / "bin" / "lengthwise-export", "source", tmp_path / "model"]
    refusal = subprocess.run(command, env=VARIABLES, capture_output=True, text=True)
    assert refusal.returncode == 1
    assert "`export` extra" in refusal.stderr


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_exports_in_int8_and_the_tarball_serves_that_text(
    source, prefix, minilm_export, tmp_path
):
    if not minilm_export.trained:
        pytest.skip("it needs a trained model, and the hub is out of reach")
    url = f"lengthwise @ git+file://localhost{REPOSITORY}"
    venv = Venv(tmp_path / "venv", wheel() if source == "wheel" else url)
    venv.borrow_pytorch()
    found = venv.run("python", "-c", "import lengthwise; print(lengthwise.__file__)")
    assert Path(found).is_relative_to(venv.folder)

    venv.run("lengthwise-export", minilm_export.source, tmp_path / "minilm", "--dtype", "int8")
    with serving_from(prefix, tmp_path / "minilm") as server:
        with closing(HTTPConnection(server.http_address)) as connection:
            connection.request("POST", "/v1/embeddings", json.dumps({"input": "hello world"}))
            [served] = json.load(connection.getresponse())["data"]
        np.testing.assert_allclose(venv.embed(server.address), served["embedding"], atol=1e-6)
    expected = SentenceTransformer(minilm_export.source).encode("hello world")
    assert expected @ served["embedding"] > 0.998
