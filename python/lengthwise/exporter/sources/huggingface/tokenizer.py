"""Puts a model's tokenizer in its folder, with probes that hold the server's to the library's."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import tokenizers

from lengthwise.exporter.sources.description import Description
from lengthwise.exporter.sources.huggingface.catalog import PAIR_TASKS
from lengthwise.exporter.sources.huggingface.library import (
    Asked,
    Library,
    UnavailableError,
    same_ids,
)
from lengthwise.exporter.sources.huggingface.questions import TextQuestions
from lengthwise.exporter.sources.huggingface.source import Source
from lengthwise.exporter.sources.huggingface.tokenizer_choice import TOKENIZER_FILE
from lengthwise.exporter.sources.huggingface.tokens import TOKENS

PROBES_FILE = "probes.jsonl"

# Stands for no limit, since no text that the server takes has more tokens.
_ALL_TOKENS = 2**21

_SENTENCE = "The ferry waits, as ever, for the last bus."
_TEXTS = (
    *("", " ", "a", _SENTENCE, f"  {_SENTENCE.upper()} \n", "one\ttwo\r\nthree\n\n  four"),
    "I don't think they'll pay $1,234.56 (or 7%) by 2031-04-09...",
    "see https://example.org/a_b?c=1#d, or def f(x): return x**2",
    "Caf\xe9 cafe\u0301 na\xefve Stra\xdfe \u0130stanbul \u039f\u0394\u039f\u03a3",
    "\ufb01ne \u2460 \xbd \uff21\uff42 x\xb2 \u201cquoted\u201d \u2014 no\xa0break",
    "\u043f\u0430\u0440\u043e\u043c \u0633\u064e\u0641\u064a\u0646\u0629 \u05e9\u05c1\u05b8\u05dd",
    "\u6e21\u8f2a\u5728\u7b49\u3002\u30d5\u30a7\u30ea\u30fc \ud398\ub9ac \u0e40\u0e23\u0e37\u0e2d",
    "\u0928\u094c\u0915\u093e \U0001f468\u200d\U0001f469\u200d\U0001f467 \U0001f1f3\U0001f1f4",
    "\ufeffzero\u200bwidth soft\xadhyphen nul\x00 \ufffd \U000e0041",
    "x" * 120,
)


def with_text(
    described: Description, source: Source, library: Library, unavailable: str = ""
) -> Description:
    """Adds model.yaml's `text`, its files and its questions. `unavailable` is a reason not to."""
    # The server takes the names "query" and "document" of any model.
    has_prompts = any(library.prompts.values()) or library.prompts.keys() - {"query", "document"}
    settings: dict[str, Any] = {
        "max_tokens": library.max_tokens or _ALL_TOKENS,
        **{f"max_{role}_tokens": most for role, most in library.roles.items()},
        "truncation_side": library.side == "left" and "left",
        "lower_case": library.lower_case,
        "context_first": library.context_first,
        "prompts": has_prompts and dict(library.prompts),
        "default_prompt": has_prompts and library.default_prompt,
    }
    settings = {key: value for key, value in settings.items() if value}
    takes_types = "token_type_ids" in [tensor.name for tensor in described.annotation.inputs]
    longest = described.annotation.lengths[TOKENS].max
    try:
        if unavailable:
            raise UnavailableError(unavailable)
        saved = _saved(library.tokenizer)
        plain = tokenizers.Tokenizer.from_str(saved)
        probes = list(_probes(library, plain, _items(library, source, longest), takes_types))
        questions = TextQuestions(source, library, plain, takes_types, longest).all()
    except UnavailableError as why:
        return described.with_sections(text={"unavailable": str(why), **settings})
    settings = {"tokenizer": TOKENIZER_FILE, "probes": PROBES_FILE, **settings}
    if takes_types and "token_type_ids" not in probes[0]:
        settings["type_ids"] = False
    lines = "".join(json.dumps(probe, separators=(",", ":")) + "\n" for probe in probes)
    files = {TOKENIZER_FILE: saved, PROBES_FILE: lines}
    return replace(described.with_sections(text=settings), files=files, questions=questions)


def _saved(tokenizer: Any) -> str:
    """As transformers has set it up, with what tokenizer_config.json adds to the file."""
    if tokenizer is None:
        raise UnavailableError("it was saved with no tokenizer")
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UnavailableError(
            f"its {type(tokenizer).__name__} is Python code, with no tokenizer.json"
        )
    copy = tokenizers.Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    copy.no_padding()
    copy.no_truncation()
    return str(copy.to_str())


def _items(library: Library, source: Source, longest: int) -> list[tuple[str, ...]]:
    # Enough to be cut, and little more. Nothing is cut past what the module takes.
    most = library.max_tokens if library.max_tokens and library.max_tokens <= longest else 0
    long = (f"{_SENTENCE} " * most)[: 8 * most]
    texts = [*_TEXTS, " a".join(library.tokenizer.all_special_tokens[:8]), long]
    if source.task not in PAIR_TASKS:
        return [(text,) for text in texts]
    pairs = [*((_SENTENCE, text) for text in texts), (long, _SENTENCE), (long, long[9:])]
    return [pair for pair in pairs if all(pair)]


def _probes(
    library: Library, plain: tokenizers.Tokenizer, items: list[tuple[str, ...]], takes_types: bool
) -> Iterator[dict[str, Any]]:
    limit = {"max_tokens": library.max_tokens, "side": library.side} if library.max_tokens else {}
    for asked in map(Asked, items):
        if (ours := library.as_served(asked, plain)).ids:
            named = dict(zip(("text", "text_pair"), library.texts(asked), strict=False))
            yield named | limit | dict(same_ids(library, asked, ours, takes_types))
