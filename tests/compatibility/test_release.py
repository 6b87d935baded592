"""Every release's folders and settings open today, and the latest release's programs work.

The releases are taken from the repository's history.
"""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from google.protobuf.descriptor_pb2 import FileDescriptorSet

import lengthwise
from harness.eager import EagerEmbedder
from harness.minilm import exporter_command, exporter_environment
from harness.paths import REPOSITORY, program
from harness.release import RELEASES, released_export, unpack_release
from harness.server import Server, ServerError

IDS = [101, 7592, 102]

EXPORT = """
import sys, torch, lengthwise
torch.manual_seed(0)
module = torch.nn.Sequential(torch.nn.Conv1d(6, 4, 3, stride=2), torch.nn.GroupNorm(2, 4),
                             torch.nn.MaxPool1d(2, ceil_mode=True))
torch.save(module, "module.pt")
report = lengthwise.export(module=module, folder="own", inputs={"x": "(b, 6, l_t)"},
                           example={"x": torch.randn(6, 40)}, lengths={"l_t": {"max": 99}},
                           outputs=["y"], device="cpu", dtype="float32", native=False)
assert report.masked and report.mixing == "padded" and report.error < 1e-4 and not report.notes
assert report.folder.name == "own" and issubclass(lengthwise.ExportError, Exception)
"""


def output_of(*command, **options) -> str:
    finished = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def python_of(checkout, *arguments, **options) -> str:
    """Runs Python with that checkout's package and harness."""
    paths = os.pathsep.join(str(checkout / folder) for folder in ("python", "tests", "bench"))
    variables = {"PYTHONPATH": paths, "BUILD_BIN": str(program("lengthwise").parent)}
    return output_of(sys.executable, *arguments, env=os.environ | variables, **options)


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    try:
        homes = {x: unpack_release(tmp_path_factory.mktemp(x), release=x) for x in RELEASES}
    except FileNotFoundError as error:
        pytest.skip(str(error))
    for home in homes.values():
        where = python_of(home, "-c", "import lengthwise; print(lengthwise.__file__)")
        assert where.startswith(str(home))
    return homes


@pytest.fixture(scope="module")
def release(releases):
    return releases[RELEASES[-1]]


@pytest.fixture(scope="module")
def source(package_export):
    return package_export.source


def serve_stored(releases, name) -> Server:
    """Today's, with that release's settings file and a folder from its exporter."""
    settings = releases[name] / "config/server.yaml"
    return Server(released_export(name).folder, "--config", str(settings))


@pytest.fixture(scope="module")
def server(releases):
    with serve_stored(releases, RELEASES[-1]) as running:
        yield running


@pytest.mark.parametrize("name", RELEASES)
def test_stored_settings_and_folders_load_whole(releases, name, source):
    with (
        serve_stored(releases, name) as server,
        lengthwise.Client(server.address) as client,
    ):
        assert "warning" not in server.log()
        assert server.metrics().sum("lengthwise_mixing", mode="padded") == 1
        np.testing.assert_allclose(
            client.infer(IDS)["embedding"], EagerEmbedder(source)(IDS), atol=1e-5
        )


def test_a_python_caller_gets_the_same_from_the_released_client_and_from_todays(
    release, server, source
):
    script = REPOSITORY / "tests/compatibility/released_calls.py"
    then, now = (json.loads(python_of(x, script, server.address)) for x in (release, REPOSITORY))
    for told in (*then, *now):
        np.testing.assert_allclose(
            told.pop("embeddings"), [EagerEmbedder(source)(IDS)] * 2, atol=1e-5
        )
    assert then == now
    assert now[0]["error"][0] == "INVALID_ARGUMENT"


def test_the_released_cpp_programs_run(server, source):
    embedding = output_of(program("released_embed"), server.address, *map(str, IDS))
    np.testing.assert_allclose(np.float32(embedding.split()), EagerEmbedder(source)(IDS), atol=1e-5)
    assert output_of(program("released_protein_ligand")).endswith(
        "[10, 3]\n  [20, 6]\n  [12, 20]\n"
    )


def assert_serves_own_module(home) -> None:
    module = torch.load(home / "module.pt", weights_only=False).requires_grad_(False)
    items = [torch.randn(6, length) for length in (5, 40, 99)]
    with Server(home / "own") as running, lengthwise.Client(running.address) as client:
        for x, reply in zip(items, client.map(items), strict=True):
            torch.testing.assert_close(reply["y"], module(x[None])[0], rtol=0, atol=1e-4)


