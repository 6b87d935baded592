"""NVIDIA's Triton Inference Server, with dynamic batching.

The wheel has the Python backend only, so peers/triton_model.py calls ONNX Runtime or PyTorch.
"""

import filecmp
import shutil
import tempfile
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from comparison import conversions, peers
from comparison.contender import Contender, Endpoint, Request, Setting
from comparison.machine import cores
from comparison.served.grpc_load import GrpcEndpoint
from comparison.served.ours import BUCKETS
from comparison.subject import Subject
from comparison.workloads import LONGEST

_MODEL = "model"
_STUB = "triton_python_backend_stub"
_PLAIN, _FUSED = "ONNX Runtime", "ONNX Runtime fused"
_EIGHTS = tuple(range(8, LONGEST + 1, 8))
_CONFIG = """
backend: "python"
max_batch_size: {max_batch}
input [
  {{name: "input_ids", data_type: TYPE_INT64, dims: [-1]}},
  {{name: "attention_mask", data_type: TYPE_INT64, dims: [-1]}}
]
output [{{name: "embedding", data_type: TYPE_FP32, dims: [-1]}}]
dynamic_batching {{}}
instance_group [{{count: {instances}, kind: KIND_CPU}}]
parameters [
  {{key: "weights", value: {{string_value: "{weights}"}}}},
  {{key: "threads", value: {{string_value: "{threads}"}}}}
]
"""


@dataclass(frozen=True)
class _Choice:
    runtime: str
    instances: int
    # The lengths that callers pad to. Triton batches only requests of one shape.
    buckets: tuple[int, ...] = ()
    max_batch: int = 32

    @property
    def title(self) -> str:
        instances = f"{self.instances} instance{'s' if self.instances > 1 else ''}"
        buckets = f", {len(self.buckets)} buckets" if self.buckets else ""
        return f"{self.runtime}, {instances}{buckets}"


def contender(subject: Subject, *, bucketed: bool) -> Contender:
    subject.require_trained_on_cpu()
    prefix = peers.environment("triton")
    onnx = conversions.onnx(subject)
    weights = {
        _PLAIN: onnx / "plain-float32.onnx",
        _FUSED: onnx / "fused-float32.onnx",
        "PyTorch": subject.source.resolve(),
    }
    if bucketed:
        choices = [
            _Choice(_PLAIN, cores(), _EIGHTS),
            _Choice(_FUSED, cores(), _EIGHTS),
            _Choice(_PLAIN, cores(), (*BUCKETS, LONGEST)),
            _Choice(_PLAIN, 1, _EIGHTS),
        ]
    else:
        choices = [_Choice(graph, count) for count in (cores(), 1) for graph in (_PLAIN, _FUSED)]
        choices.append(_Choice("PyTorch", cores()))
    choices = list(dict.fromkeys(choices))
    settings = [Setting(c.title, partial(_serve, prefix, weights[c.runtime], c)) for c in choices]
    return Contender("Triton, callers pad to buckets" if bucketed else "Triton", settings)


def padded_inputs(buckets: Sequence[int], ids: Request) -> Mapping[str, object]:
    """Padded to the first of `buckets` that fits. With no buckets, not at all."""
    padding = [0] * (buckets[bisect_left(buckets, len(ids))] - len(ids) if buckets else 0)
    return {"input_ids": [[*ids, *padding]], "attention_mask": [[1] * len(ids) + padding]}


@contextmanager
def _serve(prefix: Path, weights: Path, choice: _Choice) -> Iterator[Endpoint]:
    [packages] = prefix.glob("lib/python3.??/site-packages")
    home = packages / "pytriton" / "tritonserver"
    port, threads = peers.free_port(), cores() // choice.instances
    with tempfile.TemporaryDirectory() as repository:
        folder = Path(repository, _MODEL)
        (folder / "1").mkdir(parents=True)
        shutil.copy(peers.FILES / "triton_model.py", folder / "1" / "model.py")
        # The wheel has a stub program for each Python, and its backend needs the one that matches.
        stubs = home / "python_backend_stubs" / packages.parent.name.removeprefix("python")
        installed = home / "backends" / "python" / _STUB
        # Another Triton may be running the installed one, which then cannot be written.
        if not installed.exists() or not filecmp.cmp(stubs / _STUB, installed):
            shutil.copy(stubs / _STUB, installed)
        config = _CONFIG.format(weights=weights, threads=threads, **vars(choice))
        (folder / "config.pbtxt").write_text(config)
        command: list[str | Path] = [
            home / "bin" / "tritonserver",
            f"--model-repository={repository}",
            f"--backend-directory={home / 'backends'}",
            "--disable-auto-complete-config",
            "--grpc-address=127.0.0.1",
            f"--grpc-port={port}",
            "--allow-http=false",
            "--allow-metrics=false",
            "--log-info=false",
        ]
        env = {
            "PYTHONHOME": str(prefix),
            "LD_LIBRARY_PATH": f"{prefix / 'lib'}:{packages / 'nvidia_pytriton.libs'}",
            "OMP_NUM_THREADS": str(threads),
        }
        with peers.running(command, env, port, cwd=folder):
            yield GrpcEndpoint(f"127.0.0.1:{port}", _MODEL, partial(padded_inputs, choice.buckets))
