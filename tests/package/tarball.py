"""The tarball needs nothing from the checkout. `./run test-package` runs these."""

import json
import re
import shutil
from pathlib import Path

import pytest
from outside import TOKENS, assert_embedding, run, serving_from

from harness.paths import REPOSITORY

# The system's own compiler and CMake, and none of the development environment.
SYSTEM = {"PATH": "/usr/local/bin:/usr/bin:/bin"}
GLIBC = re.compile(r"ld-linux-x86-64|lib(c|dl|m|mvec|pthread|resolv|rt|util|nss_\w+)\.so")


@pytest.fixture(scope="module")
def server(prefix, minilm_folder, tmp_path_factory):
    models = shutil.copytree(minilm_folder, tmp_path_factory.mktemp("models") / "minilm")
    with serving_from(prefix, models) as server:
        yield server


@pytest.fixture(scope="module")
def project(prefix, tmp_path_factory) -> Path:
    """The build folder of tests/package/project."""
    for tool in ("c++", "cmake", "make"):
        assert shutil.which(tool, path=SYSTEM["PATH"]), f"this test needs the system's own {tool}"
    home = tmp_path_factory.mktemp("project")
    shutil.copytree(Path(__file__).with_name("project"), home / "source")
    run(
        "cmake",
        "-S",
        "source",
        "-B",
        "build",
        f"-DCMAKE_PREFIX_PATH={prefix}",
        cwd=home,
        env=SYSTEM,
    )
    run("cmake", "--build", "build", cwd=home, env=SYSTEM)
    return home / "build"


def test_the_server_answers_from_its_own_files_and_glibc(prefix, server, minilm_reference):
    request = json.dumps({"input_ids": TOKENS})
    client = prefix / "bin" / "lengthwise-client"
    reply = run(client, "infer", "--address", server.address, "--data", request, env={})
    assert_embedding(json.loads(reply)["embedding"], minilm_reference(TOKENS))

    maps = Path(f"/proc/{server.process.pid}/maps").read_text()
    mapped = {Path(name) for name in re.findall(r" (/.*?)(?: \(deleted\))?$", maps, re.MULTILINE)}
    assert prefix / "lib" / "libtorch_cpu.so" in mapped
    assert [file for file in mapped if file.is_relative_to(REPOSITORY)] == []
    others = [f.name for f in mapped if ".so" in f.suffixes and not f.is_relative_to(prefix)]
    assert [name for name in others if not GLIBC.match(name)] == []


def test_no_file_searches_outside_the_tarball(prefix):
    files = [*prefix.glob("bin/*"), *prefix.glob("lib/*.so*")]
    paths = re.findall(r"Library r(?:un)?path: \[(.*)\]", run("readelf", "--dynamic", *files))
    entries = {entry for path in paths for entry in path.split(":")}
    assert "$ORIGIN/../lib" in entries
    assert [entry for entry in entries if not entry.startswith("$ORIGIN")] == []


def test_it_needs_no_newer_glibc_than_the_manual_says(prefix):
    files = [*prefix.glob("bin/*"), *prefix.glob("lib/*.so*")]
    minors = re.findall(r"GLIBC_2\.(\d+)", run("readelf", "--version-info", "--wide", *files))
    stated = re.search(r"glibc 2\.(\d+)", (REPOSITORY / "docs" / "installing.md").read_text())
    assert max(map(int, minors)) <= int(stated[1])


def test_it_holds_the_public_headers_and_the_licences(prefix):
    def headers(root: Path) -> set[Path]:
        return {file.relative_to(root) for file in (root / "include").rglob("*")}

    assert headers(prefix) == headers(REPOSITORY)
    assert (prefix / "LICENSE").read_text() == (REPOSITORY / "LICENSE").read_text()
    for package in ("cli11", "libabseil", "libgrpc", "libstdcxx", "libtorch", "mkl", "openssl"):
        assert any(file.is_file() for file in (prefix / "licenses" / package).rglob("*"))


def test_an_outside_project_runs_a_data_collection(project):
    assert run(project / "running_sums", env={}).splitlines() == [
        "batch 1 2 2 1 2 3",
        "batch 1 2 3 4 5",
        "sums 1 3",
        "sums 1 3 6 10 15",
        "sums 1 3 6",
        "INVALID_ARGUMENT",
        "ValueError",
    ]


@pytest.mark.parametrize(("program", "has_torch"), [("embed", False), ("embed_with_both", True)])
def test_an_outside_project_calls_the_server(project, server, minilm_reference, program, has_torch):
    embedding = run(project / program, server.address, *map(str, TOKENS), env={})
    assert_embedding(embedding.split(), minilm_reference(TOKENS))
    assert ("libtorch" in run("ldd", project / program, env=SYSTEM)) == has_torch


def test_an_outside_project_reads_no_header_of_the_checkout(project):
    read = "".join(file.read_text() for file in project.rglob("*.o.d"))
    assert "third_party/torch/ATen/core/Tensor.h" in read
    assert f"{REPOSITORY}/" not in read
