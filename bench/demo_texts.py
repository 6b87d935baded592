"""The demo's traffic: search queries, sentences and passages, as token ids."""

import hashlib
import os
import random
import re
import zlib
from pathlib import Path

from harness.load import read_requests, write_requests
from harness.minilm import Export
from harness.paths import PROSE_FILE

# BERT's markers, and the part of its vocabulary that holds words.
_START, _END = 101, 102
_WORDS = range(2000, 30000)


def sentence_requests(export: Export, count: int) -> list[list[int]]:
    """Always the same `count` requests. Imports PyTorch only if they are not cached."""
    digest = hashlib.sha256(PROSE_FILE.read_bytes() + Path(__file__).read_bytes()).hexdigest()[:16]
    cached = export.home / f"tokens-{digest}-{count}.jsonl"
    if not cached.exists():
        partial = cached.with_suffix(f".{os.getpid()}")
        write_requests(partial, _tokenize(export, _choose_texts(count)))
        partial.replace(cached)
    return read_requests(cached)


def _choose_texts(count: int) -> list[str]:
    """What a search service embeds: many queries, many excerpts and a few whole passages."""
    queries, passages = (part.splitlines() for part in PROSE_FILE.read_text().split("\n\n"))
    chooser = random.Random(0)
    texts = []
    for kind in chooser.choices(["query", "excerpt", "passage"], weights=[30, 60, 10], k=count):
        text = chooser.choice(queries if kind == "query" else passages)
        if kind == "excerpt":
            sentences = re.split(r"(?<=[.?]) ", text)
            first = chooser.randrange(len(sentences))
            text = " ".join(sentences[first : first + chooser.randint(1, 5)])
        texts.append(text)
    return texts


def _tokenize(export: Export, texts: list[str]) -> list[list[int]]:
    if not export.trained:
        return [_hash_words(text) for text in texts]
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(export.source)
    return list(tokenizer(texts, truncation=True, max_length=512)["input_ids"])


def _hash_words(text: str) -> list[int]:
    """With no hub there is no vocabulary. One id per word or mark gives much the same lengths."""
    words = re.findall(r"\w+|[^\w\s]", text.lower())
    return [_START, *(_WORDS[zlib.crc32(word.encode()) % len(_WORDS)] for word in words), _END]
