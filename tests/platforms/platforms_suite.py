"""Other versions of PyTorch, of glibc and of the exporter, with today's server. See `run`."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from serving import Served

from harness.minilm import HUB_NAME, exporter_command, exporter_environment
from harness.paths import CACHE, REPOSITORY, program
from harness.release import unpack_release

HOME = CACHE / "platforms"
SENTENCES = [[101, 1996, 10722, 18074, 2005, 1996, 2197, 3902, 1012, 102], [101, 7592, 102]]

OWN_MODULE = """
import sys, torch, lengthwise
module = torch.nn.Sequential(torch.nn.Conv1d(6, 20, 3, padding=1), torch.nn.GroupNorm(2, 20))
report = lengthwise.export(module, sys.argv[1], inputs={"x": "(b, 6, l_t)"},
                           lengths={"l_t": {"max": 99}}, example={"x": torch.randn(6, 40)})
assert report.masked and report.mixing == "padded"
"""


def run_python(python, source, *arguments, **variables):
    environment = {**os.environ, "PYTHONPATH": str(source), **variables}
    subprocess.run([python, *map(str, arguments)], env=environment, check=True)


def with_oldest(*arguments):
    """With the library that was built against them, and the C++ runtime that it needs."""
    version = os.environ["OLDEST_TORCH"]
    run_python(
        HOME / "oldest/bin/python",
        REPOSITORY / "python",
        *arguments,
        LENGTHWISE_EXPORT_LIBRARY=REPOSITORY / f"build-cuda-{version}/lib/liblengthwise_export.so",
        LD_PRELOAD=CACHE / f"cuda/{version}/lib/libstdc++.so.6",
    )


def assert_embeds(answers, reference, least_cosine=1 - 1e-6):
    for ids, embedding in zip(SENTENCES, answers, strict=True):
        assert np.dot(embedding, reference(ids)) >= least_cosine


def served(folder):
    with Served(folder) as server:
        assert server.properties(folder.name)["mixing"] == "padded"
        answers = server.infer_all(folder.name, [{"input_ids": np.array(s)} for s in SENTENCES])
    return [outputs["embedding"] for outputs in answers]


def run_on_debian_13(folder):
    libraries = HOME / "trixie/usr/lib/x86_64-linux-gnu"
    search = f"{CACHE / 'env/lib'}:{libraries}"
    loader = [libraries / "ld-linux-x86-64.so.2", "--library-path", search]
    assert "version 2.41" in subprocess.check_output([loader[0], "--version"], text=True)
    lines = "".join(json.dumps({"input_ids": ids}) + "\n" for ids in SENTENCES)
    command = [*loader, program("lengthwise"), "run", folder, "-"]
    return subprocess.run(command, input=lines, capture_output=True, text=True)


def embeddings_in(finished):
    assert finished.returncode == 0, finished.stderr
    return [json.loads(line)["embedding"] for line in finished.stdout.splitlines()]


@pytest.mark.parametrize(
    ("flags", "least_cosine"),
    [
        ([], 1 - 1e-6),
        (["--layout", "padded", "--dtype", "bfloat16"], 0.999),
        (["--dtype", "int8"], 0.998),
    ],
)
def test_the_oldest_libraries_export_a_published_model(
    tmp_path, minilm_reference, flags, least_cosine
):
    with_oldest("-m", "lengthwise.exporter", HUB_NAME, tmp_path / "minilm", *flags)
    assert_embeds(served(tmp_path / "minilm"), minilm_reference, least_cosine)


def test_the_oldest_libraries_export_and_mask_a_module(tmp_path):
    with_oldest("-c", OWN_MODULE, tmp_path / "module")
    # A graph belongs to no version. A load fails on a wrong reference, and warns of a lost one.
    assert (tmp_path / "module/reference.jsonl").read_text()
    with Served(tmp_path / "module") as server:
        assert "warning" not in server.log()
        assert server.properties("module")["mixing"] == "padded"


def test_a_graph_runs_on_debian_13(minilm_folder, minilm_reference):
    assert_embeds(embeddings_in(run_on_debian_13(minilm_folder)), minilm_reference)


@pytest.mark.parametrize(("dtype", "least_cosine"), [("float32", 1 - 1e-6), ("bfloat16", 0.999)])
def test_a_released_folder_serves_and_on_debian_13_is_told_to_recompile(
    tmp_path, minilm_reference, dtype, least_cosine
):
    unpack_release(tmp_path, "python", release="397ba31")
    folder = tmp_path / "minilm"
    arguments = ("-m", "lengthwise.exporter", HUB_NAME, folder, "--dtype", dtype)
    run_python(sys.executable, tmp_path / "python", *arguments)
    assert_embeds(served(folder), minilm_reference, least_cosine)

    refused = run_on_debian_13(folder)
    assert refused.returncode == 1
    assert "executable stack" in refused.stderr
    assert "--recompile" in refused.stderr
    subprocess.run(exporter_command("--recompile", folder), env=exporter_environment(), check=True)
    assert_embeds(embeddings_in(run_on_debian_13(folder)), minilm_reference, least_cosine)
