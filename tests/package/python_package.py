"""The Python package works once installed. `./run test-package` runs these.

The git URL installs the last commit, so it does not see uncommitted changes. PYTHON names the
interpreter to make virtual environments with.
"""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from outside import TOKENS, assert_embedding, run, serving, serving_from
from sentence_transformers import SentenceTransformer

from harness.minilm import HUB_NAME
from harness.paths import REPOSITORY

# Without what leads into the checkout or its environment.
VARIABLES = {
    name: value
    for name, value in os.environ.items()
    if name not in ("CC", "CMAKE_PREFIX_PATH", "CXX", "PYTHONPATH")
}
VARIABLES["PATH"] = os.pathsep.join(
    path for path in os.get_exec_path() if not Path(path).is_relative_to(REPOSITORY)
)
TEXTS = ["hello world", "The ferry leaves Oslo at noon."]

IN_PROCESS = """
import json, ssl, sys
import lengthwise, torch
model = lengthwise.load(sys.argv[1])
# These bring libraries of their own.
import grpc, pyarrow
module, items = torch.nn.Conv1d(6, 4, 3), [torch.randn(6, n) for n in (5, 40, 17)]
for item, output in zip(items, lengthwise.map(module, items), strict=True):
    torch.testing.assert_close(output, module(item).detach())
assert model.map([{"input_ids": [-1]}], return_errors=True)[0].code == "INVALID_ARGUMENT"
print(json.dumps(model.encode(json.loads(sys.argv[2])).tolist()))
"""
CALL = """
import json, sys, lengthwise
with lengthwise.Client(sys.argv[1]) as client:
    print(json.dumps(client.infer({"input_ids": json.loads(sys.argv[2])})["embedding"].tolist()))
"""


def wheel() -> Path:
    (file,) = Path(os.environ["DIST"]).glob("*.whl")
    return file


class Venv:
    """Once it is installed, its own programs are the only ones on the path, so no compiler is."""

    def __init__(self, folder: Path, *requirement: Path | str) -> None:
        self.folder = folder
        self.variables = VARIABLES | {"LENGTHWISE_CACHE": str(folder / "cache")}
        run(os.environ.get("PYTHON", sys.executable), "-m", "venv", folder, env=VARIABLES)
        self.run("pip", "install", *requirement)
        self.variables["PATH"] = str(folder / "bin")

    def run(self, program: str, *arguments) -> str:
        return run(self.folder / "bin" / program, *arguments, cwd=self.folder, env=self.variables)

    def embed(self, address: str) -> list[float]:
        return json.loads(self.run("python", "-c", CALL, address, json.dumps(TOKENS)))


def test_the_wheel_holds_the_package_its_engine_and_their_licences():
    names = {name for name in zipfile.ZipFile(wheel()).namelist() if ".dist-info/" not in name}
    compiled = {name for name in names if "/_engine/" in name or name.endswith(".so")}
    tracked = run(
        "git", "ls-files", "-co", "--exclude-standard", "lengthwise", cwd=REPOSITORY / "python"
    )
    assert names - compiled == set(tracked.split())
    assert {"lengthwise/_native.abi3.so", "lengthwise/_engine/licenses/README.md"} <= compiled
    assert "lengthwise/_engine/lib/liblengthwise_export.so" in compiled
    assert not any("torch" in name or "mkl" in name for name in compiled)


def test_the_client_needs_no_pytorch(prefix, minilm_folder, minilm_reference, tmp_path):
    venv = Venv(tmp_path / "venv", wheel())
    assert "torch" not in venv.run("pip", "list")
    with serving_from(prefix, minilm_folder) as server:
        assert_embedding(venv.embed(server.address), minilm_reference(TOKENS))

    command = [venv.folder / "bin" / "lengthwise-export", "source", tmp_path / "model"]
    refusal = subprocess.run(command, env=VARIABLES, capture_output=True, text=True)
    assert refusal.returncode == 1
    assert "`export` extra" in refusal.stderr
    command = [venv.folder / "bin" / "lengthwise", "serve", minilm_folder]
    refusal = subprocess.run(command, env=VARIABLES, capture_output=True, text=True)
    assert (refusal.returncode, "needs PyTorch" in refusal.stderr) == (1, True)


def test_python_alone_installs_with_no_compiler(tmp_path):
    venv = Venv(tmp_path / "venv", "--config-settings=wheel.cmake=false", REPOSITORY)
    assert not list(venv.folder.glob("lib/*/site-packages/lengthwise/_[ne]*[oe]"))
    assert (
        venv.run("python", "-c", "import lengthwise; print(lengthwise.Client.__name__)")
        == "Client\n"
    )


@pytest.fixture(scope="module", params=["wheel", "git"])
def venv(request, minilm_export, tmp_path_factory):
    """With PyPI's PyTorch."""
    if not minilm_export.trained:
        pytest.skip("it needs a trained model, and the hub is out of reach")
    url = f"lengthwise[export,tables] @ git+file://localhost{REPOSITORY}"
    wanted = f"{wheel()}[export,tables]" if request.param == "wheel" else url
    venv = Venv(tmp_path_factory.mktemp("some where") / "venv", wanted)
    yield venv
    shutil.rmtree(venv.folder)


@pytest.fixture(scope="module")
def expected(minilm_export):
    return SentenceTransformer(minilm_export.source).encode(TEXTS)


def test_it_serves_a_name_under_that_and_its_last_part(venv, expected):
    flags = ("--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0", "--metrics", "off")
    command = (venv.folder / "bin/lengthwise", "serve", HUB_NAME, *flags)
    with serving(*command, env=venv.variables) as server:
        for name in (HUB_NAME, HUB_NAME.partition("/")[2]):
            with closing(HTTPConnection(server.http_address)) as connection:
                body = json.dumps({"model": name, "input": TEXTS})
                connection.request("POST", "/v1/embeddings", body)
                served = json.load(connection.getresponse())["data"]
            assert_embedding([each["embedding"] for each in served], expected)
        assert (
            "ready" in venv.run("lengthwise-client", "status", "--address", server.address).lower()
        )


def test_it_loads_a_name_and_maps_a_module(venv, expected):
    vectors = json.loads(venv.run("python", "-c", IN_PROCESS, HUB_NAME, json.dumps(TEXTS)))
    assert_embedding(vectors, expected)


def test_the_readmes_python_runs(venv):
    readme = (REPOSITORY / "README.md").read_text()
    example = readme.partition("```python\n")[2].partition("```")[0]
    shapes = "print(tuple(vectors.shape), [tuple(output.shape) for output in outputs])"
    printed = venv.run("python", "-c", example + shapes)
    assert printed == "(2, 384) [(16, 76), (16, 8), (16, 296)]\n"


def test_it_runs_a_table_into_parquet(venv, expected, tmp_path):
    (tmp_path / "a.csv").write_text(
        "id,text\n" + "".join(f"{n},{x}\n" for n, x in enumerate(TEXTS))
    )
    venv.run("lengthwise", "run", HUB_NAME, tmp_path / "a.csv", "-o", tmp_path / "a.parquet")
    assert_embedding(pq.read_table(tmp_path / "a.parquet")["embedding"].to_pylist(), expected)


def test_it_exports_in_int8_and_the_tarball_serves_that_text(venv, prefix, expected, tmp_path):
    venv.run("lengthwise-export", HUB_NAME, tmp_path / "minilm", "--dtype", "int8")
    with serving_from(prefix, tmp_path / "minilm") as server:
        assert expected[0] @ venv.embed(server.address) > 0.998
