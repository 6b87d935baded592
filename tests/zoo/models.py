"""The models, and their folders in .cache/zoo."""

import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.minilm import exporter_command, exporter_environment
from harness.paths import CACHE

HOME = CACHE / "zoo"


@dataclass(frozen=True)
class Model:
    source: str
    task: str
    # How many inputs to send. The heavier models get fewer.
    count: int
    # For a plain encoder.
    pooling: str | None = None

    @property
    def name(self) -> str:
        return self.source.rpartition("/")[2]

    @property
    def folder(self) -> Path:
        return HOME / self.name

    def export(self, *, reuse: bool) -> None:
        if not (reuse and (self.folder / "model.yaml").is_file()):
            flags = ["--task", self.task, *(["--pooling", self.pooling] if self.pooling else [])]
            # At their own sizes, images have padding to be checked.
            flags += ["--no-resize"] if self.task.startswith("image") else []
            command = exporter_command(self.source, self.folder, *flags)
            subprocess.run(
                command, env=exporter_environment(), stdout=subprocess.DEVNULL, check=True
            )


MODELS = (
    Model("sentence-transformers/all-mpnet-base-v2", "embedding", 96),
    Model("intfloat/e5-small-v2", "embedding", 256),
    Model("google-t5/t5-small", "embedding", 96, "mean"),
    Model("facebook/esm2_t6_8M_UR50D", "embedding", 96, "mean"),
    Model("cross-encoder/ms-marco-MiniLM-L6-v2", "reranking", 256),
    Model("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "classification", 128),
    Model("dslim/bert-base-NER", "tagging", 96),
    Model("distilbert/distilbert-base-cased-distilled-squad", "question-answering", 128),
    Model("distilbert/distilgpt2", "next-token", 128),
    Model("facebook/wav2vec2-base-960h", "speech", 12),
    Model("openai/whisper-tiny", "speech-encoding", 12),
    Model("microsoft/resnet-50", "image-classification", 48),
)


def chosen(words: Sequence[str]) -> list[Model]:
    """Those whose names contain one of `words`, or with no words all."""
    for word in words:
        if not any(word in model.source for model in MODELS):
            names = ", ".join(model.name for model in MODELS)
            raise SystemExit(f"no model's name contains '{word}'. They are: {names}")
    return [model for model in MODELS if not words or any(w in model.source for w in words)]
