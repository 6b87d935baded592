"""Which tokenizer a model has, where its tokenizer.json and transformers disagree.

transformers 5 keeps only the vocabulary of that file, and takes the algorithm from the class that
tokenizer_config.json names. transformers 4 and TEI follow the file.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import tokenizers
import transformers

from lengthwise.exporter.errors import ExportError, explained
from lengthwise.exporter.sources.huggingface.source import Source

TOKENIZER_FILE = "tokenizer.json"

_ORDINARY = "The ferry leaves Oslo at noon, and it doesn't wait for the last 12 buses."


@contextmanager
def tokenizers_as_chosen(source: Source) -> Iterator[None]:
    """Applies to each that is loaded inside the block. One that disagrees needs a choice."""
    own = _own_tokenizer(source)
    base = transformers.PreTrainedTokenizerBase
    load = base.from_pretrained.__func__  # type: ignore[attr-defined]
    # transformers hides some errors of a load, so they are raised after it.
    disagreements = []
    # sentence-transformers adds that step after the load.
    stages = [
        source.files.read_settings(at, "sentence_bert_config.json")
        for at in source.files.subfolders()
    ]
    text = _ORDINARY.lower() if any(stage.get("do_lower_case") for stage in stages) else _ORDINARY

    def chosen(kind: type, *given: Any, **named: Any) -> Any:
        tokenizer = load(kind, *given, **named)
        if (
            own is None
            or source.tokenizer == "library"
            or not hasattr(tokenizer, "backend_tokenizer")
        ):
            return tokenizer
        if source.tokenizer == "file":
            tokenizer._tokenizer = tokenizers.Tokenizer.from_str(own.to_str())
        ours, theirs = (x.encode(text, add_special_tokens=False) for x in (own, tokenizer))
        if ours.ids != theirs:
            disagreements.append(
                f"its {TOKENIZER_FILE} makes {len(ours.ids)} tokens of a plain sentence, and "
                f"transformers' {kind.__name__} makes {len(theirs)} others"
            )
        return tokenizer

    with mock.patch.object(base, "from_pretrained", classmethod(chosen)):
        yield
    if disagreements:
        raise ExportError(
            f"{source.files.source} has two tokenizers: {disagreements[0]}. Pass --tokenizer file "
            "if it was trained under transformers 4, or --tokenizer library to answer as this "
            "transformers does."
        )


def _own_tokenizer(source: Source) -> tokenizers.Tokenizer | None:
    files = source.files
    home = next((at for at in files.subfolders() if files.has(at, TOKENIZER_FILE)), None)
    if home is None:
        return None
    with explained(
        f"cannot read {TOKENIZER_FILE} of {files.source}", "Save or download the model again."
    ):
        own = tokenizers.Tokenizer.from_file(str(files.root / home / TOKENIZER_FILE))
    own.no_padding()
    own.no_truncation()
    return own
