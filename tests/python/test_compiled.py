"""One small model all the way: `lengthwise.export`, the real server, and `--recompile`.

It is compiled once for each version of the exporter, and kept in .cache/.
"""

import hashlib
import json
import shutil
import struct
import zipfile
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from torch import nn
from torch.nn import functional as F  # noqa: N812

import lengthwise
from harness.load import worst_error
from harness.paths import CACHE
from harness.server import Server
from lengthwise.exporter import cli
from lengthwise.exporter.packaging import compiler, recompile
from lengthwise.exporter.packaging.hardware import Hardware, hardware_of
from lengthwise.exporter.target import Target


class Speaker(nn.Module):
    """Written with no thought of padding."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv = nn.Conv1d(6, 8, 5, stride=2, padding=2, padding_mode="reflect")
        self.unstrided = nn.Conv1d(8, 8, 3, padding=1)
        self.norm = nn.GroupNorm(2, 8)
        self.recurrent = nn.GRU(8, 4, batch_first=True, bidirectional=True)
        self.accent = nn.Embedding(3, 8)

    def forward(self, frames, accent):
        hidden = self.unstrided(self.conv(frames - frames.mean()))
        hidden = self.norm(hidden).mT + self.accent(accent)[:, None]
        hidden = self.recurrent(hidden)[0]
        hidden = F.scaled_dot_product_attention(*[hidden[:, None]] * 3)[:, 0]
        return {"steps": hidden, "voice": torch.cat([hidden.mean(1), hidden[:, -1]], 1)}


@pytest.fixture(scope="module")
def exported():
    digest = hashlib.sha256(Path(__file__).read_bytes() + metadata.version("torch").encode())
    for path in sorted(Path(lengthwise.__file__).parent.rglob("*")):
        if path.suffix in (".py", ".h", ".cc"):
            digest.update(path.read_bytes())
    digest.update(torch.backends.cpu.get_cpu_capability().encode())
    home = CACHE / "speaker"
    folder = home / digest.hexdigest()[:16] / "speaker"
    if not folder.exists():
        shutil.rmtree(home, ignore_errors=True)
        report = lengthwise.export(
            Speaker(),
            folder,
            inputs={"frames": "(b, 6, l_t)", "accent": "(b)"},
            lengths={"l_t": {"max": 400}},
            example={"frames": torch.randn(6, 80), "accent": 1},
        )
        assert (report.folder, report.masked, report.mixing) == (folder, True, "padded")
    return folder


@pytest.fixture
def folder(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "speaker")


def alone(item):
    with torch.no_grad():
        outputs = Speaker().eval()(**{name: torch.tensor(x)[None] for name, x in item.items()})
    return {name: output[0].numpy() for name, output in outputs.items()}


def assert_same(actual, expected):
    assert set(actual) == set(expected)
    for name, wanted in expected.items():
        assert np.shape(actual[name]) == wanted.shape
        assert worst_error(np.ravel(actual[name]), wanted.ravel()) <= 1e-4


def test_server_gives_each_caller_the_lone_answer_from_one_padded_batch(folder):
    with (folder / "model.yaml").open("a") as settings:
        settings.write("batching: {grouper: fifo, max_rows: 6, max_wait: 60s}\n")
    generator = np.random.default_rng(0)
    items = [
        {"frames": generator.normal(size=(6, length)).astype(np.float32), "accent": length % 3}
        for length in (3, 400, 4, 17, 18, 101)
    ]
    with Server(folder) as server, lengthwise.Client(server.address) as client:
        assert client.info().properties["mixing"] == "padded"
        replies = client.map(items)
        metrics = server.metrics()
        for change, message in [({"accent": 3}, "accent"), ({"frames": np.ones((6, 2))}, "l_t")]:
            with pytest.raises(lengthwise.InferenceError, match=f"INVALID_ARGUMENT.*{message}"):
                client.infer({**items[0], **change})
    for item, reply in zip(items, replies, strict=True):
        assert_same(reply, alone(item))
    assert metrics.sum("lengthwise_batches_total") == 1
    assert metrics.sum("lengthwise_elements_total", kind="padding") > 0


def test_package_takes_far_more_rows_than_were_traced(exported):
    run = compiler.load_package(exported / "model.pt2", Target())
    _, voices = run((torch.randn(300, 6, 9), torch.full([300], 1), torch.full([300], 9)))
    assert voices.shape == (300, 16)


def test_references_hold_what_callers_send_and_the_eager_outputs(exported):
    lines = [json.loads(line) for line in (exported / "reference.jsonl").read_text().splitlines()]
    assert len({np.shape(line["inputs"]["frames"]) for line in lines}) == 3
    for line in lines:
        assert_same(line["outputs"], alone(line["inputs"]))


def test_package_needs_no_more_than_avx2(exported):
    assert hardware_of(exported / "model.pt2").instructions.split()[0] == "AVX2"


def test_package_asks_for_no_executable_stack(exported):
    with zipfile.ZipFile(exported / "model.pt2") as package:
        [library] = [package.read(name) for name in package.namelist() if name.endswith(".so")]
    start, size, count = struct.unpack_from("<32xQ14xHH", library)
    flags = dict(struct.unpack_from("<II", library, start + size * n) for n in range(count))
    gnu_stack, readable_and_writable = 0x6474E551, 6
    assert flags[gnu_stack] == readable_and_writable


@pytest.fixture
def quick_compiler(monkeypatch, exported):
    """Hands over the package that this program was compiled to before."""
    package = exported / "model.pt2"
    monkeypatch.setattr(
        compiler, "compile_package", lambda _, path, *__: shutil.copy(package, path)
    )


@pytest.mark.usefixtures("quick_compiler")
def test_recompile_restores_the_package_and_keeps_edits(folder):
    settings = folder / "model.yaml"
    edited = settings.read_text() + "batching: {max_rows: 3}  # Mine.\n"
    settings.write_text(edited)
    (folder / "model.pt2").write_text("from another PyTorch")
    package, error = recompile.recompile(folder, None, native=False)
    assert package == folder / "model.pt2"
    assert hardware_of(package) is not None
    assert error <= 1e-4
    assert settings.read_text() == edited


@pytest.mark.usefixtures("quick_compiler")
def test_recompile_that_misses_the_references_changes_nothing(folder):
    references = folder / "reference.jsonl"
    line = json.loads(references.read_text().splitlines()[0])
    line["outputs"]["voice"][0] += 1
    references.write_text(json.dumps(line) + "\n")
    before = {file.name: file.stat().st_ino for file in folder.iterdir()}
    with pytest.raises(lengthwise.ExportError, match="output 'voice'"):
        recompile.recompile(folder, None, native=False)
    assert {file.name: file.stat().st_ino for file in folder.iterdir()} == before


def test_recompile_names_what_the_folder_lacks(folder, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    (folder / "program.pt2").unlink()
    with pytest.raises(lengthwise.ExportError, match=r"has no program\.pt2"):
        cli.main(["--recompile", str(folder), "--debug"])


@pytest.mark.usefixtures("quick_compiler")
def test_reuse_compiles_only_if_no_package_fits(folder, monkeypatch, capsys):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    command = ["--reuse", "--debug", "never/loaded", str(folder)]
    assert cli.main(command) == 0
    assert capsys.readouterr().out.startswith("Kept")

    with (
        zipfile.ZipFile(folder / "model.pt2") as package,
        zipfile.ZipFile(folder / "other.pt2", "w") as other,
    ):
        for name in package.namelist():
            data = package.read(name)
            is_metadata = name.endswith("metadata.json")
            other.writestr(name, data.replace(b"x86_64", b"riscv64") if is_metadata else data)
    (folder / "other.pt2").replace(folder / "model.pt2")
    assert cli.main(command) == 0
    assert capsys.readouterr().out.startswith("Wrote")
    assert len(yaml.safe_load((folder / "model.yaml").read_text())["module"]) == 2
    with Server(folder) as server, lengthwise.Client(server.address) as client:
        item = {"frames": np.ones((6, 9), np.float32).cumsum(1), "accent": 1}
        assert_same(client.infer(item), alone(item))


@pytest.mark.parametrize(
    ("compiled", "here", "fits"),
    [
        ("90", (9, 0), True),
        ("80", (8, 9), True),
        ("89", (8, 0), False),
        ("80", (9, 0), False),
        ("100", (10, 3), False),
        ("", (9, 0), False),
    ],
)
def test_a_package_fits_the_gpus_that_the_server_runs_it_on(monkeypatch, compiled, here, fits):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: here)
    assert Hardware("x86_64", "", compiled).fits("cuda") == fits
    assert Hardware("x86_64", "AVX2", compiled).fits("cpu") == (not compiled)
    assert not Hardware("x86_64", "AVX2 AVX4096", "").fits("cpu")


def test_module_list_puts_the_most_demanding_package_first():
    avx2, avx512 = (Hardware("x86_64", instructions, "") for instructions in ("AVX2", "AVX512"))
    listed = {"model.pt2": avx2, "old.pt": None}
    assert recompile.place(avx2, listed) == ("model.pt2", ["model.pt2", "old.pt"])
    name, names = recompile.place(Hardware("x86_64", "", "90"), {**listed, "wide.pt2": avx512})
    assert names == [name, "wide.pt2", "model.pt2", "old.pt"]
    assert name == "model-x86_64-cuda90.pt2"

    text = recompile.with_modules("module:\n- a.pt2\n- b.pt2\ninputs: []  # Kept.\n", names)
    assert yaml.safe_load(text) == {"module": names, "inputs": []}
    assert text.endswith("# Kept.\n")
