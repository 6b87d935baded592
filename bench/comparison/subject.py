"""The model that every contender runs."""

import shutil
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from comparison.contender import Request, UnavailableError
from harness.minilm import HUB_NAME, export_minilm, exporter_command, exporter_environment

if TYPE_CHECKING:
    from harness.eager import EagerEmbedder

# The part of BERT's vocabulary that holds words.
_WORDS = range(2000, 30000)


@dataclass
class Subject:
    """all-MiniLM-L6-v2 in float32 on the CPU, or BERT-base in float16 on a GPU.

    `home` holds `source`, a sentence-transformers folder, and a model folder for each layout.
    Whatever is missing there is made when it is first needed.
    """

    device: str
    home: Path
    _expected: dict[tuple[int, ...], NDArray[np.float32]] = field(default_factory=dict)

    @property
    def on_cpu(self) -> bool:
        return self.device == "cpu"

    @property
    def dtype(self) -> str:
        return "float32" if self.on_cpu else "float16"

    @cached_property
    def source(self) -> Path:
        source = self.home / "source"
        if source.exists():
            return source
        if not self.on_cpu:
            from harness.eager import save_random_bert

            save_random_bert(source, layers=12, width=768, heads=12)
        elif (export := export_minilm()).trained:
            from sentence_transformers import SentenceTransformer

            model = SentenceTransformer(HUB_NAME, device="cpu")
            # It would cut texts at 256 tokens, and so do less work than the others.
            model.max_seq_length = 512
            model.save(str(source), create_model_card=False)
        else:
            shutil.copytree(export.source, source)
        return source

    def folder(self, layout: str) -> Path:
        folder = self.home / layout
        if folder.exists():
            return folder
        if self.on_cpu:
            return Path(shutil.copytree(export_minilm(layout).folder, folder))
        flags = ("--layout", layout, "--device", self.device, "--dtype", self.dtype)
        command = exporter_command(self.source, folder, *flags)
        subprocess.run(command, env=exporter_environment(), stdout=subprocess.DEVNULL, check=True)
        return folder

    @property
    def trained(self) -> bool:
        """Random weights come with no tokenizer."""
        return (self.source / "tokenizer.json").exists()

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
