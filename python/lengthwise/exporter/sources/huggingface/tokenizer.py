"""Puts a model's tokenizer in its folder, with probes that hold the server's to the library's."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import tokenizers

from lengthwise.exporter.sources.description import Description

TOKENIZER_FILE = "tokenizer.json"
PROBES_FILE = "probes.jsonl"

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


@dataclass(frozen=True)
class Library:
    """How a model's own library makes tokens of a text."""

    # From transformers. None if the model has none.
    tokenizer: Any
    # (a text and perhaps its pair, a prompt's name or None) -> lists of ids, by the input's name.
    preprocess: Callable[[Sequence[str], str | None], Mapping[str, Sequence[int]]]
    max_tokens: int | None
    takes_pairs: bool = False
    prompts: Mapping[str, str] = field(default_factory=dict)
    default_prompt: str | None = None
    lower_case: bool = False


def with_text(described: Description, library: Library, unavailable: str = "") -> Description:
    """Adds model.yaml's `text`, and the files that it names. `unavailable` is a reason not to."""
    settings: dict[str, Any] = {
        "max_tokens": library.max_tokens,
        "truncation_side": _side(library) == "left" and "left",
        "lower_case": library.lower_case,
        "prompts": dict(library.prompts),
        "default_prompt": library.default_prompt,
    }
    settings = {key: value for key, value in settings.items() if value}
    names = [tensor.name for tensor in described.annotation.inputs]
    files: dict[str, str] = {}
    try:
        if unavailable:
            raise _UnavailableError(unavailable)
        saved = _saved(library.tokenizer)
        probes = list(_probes(library, saved, "token_type_ids" in names))
        lines = "".join(json.dumps(probe, separators=(",", ":")) + "\n" for probe in probes)
        files = {TOKENIZER_FILE: saved, PROBES_FILE: lines}
        settings = {"tokenizer": TOKENIZER_FILE, "probes": PROBES_FILE, **settings}
        if "token_type_ids" in names and "token_type_ids" not in probes[0]:
            settings["type_ids"] = False
    except _UnavailableError as why:
        settings = {"unavailable": str(why), **settings}
    return replace(described, annotation=replace(described.annotation, text=settings), files=files)


class _UnavailableError(Exception):
    pass


def _side(library: Library) -> str:
    return str(getattr(library.tokenizer, "truncation_side", "right"))


def _saved(tokenizer: Any) -> str:
    """As transformers has set it up, which is not always as the model's own file says."""
    if tokenizer is None:
        raise _UnavailableError("it was saved with no tokenizer")
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise _UnavailableError(
            f"its {type(tokenizer).__name__} is Python code, with no tokenizer.json"
        )
    copy = tokenizers.Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    copy.no_padding()
    copy.no_truncation()
    return str(copy.to_str())


def _items(library: Library) -> Iterator[tuple[tuple[str, ...], str | None]]:
    long = f"{_SENTENCE} " * (library.max_tokens or 0)
    # Enough to be cut, and little more.
    long = long[: 8 * (library.max_tokens or 0)]
    special = " a".join(library.tokenizer.all_special_tokens[:8])
    texts = [*_TEXTS, special, long]
    if library.takes_pairs:
        pairs = [(_SENTENCE, text) for text in texts if text] + [
            (long, _SENTENCE),
            (long, long[9:]),
        ]
        yield from ((pair, library.default_prompt) for pair in pairs if all(pair))
    else:
        yield from (((text,), library.default_prompt) for text in texts)
    for name in library.prompts:
        for text in filter(None, (_SENTENCE, long)):
            yield (text, _SENTENCE)[: 1 + library.takes_pairs], name


def _probes(library: Library, saved: str, takes_types: bool) -> Iterator[dict[str, Any]]:
    plain = tokenizers.Tokenizer.from_str(saved)
    limit: dict[str, Any] = {}
    if library.max_tokens:
        plain.enable_truncation(library.max_tokens, direction=_side(library))
        limit = {"max_tokens": library.max_tokens, "side": _side(library)}
    for (first, *second), prompt in _items(library):
        text = library.prompts.get(prompt or "", "") + first
        ours = plain.encode(text, second[0] if second else None)
        if not ours.ids:
            continue
        theirs = library.preprocess([first, *second], prompt)
        found = {"input_ids": ours.ids}
        if takes_types and "token_type_ids" in theirs:
            found["token_type_ids"] = ours.type_ids
        if any(list(theirs[name]) != ids for name, ids in found.items()):
            raise _UnavailableError(
                f"its library does more to a {prompt or 'text'} than tokenize it, such as applying "
                "a chat template or adding markers"
            )
        yield {"text": text, **({"text_pair": second[0]} if second else {}), **limit, **found}
