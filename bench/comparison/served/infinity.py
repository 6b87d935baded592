"""Infinity, an embedding server that takes text over HTTP and sorts its queue by length."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from comparison import conversions, peers
from comparison.contender import Contender, Endpoint, Setting
from comparison.served.http_load import send_texts
from comparison.subject import Subject

_MODEL = "model"
# Engine and batch size.
_CHOICES = (("optimum", 1), ("optimum", 4), ("torch", 4), ("torch", 8), ("torch", 32))


def contender(subject: Subject) -> Contender:
    subject.require_trained_on_cpu()
    onnx = conversions.onnx(subject) / "plain-float32.onnx"
    serve = partial(_serve, peers.environment("infinity"), subject, onnx)
    settings = [
        Setting(f"{engine} engine, batches of {rows}", partial(serve, engine, rows))
        for engine, rows in _CHOICES
    ]
    return Contender("Infinity", settings, tokenizes=True)


@contextmanager
def _serve(
    prefix: Path, subject: Subject, onnx: Path, engine: str, rows: int
) -> Iterator[Endpoint]:
    port = peers.free_port()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, _MODEL)
        _write_model(subject.source, onnx, folder)
        # optimum finds the ONNX file only by a path that is relative to the model's folder.
        command: list[str | Path] = [
            prefix / "bin" / "infinity_emb",
            "v2",
            "--model-id=.",
            f"--served-model-name={_MODEL}",
            f"--engine={engine}",
            f"--batch-size={rows}",
            "--device=cpu",
            "--dtype=float32",
            "--pooling-method=mean",
            "--no-model-warmup",
            # The optimizer's fused graph is no faster on a CPU than what ONNX Runtime makes itself.
            "--onnx-disable-optimize",
            "--host=127.0.0.1",
            f"--port={port}",
            "--log-level=warning",
        ]
        env = {
            "INFINITY_ANONYMOUS_USAGE_STATS": "0",
            "HF_HOME": scratch,
            "LD_LIBRARY_PATH": str(prefix / "lib"),
        }
        with peers.running(command, env, port, cwd=folder):
            yield lambda requests, load: send_texts(
                port, _MODEL, subject.texts(requests), load, "/embeddings"
            )


def _write_model(source: Path, onnx: Path, folder: Path) -> None:
    """`source` with the ONNX file, in the form that Infinity's older libraries read."""
    (folder / "1_Pooling").mkdir(parents=True)
    for name in ("config.json", "model.safetensors", "tokenizer.json"):
        (folder / name).symlink_to((source / name).resolve())
    shutil.copy(onnx, folder / "model.onnx")
    config = json.loads((source / "config.json").read_text())
    stages = {"Transformer": "", "Pooling": "1_Pooling"}
    files = {
        "tokenizer_config.json": {"model_max_length": config["max_position_embeddings"]},
        "1_Pooling/config.json": {"word_embedding_dimension": config["hidden_size"]},
        "modules.json": [
            {"name": kind, "path": path, "type": f"sentence_transformers.models.{kind}"}
            for kind, path in stages.items()
        ],
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
