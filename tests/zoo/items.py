"""Seeded inputs of mixed sizes: English text, proteins, synthesised speech and drawn pictures."""

import itertools
import math
import random
import shutil
import subprocess
import tempfile
import wave
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from numpy.typing import NDArray

from harness.paths import PROSE_FILE
from zoo.models import Model

Item = dict[str, NDArray[Any]]

SAMPLE_RATE = 16_000

_SECONDS = (1, 20)
_SIDES = (64, 320)
_AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
# Flite's voices that speak at SAMPLE_RATE.
_VOICES = ("slt", "rms", "awb")


def items_for(model: Model) -> list[Item]:
    if model.task.startswith("speech"):
        return [{"waveform": clip} for clip in _clips(model.count)]
    if model.task == "image-classification":
        return [{"image": _picture(seed)} for seed in range(model.count)]
    tokenizer = transformers.AutoTokenizer.from_pretrained(model.source)
    queries, passages = _corpus()
    chooser = random.Random(0)
    # Mostly short, with a long tail: the median is 30 words.
    counts = [1 + int(chooser.lognormvariate(math.log(30), 0.9)) for _ in range(model.count)]
    texts = [" ".join(chooser.choice(passages).split()[:words]) for words in counts]
    family = transformers.AutoConfig.from_pretrained(model.source).model_type
    if family == "esm":
        texts = ["".join(chooser.choices(_AMINO_ACIDS, k=min(4 * n, 1000))) for n in counts]
    if model.task in ("reranking", "question-answering"):
        encoded = tokenizer(chooser.choices(queries, k=len(texts)), texts, truncation=True)
    else:
        encoded = tokenizer(texts, truncation=True)
    # Only BERT proper reads token types, and the server makes the mask.
    names = ["input_ids", "token_type_ids"][: 1 + (family == "bert")]
    return [{name: np.array(encoded[name][row]) for name in names} for row in range(len(texts))]


def require_synthesiser() -> None:
    if shutil.which("flite") is None:
        raise SystemExit("the speech clips are made with Flite. Install it: apt-get install flite")


def _corpus() -> list[list[str]]:
    """The demo's queries, and its passages."""
    text = PROSE_FILE.read_text(encoding="utf-8")
    return [part.splitlines() for part in text.split("\n\n")]


def _clips(count: int) -> list[NDArray[np.float32]]:
    """Their lengths grow by a constant factor over _SECONDS, and are then shuffled."""
    passages = itertools.cycle(_corpus()[1])
    durations = np.geomspace(*_SECONDS, count)
    clips = []
    for index, (passage, seconds) in enumerate(zip(passages, durations, strict=False)):
        speech = _spoken(" ".join(passage.split()[:90]), _VOICES[index % len(_VOICES)])
        clips.append(np.resize(speech, round(seconds * SAMPLE_RATE)))
    random.Random(0).shuffle(clips)
    return clips


def _spoken(text: str, voice: str) -> NDArray[np.float32]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "clip.wav"
        subprocess.run(["flite", "-voice", voice, "-t", text, "-o", path], check=True)
        with wave.open(str(path)) as clip:
            if clip.getframerate() != SAMPLE_RATE:
                raise SystemExit(f"this build of Flite lacks the voice {voice}")
            samples = np.frombuffer(clip.readframes(clip.getnframes()), "<i2")
    return np.asarray(samples / 2**15, dtype=np.float32)


def _picture(seed: int) -> NDArray[np.uint8]:
    """Coloured waves at several scales, with some grain."""
    generator = np.random.default_rng(seed)
    height, width = generator.integers(*_SIDES, size=2, endpoint=True)
    rows, columns = np.mgrid[:height, :width]
    pixels = generator.normal(128, 6, (height, width, 3))
    for period in (9, 23, 61, 170):
        angle = generator.uniform(0, math.pi)
        phase = (rows * math.sin(angle) + columns * math.cos(angle)) * math.tau / period
        pixels += np.sin(phase)[..., None] * generator.uniform(-40, 40, 3)
    return np.asarray(pixels.clip(0, 255), dtype=np.uint8)
