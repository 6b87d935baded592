"""A tokenizer of each family: the published one if it can be had freely, or else one that is
trained here with the same components.
"""

import json
import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, models, trainers
from tokenizers import decoders as de
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from tokenizers import processors as post

from tokenizing.texts import PROSE, awkward

_BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
_MARKERS = ["<unk>", "<s>", "</s>"]
_SPACE = "\u2581"
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def _published(name: str) -> Tokenizer:
    """As transformers sets it up, which is not always as its file says."""
    import transformers

    loaded: Any = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer: Tokenizer = loaded.backend_tokenizer
    return tokenizer


def _trained(model: Any, *, byte_level: bool = False, **components: Any) -> Tokenizer:
    tokenizer = Tokenizer(model)
    for name, component in components.items():
        setattr(tokenizer, name, component)
    options: dict[str, Any] = {
        "vocab_size": 900,
        "special_tokens": _MARKERS,
        "show_progress": False,
    }
    trainer: Any
    if isinstance(model, models.Unigram):
        trainer = trainers.UnigramTrainer(**options, unk_token="<unk>")
    else:
        alphabet = pre.ByteLevel.alphabet() if byte_level else []
        suffix = {"end_of_word_suffix": end} if (end := model.end_of_word_suffix) else {}
        trainer = trainers.BpeTrainer(**options, **suffix, initial_alphabet=alphabet)
    rng = random.Random(0)
    tokenizer.train_from_iterator([*PROSE, *(awkward(rng, ()) for _ in range(20))], trainer)
    tokenizer.add_tokens(
        [
            AddedToken("<both>", lstrip=True, rstrip=True, normalized=False),
            AddedToken("Whole", single_word=True),
            AddedToken("\n\n", normalized=False),
            AddedToken("Caf\xe9 Noir", rstrip=True),
        ]
    )
    return tokenizer


def _with_byte_fallback(tokenizer: Tokenizer) -> Tokenizer:
    file = json.loads(tokenizer.to_str())
    vocabulary = file["model"]["vocab"]
    if isinstance(vocabulary, list):
        vocabulary += [[byte, 0.0] for byte in _BYTES]
    else:
        vocabulary |= {byte: len(vocabulary) + index for index, byte in enumerate(_BYTES)}
    file["model"]["byte_fallback"] = True
    return Tokenizer.from_str(json.dumps(file))


def _template(single: str = "<s> $A", pair: str = "<s> $A <s>:1 $B:1") -> Any:
    return post.TemplateProcessing(single, pair, [("<s>", 1), ("</s>", 2)])


def _by_words(digits: str) -> Any:
    words = pre.Split(Regex(_WORDS.replace("DIGITS", digits)), "isolated")
    return pre.Sequence([words, pre.ByteLevel(add_prefix_space=False, use_regex=False)])


def _qwen() -> Tokenizer:
    ending = _template("$A </s>", "$A $B </s>")
    return _trained(
        models.BPE(),
        byte_level=True,
        normalizer=norm.NFC(),
        pre_tokenizer=_by_words(""),
        post_processor=post.Sequence([post.ByteLevel(trim_offsets=False), ending]),
        decoder=de.ByteLevel(),
    )


def _llama_3() -> Tokenizer:
    return _trained(
        models.BPE(ignore_merges=True),
        byte_level=True,
        pre_tokenizer=_by_words("{1,3}"),
        post_processor=post.Sequence([post.ByteLevel(trim_offsets=True), _template()]),
        decoder=de.ByteLevel(),
    )


def _sentence_piece(more_decoders: Sequence[Any] = (), **components: Any) -> Tokenizer:
    decoder = de.Sequence([de.Replace(_SPACE, " "), de.ByteFallback(), de.Fuse(), *more_decoders])
    model = models.BPE(unk_token="<unk>", fuse_unk=True)
    return _with_byte_fallback(
        _trained(model, post_processor=_template(), decoder=decoder, **components)
    )


def _clip() -> Tokenizer:
    words = pre.Split(Regex(r"'s|'t|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+"), "removed", invert=True)
    return _trained(
        models.BPE(unk_token="<unk>", end_of_word_suffix="</w>"),
        byte_level=True,
        normalizer=norm.Sequence([norm.NFC(), norm.Replace(Regex(r"\s+"), " "), norm.Lowercase()]),
        pre_tokenizer=pre.Sequence([words, pre.ByteLevel(add_prefix_space=True)]),
        post_processor=post.RobertaProcessing(("</s>", 2), ("<s>", 1), add_prefix_space=True),
        decoder=de.BPEDecoder("</w>"),
    )


def _other_unigram() -> Tokenizer:
    steps = [norm.Strip(), norm.NFKD(), norm.StripAccents(), norm.Replace(Regex(" {2,}"), " ")]
    splits = [pre.Digits(), pre.Punctuation("contiguous"), pre.Metaspace(prepend_scheme="first")]
    tokenizer = _trained(
        models.Unigram(),
        normalizer=norm.Sequence(steps),
        pre_tokenizer=pre.Sequence(splits),
        post_processor=post.BertProcessing(("</s>", 2), ("<s>", 1)),
        decoder=de.Metaspace(),
    )
    return _with_byte_fallback(tokenizer)


def _other_bpe() -> Tokenizer:
    splits = [
        pre.Split(Regex("x*"), "merged_with_next"),
        pre.CharDelimiterSplit("q"),
        pre.Whitespace(),
        pre.Digits(individual_digits=True),
    ]
    return _trained(
        models.BPE(unk_token="<unk>"), normalizer=norm.NFKC(), pre_tokenizer=pre.Sequence(splits)
    )


PUBLISHED = {
    "bert": "sentence-transformers/all-MiniLM-L6-v2",
    "bert-cased": "google-bert/bert-base-cased",
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
    "roberta": "FacebookAI/roberta-base",
    "xlm-r": "FacebookAI/xlm-roberta-base",
    "t5": "google-t5/t5-small",
    "modernbert": "answerdotai/ModernBERT-base",
}
FAMILIES: dict[str, Callable[[], Tokenizer]] = {
    **{family: partial(_published, name) for family, name in PUBLISHED.items()},
    "qwen": _qwen,
    "gemma": lambda: _sentence_piece(
        normalizer=norm.Replace(" ", _SPACE), pre_tokenizer=pre.Split(" ", "merged_with_previous")
    ),
    "llama-2": lambda: _sentence_piece(
        [de.Strip(" ", left=1)], pre_tokenizer=pre.Metaspace(prepend_scheme="first", split=False)
    ),
    "llama-2-legacy": lambda: _sentence_piece(
        normalizer=norm.Sequence([norm.Prepend(_SPACE), norm.Replace(" ", _SPACE)])
    ),
    "llama-3": _llama_3,
    "clip": _clip,
    "other-unigram": _other_unigram,
    "other-bpe": _other_bpe,
}
