"""Embedding models of real sizes, with random weights. As a command, exports one in float16."""

import argparse
import fcntl
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from comparison import cache
from comparison.subject import exports_in, home_of
from harness.minilm import exporter_command, exporter_environment

DTYPE = "float16"


@dataclass(frozen=True)
class Form:
    title: str
    device: str
    layout: str


FORMS = {
    "packed": Form("packed", "cuda", "packed"),
    "padded": Form("padded", "cuda", "padded"),
    "graph": Form("packed, as a graph made with no GPU", "cpu", "packed"),
}


@dataclass(frozen=True)
class Embedder:
    name: str
    # transformers' name for the architecture, and what differs from its default configuration.
    family: str
    sizes: Mapping[str, Any] = field(default_factory=dict)
    pooling: str = "mean"

    @property
    def source(self) -> Path:
        """A sentence-transformers folder. BERT-base's is also that of `./run bench`."""
        return home_of(self.name, "cuda") / "source"

    def folder(self, form: str) -> Path:
        """Where its export is or will be. Any change to the exporter makes it another."""
        return exports_in(self.source.parent) / form

    def save_source(self, folder: Path) -> None:
        import transformers

        from harness.random_models import save_random_embedder, save_word_tokenizer

        config = transformers.AutoConfig.for_model(self.family, **self.sizes)
        save_random_embedder(folder, config, self.pooling)
        save_word_tokenizer(folder)


# Qwen3-Embedding-0.6B, with inputs of a quarter of its length.
_QWEN3 = {
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "use_cache": False,
}
EMBEDDERS = {
    embedder.name: embedder
    for embedder in (
        Embedder("bert-base", "bert"),
        Embedder("modernbert", "modernbert"),
        Embedder("qwen3", "qwen3", _QWEN3, pooling="lasttoken"),
    )
}


def parse_arguments(description: str | None) -> tuple[Embedder, Path]:
    """The model that a command names, and the folder of its export."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("model", nargs="?", choices=EMBEDDERS, default="bert-base")
    parser.add_argument("form", nargs="?", choices=FORMS, default="packed")
    arguments = parser.parse_args()
    embedder = EMBEDDERS[arguments.model]
    return embedder, embedder.folder(arguments.form)


def require_export(folder: Path) -> None:
    if not folder.exists():
        sys.exit("error: its model has not been exported")


def main() -> None:
    embedder, folder = parse_arguments(__doc__)
    if folder.exists():
        return
    embedder.source.parent.mkdir(parents=True, exist_ok=True)
    # Several forms may be exported at once.
    with embedder.source.with_name("lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        cache.folder(embedder.source, embedder.save_source)
    form = FORMS[folder.name]
    flags = "--device", form.device, "--dtype", DTYPE, "--layout", form.layout
    command = exporter_command(embedder.source, folder, *flags)
    sys.exit(subprocess.call(command, env=exporter_environment(), stdout=sys.stderr))


if __name__ == "__main__":
    main()
