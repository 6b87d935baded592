"""Lengthwise under each of its batching policies, and with text over HTTP."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import yaml

from comparison.contender import Contender, Endpoint, Setting
from comparison.served.grpc_load import GrpcEndpoint
from comparison.served.http_load import send_texts
from comparison.subject import Subject
from harness.server import Server

# Upper edges, each at most half as much again as the one before.
BUCKETS = (6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384)

# One connection has one thread to read it, which a GPU can outrun.
_GPU_CONNECTIONS = 8


@dataclass(frozen=True)
class Policy:
    title: str
    layout: str
    # Laid over the `batching` that the exporter wrote.
    batching: Mapping[str, object]


POLICIES = {
    "packed": Policy("Lengthwise", "packed", {}),
    "adaptive": Policy("Lengthwise, padded, adaptive", "padded", {"grouper": "adaptive"}),
    "thresholds": Policy(
        "Lengthwise, padded, thresholds",
        "padded",
        {"grouper": "thresholds", "thresholds": {"l_tok": list(BUCKETS)}},
    ),
    "fifo": Policy("Lengthwise, padded, FIFO 32", "padded", {"grouper": "fifo", "max_rows": 32}),
    # Alone, a row has no padding in either layout, and on a CPU the packed attention is faster.
    "one-by-one": Policy("Lengthwise, one by one", "packed", {"max_rows": 1}),
}


def contender(name: str, subject: Subject) -> Contender:
    policy = POLICIES[name]
    serve = partial(_serve, subject.folder(policy.layout), policy.batching, subject.device)
    return Contender(policy.title, [Setting("Defaults", serve)])


def text_contender(subject: Subject) -> Contender:
    subject.require_trained_on_cpu()
    serve = partial(_serve_text, subject.folder("packed"), subject)
    return Contender("Lengthwise, text over HTTP", [Setting("Defaults", serve)], tokenizes=True)


def write_variant(exported: Path, batching: Mapping[str, object], folder: Path) -> None:
    """A model folder with the files of `exported`, and these keys changed in its `batching`."""
    annotation = yaml.safe_load((exported / "model.yaml").read_text())
    annotation["batching"] = {**annotation.get("batching", {}), **batching}
    folder.mkdir()
    for path in set(exported.iterdir()) - {exported / "model.yaml"}:
        (folder / path.name).symlink_to(path.resolve())
    (folder / "model.yaml").write_text(yaml.safe_dump(annotation, sort_keys=False))


@contextmanager
def _serve(exported: Path, batching: Mapping[str, object], device: str) -> Iterator[Endpoint]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        write_variant(exported, batching, folder)
        # The benchmark checks the answers itself. In float16, rounding could fail the server's own
        # check, which would stop it batching.
        flags = () if device == "cpu" else ("--device", device, "--workers", "1", "--check", "off")
        with Server(folder, *flags) as server:
            connections = 1 if device == "cpu" else _GPU_CONNECTIONS
            yield GrpcEndpoint(server.address, folder.name, connections=connections)


@contextmanager
def _serve_text(folder: Path, subject: Subject) -> Iterator[Endpoint]:
    with Server(folder) as server:
        port = int(server.http_address.rpartition(":")[2])
        yield lambda requests, load: send_texts(port, folder.name, subject.texts(requests), load)
