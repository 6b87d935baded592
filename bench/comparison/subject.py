"""The model that every contender runs."""

import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from comparison import cache
from comparison.contender import Request, UnavailableError
from comparison.models import MODELS, Model
from comparison.progress import say
from demo_texts import sentence_requests
from harness.minilm import Export, exporter_command, exporter_environment
from harness.paths import CACHE
from lengthwise.exporter.errors import ExportError

if TYPE_CHECKING:
    from harness.eager import EagerEmbedder

# The part of BERT's vocabulary that holds words.
_WORDS = range(2000, 30000)
_ERROR_LINES = 3


def home_of(model: str, device: str) -> Path:
    return CACHE / "bench-models" / (model if device == "cpu" else f"{model}-{device}")


def find_subject(name: str, device: str, kept: Path | None) -> "Subject":
    """Its exports are those in `kept`, whatever the exporter does now, or else today's."""
    home = home_of(name, device)
    exports = exports_in(home) if kept is None else kept.resolve() / home.name
    return Subject(MODELS[name], device, home, exports)


def export(source: Path | str, folder: Path, *flags: str) -> Path:
    """`folder`, made if it is missing. Raises ExportError with the exporter's last words."""
    if not folder.exists():
        say(f"Exporting {folder}")
        command = exporter_command(source, folder, *flags)
        done = subprocess.run(command, env=exporter_environment(), capture_output=True)
        if done.returncode != 0:
            last = done.stderr.decode(errors="replace").splitlines()[-_ERROR_LINES:]
            raise ExportError("\n".join([f"exporting {folder.name} failed:", *last]))
    return folder


def exports_in(home: Path) -> Path:
    """The folder for what today's exporter makes."""
    return cache.keyed(home / "exports", cache.exporter_inputs())


@dataclass
class Subject:
    """A trained model in float32 on the CPU, or one with random weights in float16 on a GPU.

    `home` holds `source`, a sentence-transformers folder, and `exports` holds its model folders.
    Whatever is missing there is made when it is first needed.
    """

    model: Model
    device: str
    home: Path
    exports: Path
    _expected: dict[tuple[int, ...], NDArray[np.float32]] = field(default_factory=dict)

    @property
    def on_cpu(self) -> bool:
        return self.device == "cpu"

    @property
    def dtype(self) -> str:
        return "float32" if self.on_cpu else "float16"

    @cached_property
    def source(self) -> Path:
        if not self.on_cpu:
            return cache.folder(self.home / "source", self._save_with_made_up_words)
        with suppress(OSError):
            return cache.folder(self.home / "source", self.model.save_source)
        # Under a name of its own, so that a later run asks the hub again.
        return cache.folder(self.home / "random-source", self.model.save_random_source)

    def folder(self, layout: str, dtype: str | None = None) -> Path:
        """The default export at `dtype`. Raises ExportError with the exporter's last words."""
        dtype = dtype or self.dtype
        random = self.on_cpu and not self.trained
        parts = [layout, *([dtype] if dtype != self.dtype else []), *(["random"] if random else [])]
        flags = ("--layout", layout, "--device", self.device, "--dtype", dtype)
        return export(self.source, self.exports / "-".join(parts), *flags)

    def sentences(self, count: int) -> list[list[int]]:
        """Real queries and passages, on which a loss of precision shows as users would see it."""
        # Every model here has the vocabulary of the demo's.
        return sentence_requests(Export(self.source, self.trained), count)

    @property
    def trained(self) -> bool:
        """On a CPU, random weights come with no tokenizer."""
        return self.on_cpu and (self.source / "tokenizer.json").exists()

    @cached_property
    def words(self) -> Sequence[int]:
        """Token ids that survive being written as text and tokenized again."""
        if not self.trained:
            return _WORDS
        tokens = ((index, self._tokenizer.id_to_token(index)) for index in _WORDS)
        return [index for index, token in tokens if token.isascii() and token.isalpha()]

    def texts(self, requests: Sequence[Request]) -> list[str]:
        """What the model's tokenizer turns into exactly these requests."""
        return [" ".join(map(self._tokenizer.id_to_token, ids[1:-1])) for ids in requests]

    def tokenizing_seconds(self, requests: Sequence[Request]) -> float:
        """The processor time that the tokenizer takes for a mean request."""
        texts = self.texts(requests)
        start = time.thread_time()
        for text in texts:
            self._tokenizer.encode(text)
        return (time.thread_time() - start) / len(texts)

    def expected(self, requests: Sequence[Request]) -> NDArray[np.float32]:
        """Each request alone, in eager PyTorch and float32."""
        for ids in map(tuple, requests):
            if ids not in self._expected:
                self._expected[ids] = self._eager(ids)
        return np.stack([self._expected[tuple(ids)] for ids in requests])

    def require_trained_on_cpu(self) -> None:
        if not self.on_cpu:
            raise UnavailableError("the peers are set up for the CPU only")
        if not self.trained:
            raise UnavailableError("it needs the model's files from the hub, which is out of reach")

    def _save_with_made_up_words(self, folder: Path) -> None:
        from harness.random_models import save_word_tokenizer

        self.model.save_random_source(folder)
        save_word_tokenizer(folder)

    @cached_property
    def _eager(self) -> "EagerEmbedder":
        from harness.eager import EagerEmbedder

        return EagerEmbedder(self.source, self.device)

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(self.source / "tokenizer.json"))
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer
