"""An architecture as each contender loads it. Each form is made on first use, and kept."""

import contextlib
import hashlib
import io
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch

from architectures import Architecture
from comparison import cache, peers
from comparison.per_core.batching import Batching
from comparison.progress import say
from comparison.wide import items
from harness.paths import CACHE, REPOSITORY

OURS = "Lengthwise"
PEERS = ("ONNX Runtime", "OpenVINO")

_CONVERTER = peers.FILES / "convert_architecture.py"


@dataclass(frozen=True)
class Entry:
    """A contender. Its settings are each of its models with each batching."""

    title: str
    python: Path
    runtime: str
    # By title.
    models: dict[str, Path]
    batchings: list[Batching]


def entries(name: str, architecture: Architecture, kept: Path | None) -> list[Entry]:
    ours, theirs = export(name, architecture, kept), _convert(name, architecture)
    python = peers.python(peers.environment("runtimes"))
    graphs = {path.stem: path for path in sorted(theirs.glob("*.onnx"), reverse=True)}
    converted = {"from PyTorch": theirs / "traced.xml", "from ONNX": graphs["plain"]}
    unpadded, own = items.unpadded_batchings(architecture), items.our_batchings(architecture, ours)
    return [
        Entry(OURS, Path(sys.executable), "lengthwise", {"": ours}, own),
        Entry(PEERS[0], python, "onnxruntime", graphs, unpadded),
        Entry(PEERS[1], python, "openvino", converted, unpadded),
    ]


def fingerprint(architecture: Architecture) -> str:
    """Of its layers, inputs and weights, so that a change to one model leaves the others cached."""
    module = architecture.module
    digest = hashlib.sha256(repr((module, architecture.inputs, architecture.lengths)).encode())
    # The buffers' last bits depend on the threads that fitted them, and follow from the weights.
    for weight in module.parameters():
        digest.update(weight.detach().contiguous().numpy())
    return digest.hexdigest()


def export(name: str, architecture: Architecture, kept: Path | None) -> Path:
    """The default export: the one in `kept`, whatever the exporter does now, or else today's."""

    def fill(folder: Path) -> None:
        say(f"Exporting {name}")
        with contextlib.redirect_stderr(io.StringIO()):
            architecture.export(str(folder))

    if kept:
        return cache.folder(kept.resolve() / "wide" / name, fill)
    inputs = [fingerprint(architecture), *cache.exporter_inputs()]
    return cache.folder(cache.keyed(CACHE / "bench-models" / "wide" / name, inputs) / name, fill)


def _convert(name: str, architecture: Architecture) -> Path:
    def fill(folder: Path) -> None:
        say(f"Converting {name} for the peers")
        python = peers.python(peers.environment("runtimes"))
        env = peers.variables() | peers.ONE_THREAD | {"PYTHONPATH": str(REPOSITORY / "bench")}
        with tempfile.NamedTemporaryFile() as weights:
            torch.save(architecture.module.state_dict(), weights.name)
            peers.run(f"converting {name}", [python, _CONVERTER, name, weights.name, folder], env)

    scripts = [_CONVERTER, peers.FILES / "convert_onnx.py", peers.FILES / "runtimes.yml"]
    home = cache.keyed(CACHE / "peers" / "wide" / name, [fingerprint(architecture), *scripts])
    return cache.folder(home, fill)
