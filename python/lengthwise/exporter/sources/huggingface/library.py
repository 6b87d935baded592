"""How a model's own library reads a text, and what it answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import tokenizers

from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.samples.answers import Answer

# Lists of ids, by the input's name.
Ids = Mapping[str, Sequence[int]]

_PROMPTS_OF_ROLES = {"query": ("query",), "document": ("document", "passage", "corpus")}


@dataclass(frozen=True)
class Asked:
    """A text, or a pair of them."""

    texts: tuple[str, ...]
    prompt_name: str | None = None
    # "query" or "document".
    role: str | None = None


@dataclass(frozen=True, kw_only=True)
class Library:
    # From transformers. None if the model has none.
    tokenizer: Any
    preprocess: Callable[[Asked], Ids]
    # None for a task that has no final answer.
    answer: Callable[[Asked], Answer] | None = None
    # Of two texts' embeddings.
    closeness: Callable[[str, str], Answer] | None = None
    # The parameters with which the server gives that answer.
    parameters: Mapping[str, Any] = field(default_factory=dict)

    # The rest is model.yaml's `text`.
    max_tokens: int | None
    # For each role that it has, its own limit if there is one.
    roles: Mapping[str, int | None] = field(default_factory=dict)
    prompts: Mapping[str, str] = field(default_factory=dict)
    default_prompt: str | None = None
    lower_case: bool = False
    context_first: bool = False

    @property
    def side(self) -> str:
        return str(getattr(self.tokenizer, "truncation_side", "right"))

    def prompt(self, asked: Asked) -> str:
        if asked.role and asked.prompt_name is None:
            return next(
                (self.prompts[n] for n in _PROMPTS_OF_ROLES[asked.role] if n in self.prompts), ""
            )
        return self.prompts.get(asked.prompt_name or self.default_prompt or "", "")

    def limit(self, asked: Asked) -> int | None:
        return self.roles.get(asked.role or "") or self.max_tokens

    def texts(self, asked: Asked) -> list[str]:
        """As the tokenizer gets them: with the prompt, and in the model's order."""
        first, *second = asked.texts
        texts = [self.prompt(asked) + first, *second]
        return texts[::-1] if self.context_first else texts

    def as_served(self, asked: Asked, plain: tokenizers.Tokenizer) -> tokenizers.Encoding:
        """What the server makes of it, with only `plain` and these settings."""
        plain.no_truncation()
        if limit := self.limit(asked):
            plain.enable_truncation(limit, direction=self.side)
        text, *pair = self.texts(asked)
        return plain.encode(text, pair[0] if pair else None)


class UnavailableError(ExportError):
    """Why the server cannot take text for this model."""


def same_ids(library: Library, asked: Asked, ours: tokenizers.Encoding, takes_types: bool) -> Ids:
    """`ours`, by the input's name. Raises UnavailableError unless they are the library's too."""
    theirs = library.preprocess(asked)
    found = {"input_ids": ours.ids}
    if takes_types and "token_type_ids" in theirs:
        found["token_type_ids"] = ours.type_ids
    if any(list(theirs[name]) != ids for name, ids in found.items()):
        raise UnavailableError(
            f"its library does more to a {asked.role or asked.prompt_name or 'text'} than tokenize "
            "it, such as applying a chat template or adding markers"
        )
    return found
