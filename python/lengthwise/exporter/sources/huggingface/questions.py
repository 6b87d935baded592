"""The texts on which an export is compared with its library: short and long, in each role."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tokenizers
import torch

from lengthwise.exporter.errors import explained
from lengthwise.exporter.samples.answers import Question, SparseEmbedding
from lengthwise.exporter.sources.huggingface.catalog import PAIR_TASKS
from lengthwise.exporter.sources.huggingface.library import Asked, Ids, Library, same_ids
from lengthwise.exporter.sources.huggingface.source import Source

SENTENCES = Path(__file__).with_name("sentences.txt")

_QUERY = "What does the ferry wait for?"
_PASSAGE = "The Ferry waits in Oslo, as ever, for the last bus."
_WORDS_IN_A_PAGE = 250
# The server reads these in windows, of which a question has only one.
_SPAN_TASKS = ("tagging", "question-answering")
_USUAL_WINDOW = 384


@dataclass(frozen=True)
class TextQuestions:
    source: Source
    library: Library
    plain: tokenizers.Tokenizer
    takes_types: bool
    # The most tokens that the module takes.
    longest: int

    def all(self) -> list[Question]:
        """Raises UnavailableError if the library makes other ids than the server would."""
        problem = f"the library of {self.source.files.source} cannot answer a plain text"
        with torch.no_grad(), explained(problem, "Check --task, or save the model again."):
            return [question for question in self._each() if question is not None]

    def _each(self) -> Iterator[Question | None]:
        library = self.library
        words = SENTENCES.read_text(encoding="utf-8").split()
        before = (_QUERY,) if self.source.task in PAIR_TASKS else ()
        short = Asked((*before, _PASSAGE))
        page = Asked((*before, " ".join(words[:_WORDS_IN_A_PAGE])))
        for role in (None, *library.roles):
            yield self._answered(replace(short, role=role), "a sentence")
            yield self._answered(replace(page, role=role), "a page of text", is_long=True)
            yield self._too_long(Asked(before, role=role), words)
        for name in library.prompts:
            # To the server, the name of a token embedder's prompt also tells the role.
            is_role = self.source.task == "token-embedding" and name in library.roles
            named = replace(short, prompt_name=name, role=name if is_role else None)
            yield self._answered(named, "a sentence", runs=False)
        if self.source.task == "classification":
            yield self._answered(Asked((_QUERY, _PASSAGE)), "a pair of sentences")
        yield self._compared(_QUERY, _PASSAGE)

    def _compared(self, *texts: str) -> Question | None:
        if self.library.closeness is None:
            return None
        items = [_tensors(ids) for text in texts if (ids := self._ids(Asked((text,))))]
        if len(items) < len(texts):
            return None
        line = {"texts": [[text] for text in texts], "compare": True}
        return Question("a comparison", line, items, self.library.closeness(*texts))

    def _ids(self, asked: Asked) -> Ids | None:
        """None if the server would not run just these."""
        ours = self.library.as_served(asked, self.plain)
        ids = same_ids(self.library, asked, ours, self.takes_types)
        is_cut = bool(ours.overflowing) or len(ours.ids) == self.library.limit(asked)
        is_span = self.source.task in _SPAN_TASKS
        most = min(self.longest, _USUAL_WINDOW) if is_span else self.longest
        is_handled_otherwise = is_cut and (is_span or self.source.overflow)
        return None if len(ours.ids) > most or is_handled_otherwise else ids

    def _answered(
        self, asked: Asked, what: str, *, is_long: bool = False, runs: bool = True
    ) -> Question | None:
        if (ids := self._ids(asked)) is None:
            return None
        answer = self.library.answer(asked) if runs and self.library.answer else None
        # Only a long text has more entries than a sparse model keeps.
        is_recorded = not is_long or (
            isinstance(answer, SparseEmbedding) and answer.max_active and not asked.role
        )
        line = self._line(asked) | {name: [row] for name, row in ids.items()}
        subject = f"{what} as a {asked.role}" if asked.role else what
        return Question(subject, line if is_recorded else None, [_tensors(ids)], answer)

    def _too_long(self, start: Asked, words: list[str]) -> Question | None:
        """It goes only as far as its ids. An overflow that the user chose is not the library's."""
        limit = self.library.limit(start)
        count = min(limit or self.longest, self.longest) + 1
        text = " ".join(words[at % len(words)] for at in range(count))
        asked = replace(start, texts=(*start.texts, text))
        if self.source.task == "question-answering" or self.source.overflow not in (None, "reject"):
            return None
        if self.source.task == "tagging":
            # The server's windows always start at the left.
            is_alike = not self.source.overflow and self.library.side == "right"
            return self._in_windows(asked, count - 1) if is_alike else None
        if self.source.overflow or not limit or limit > self.longest:
            return Question("a long text", self._line(asked) | {"refused": True})
        ours = self.library.as_served(asked, self.plain)
        ids = same_ids(self.library, asked, ours, self.takes_types)
        line = self._line(asked) | {"input_ids": [ours.ids]}
        return Question("a long text", line, [_tensors(ids)])

    def _in_windows(self, asked: Asked, size: int) -> Question:
        """As the pipeline cuts them, given a stride."""
        stride = size // 4
        windows = self.library.tokenizer(
            asked.texts[0],
            truncation=True,
            max_length=size,
            stride=stride,
            return_overflowing_tokens=True,
        )["input_ids"]
        line = {"texts": [asked.texts], "parameters": {"stride": stride}, "input_ids": windows}
        return Question("a long text", line, [_tensors({"input_ids": ids}) for ids in windows])

    def _line(self, asked: Asked) -> dict[str, Any]:
        given = {"prompt_name": asked.prompt_name, "input_type": asked.role}
        parameters = {**self.library.parameters, **{k: v for k, v in given.items() if v}}
        return {"texts": [asked.texts], **({"parameters": parameters} if parameters else {})}


def _tensors(ids: Ids) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(row) for name, row in ids.items()}