def test_a_stored_export_of_a_module_is_served_and_can_be_recompiled(release, tmp_path):
    python_of(release, "-c", EXPORT, cwd=tmp_path)
    assert_serves_own_module(tmp_path)
    output_of(*exporter_command("--recompile", tmp_path / "own"), env=exporter_environment())
    assert_serves_own_module(tmp_path)


def test_the_first_releases_pooling_is_refused_until_it_is_recompiled(releases, tmp_path):
    # That release's check tries a few sizes. This stands for a model whose wrong ones it missed.
    unchecked = "from lengthwise.exporter import check; check.verify = lambda *_: 0.0"
    python_of(releases["397ba31"], "-c", unchecked + EXPORT, cwd=tmp_path)
    with pytest.raises(ServerError, match=r"ceil_mode .* lengthwise-export --recompile"):
        assert_serves_own_module(tmp_path)
    output_of(*exporter_command("--recompile", tmp_path / "own"), env=exporter_environment())
    assert_serves_own_module(tmp_path)


def test_the_same_call_of_export_works_today(tmp_path):
    python_of(REPOSITORY, "-c", EXPORT, cwd=tmp_path)
    assert_serves_own_module(tmp_path)


@pytest.mark.parametrize("example", ["bilstm", "protein_ligand", "windowed_audio"])
def test_the_released_examples_run_with_their_hand_written_folders(release, example):
    assert "equals the module's answer alone" in python_of(
        release, release / f"examples/{example}.py"
    )


def flags_in(text: str) -> set[str]:
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", text))


def test_every_released_flag_remains(release):
    def helps(name: str, *commands: str) -> str:
        return "".join(output_of(program(name), command, "--help") for command in commands)

    keys = re.findall(r"^\| `(\w+)` \|", (release / "docs/settings.md").read_text(), re.MULTILINE)
    settings = " ".join(f"--{key.replace('_', '-')}" for key in keys)
    today = {
        "cli/main.cc": helps(
            "lengthwise", "serve", "check", "run", "thresholds", "settings", "--help"
        ),
        "client/main.cc": helps("lengthwise-client", "infer", "bench", "status", "--help"),
        "python/lengthwise/exporter/cli.py": python_of(
            REPOSITORY, "-m", "lengthwise.exporter", "-h"
        ),
    }
    assert len(keys) > 15
    assert flags_in(settings) - flags_in(helps("lengthwise", "serve")) == set()
    for path, text in today.items():
        released = flags_in((release / path).read_text())
        assert len(released) > 3
        assert released - flags_in(text) == set()


def test_every_released_metric_remains_with_its_labels(release, server):
    listed = re.findall(
        r"`(lengthwise_\w+)(?:\{(\w+)\})?`", (release / "docs/metrics.md").read_text()
    )
    samples = server.metrics().samples
    assert len(listed) > 15
    for name, label in listed:
        found = [x for x in samples if x.name in (name, f"{name}_bucket")]
        assert found, name
        assert all(label in sample.labels for sample in found if label), name


def wire_format(checkout) -> set[tuple]:
    """Each method, field and enum value, with what a caller's generated code knows of it."""
    command = ["protoc", "--include_imports", "-o/dev/stdout", "proto/inference.proto"]
    files = FileDescriptorSet.FromString(subprocess.check_output(command, cwd=checkout)).file
    facts = {
        (x.name, m.name, m.input_type, m.output_type)
        for f in files
        for x in f.service
        for m in x.method
    }
    waiting = [(f.package, message) for f in files for message in (*f.message_type, *f.enum_type)]
    while waiting:
        scope, kind = waiting.pop()
        scope = f"{scope}.{kind.name}"
        if hasattr(kind, "value"):
            facts |= {(scope, value.name, value.number) for value in kind.value}
            continue
        facts |= {(scope, x.name, x.number, x.label, x.type, x.type_name) for x in kind.field}
        waiting += [(scope, nested) for nested in (*kind.nested_type, *kind.enum_type)]
    return facts


def test_every_released_method_and_field_remains(release):
    released = wire_format(release)
    assert len(released) > 100
    assert released - wire_format(REPOSITORY) == set()
