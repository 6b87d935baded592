"""Realistic inputs for a published model, on which int8 is measured."""

import random
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from lengthwise.exporter.annotation import Annotation
from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.samples.calibration import parse_items, read_lines, require_count
from lengthwise.exporter.sources.huggingface.catalog import PAIR_TASKS, TEXT_TASKS
from lengthwise.exporter.sources.huggingface.questions import SENTENCES
from lengthwise.exporter.sources.huggingface.source import Source
from lengthwise.exporter.sources.huggingface.tokens import TOKENS, load_tokenizer
from lengthwise.exporter.sources.huggingface.weights import require_choice_of_code

_PASSAGES = 32
_ITEMS_FIX = "Pass --samples FILE.jsonl, with one real item on each line, as callers would send it."

# One text, or a query and a passage.
Text = Sequence[str]


class Samples:
    """Finds what is wrong with the file or the tokenizer before the model is loaded."""

    def __init__(self, source: Source, path: Path | None) -> None:
        task = source.task
        self._items: list[Any] = []
        self._texts: list[Text] = []
        self._tokenizer: Any = None
        if path is not None and path.suffix.lower() == ".jsonl":
            self._items = parse_items(read_lines(path))
            if any(map(_text_of, self._items)):
                self._tokenizer = _tokenizer(source)
        elif task not in TEXT_TASKS:
            raise ExportError(f"int8 for {task} must be measured on real inputs. {_ITEMS_FIX}")
        else:
            is_pair = task in PAIR_TASKS
            self._texts = _own_texts(is_pair) if path is None else _read_texts(path, is_pair)
            self._tokenizer = _tokenizer(source)
        require_count(len(self._items) + len(self._texts))

    def items(self, annotation: Annotation) -> list[Any]:
        """Texts are cut to the model's length."""

        def tokenized(text: Text) -> Any:
            longest = annotation.lengths[TOKENS].max
            return self._tokenizer(*text, truncation=True, max_length=longest).data

        given = [tokenized(text) if (text := _text_of(item)) else item for item in self._items]
        return [*given, *map(tokenized, self._texts)]


def _text_of(item: Any) -> Text:
    """As `lengthwise run` takes it. Empty if the item is not text."""
    keys = item if isinstance(item, dict) else {"text": item}
    parts = [keys.get("text"), keys.get("text_pair")]
    return [str(part) for part in takewhile(lambda part: isinstance(part, str), parts)]


def _read_texts(path: Path, is_pair: bool) -> list[Text]:
    texts: list[Text] = [line.split("\t", 1) if is_pair else [line] for line in read_lines(path)]
    for number, text in enumerate(texts, 1):
        if text[0].lstrip().startswith('{"'):
            raise ExportError(f"sample {number} of {path} looks like JSON. Name the file *.jsonl.")
        if is_pair and len(text) < 2:
            raise ExportError(f"sample {number} of {path} must be a query, a tab and a passage.")
    return texts


def _own_texts(is_pair: bool) -> list[Text]:
    """Sentences and passages. Half of the queries are words from their own passage."""
    sentences, chooser = read_lines(SENTENCES), random.Random(0)
    passages = [" ".join(chooser.sample(sentences, 2 + n % 8)) for n in range(_PASSAGES)]
    texts = chooser.sample([*sentences, *passages], len(sentences) + _PASSAGES)

    def query(text: str) -> str:
        words = chooser.choice([text, chooser.choice(sentences)]).split()
        first = chooser.randrange(max(len(words) - 4, 1))
        return " ".join(words[first : first + chooser.randint(2, 6)])

    return [[query(text), text] if is_pair else [text] for text in texts]


def _tokenizer(source: Source) -> Any:
    require_choice_of_code(source)
    if (tokenizer := load_tokenizer(source)) is None:
        raise ExportError(
            f"int8 is measured on text, but {source.files.source} has no tokenizer with a "
            f"vocabulary. {_ITEMS_FIX}"
        )
    return tokenizer
