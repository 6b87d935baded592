"""Runs both tokenizers on the same cases."""

import json
import random
import subprocess
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from harness.paths import program
from tokenizing.texts import awkward

# A line for tests/tokenizing/tokenize_lines.cc.
Case = dict[str, Any]


def awkward_cases(tokenizer: Tokenizer, count: int, seed: int) -> list[Case]:
    rng = random.Random(seed)
    added = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
    cases = []
    for _ in range(count):
        case: Case = {"text": awkward(rng, added)}
        if rng.random() < 0.4:
            case["pair"] = awkward(rng, added)
        if rng.random() < 0.5:
            case |= {"max_tokens": rng.randint(6, 48), "left": rng.random() < 0.3}
        cases.append(case)
    return cases


def differences(tokenizer: Tokenizer, cases: Sequence[Case]) -> list[str]:
    """In ids, type ids, offsets, words or the decoded text. The shortest come first."""
    found = []
    for case, ours in zip(cases, _ours(tokenizer, cases), strict=True):
        if ours != (theirs := _theirs(tokenizer, case)):
            found.append(f"{case!a}\n  ours:   {ours!a}\n  theirs: {theirs!a}")
    return sorted(found, key=len)


def seconds(tokenizer: Tokenizer, texts: Sequence[str]) -> tuple[float, float]:
    """Our processor time, and that of the package's quickest call, which finds no offsets."""
    (ours,) = _ours(tokenizer, [{"text": text} for text in texts], "--time")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    began = time.process_time()
    encodings = tokenizer.encode_batch_fast(list(texts))
    theirs = time.process_time() - began
    assert sum(map(len, encodings)) == ours["tokens"]
    return ours["seconds"], theirs


def _ours(tokenizer: Tokenizer, cases: Iterable[Case], *flags: str) -> list[Any]:
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "tokenizer.json")
        tokenizer.save(str(file), pretty=False)
        lines = "".join(json.dumps(case) + "\n" for case in cases).encode()
        command = [str(program("tokenize_lines")), str(file), *flags]
        output = subprocess.run(command, input=lines, stdout=subprocess.PIPE, check=True).stdout
    return list(map(json.loads, output.splitlines()))


def _theirs(tokenizer: Tokenizer, case: Case) -> dict[str, Any]:
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if "max_tokens" in case:
        side = "left" if case["left"] else "right"
        tokenizer.enable_truncation(case["max_tokens"], direction=side)
    found = tokenizer.encode(case["text"], case.get("pair"))
    rows = zip(found.ids, found.type_ids, found.offsets, found.word_ids, strict=True)
    return {
        "tokens": [[token, kind, *span, word] for token, kind, span, word in rows],
        "decoded": tokenizer.decode(found.ids, skip_special_tokens=False),
    }
