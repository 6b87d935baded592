"""The server's tokenizer against Python's. `./run tokenizers` is the long form."""

import json
import subprocess

import pytest

from harness.paths import program
from tokenizing.comparison import awkward_cases, differences
from tokenizing.families import FAMILIES
from tokenizing.texts import every_character


def load(family):
    try:
        return FAMILIES[family]()
    except OSError:
        pytest.skip("its tokenizer cannot be downloaded here")


@pytest.mark.parametrize("family", FAMILIES)
def test_ids_types_offsets_and_decoding_are_equal(family):
    tokenizer = load(family)
    cases = awkward_cases(tokenizer, count=600, seed=0)
    cases += [{"text": text} for text in every_character(step=499)]
    assert differences(tokenizer, cases)[:1] == []


@pytest.mark.parametrize("family", ["bert", "t5", "qwen", "llama-2"])
def test_a_megabyte_of_one_character_is_equal_too(family):
    cases = [{"text": char * 2**18, "max_tokens": 16, "left": False} for char in "\U0001f41d\u0301"]
    cases += [{"text": char * 2**20, "max_tokens": 16, "left": False} for char in "a "]
    assert [found[-2000:] for found in differences(load(family), cases)] == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"normalizer": {"type": "Nmt"}}, "normalizer: the type 'Nmt' is not supported"),
        (
            {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "UnicodeScripts"}]}},
            "pre_tokenizer.pretokenizers[0]: the type 'UnicodeScripts' is not supported",
        ),
        ({"decoder": {"type": "CTC"}}, "decoder: the type 'CTC' is not supported"),
        ({"post_processor": {"type": "New"}}, "post_processor: the type 'New' is not supported"),
        ({"model": {"vocab": {}, "merges": [], "dropout": 0.1}}, "dropout is not supported"),
        ({"model": {"vocab": {"a": 0}, "merges": ["a b"]}}, "merges[0]: 'b' is not in the vocab"),
        ({"model": {"vocab": {"a": -1}}}, "model.vocab: expected a whole number"),
        ({"normalizer": {"type": "Replace", "pattern": {"Regex": "("}}}, "regular expression '('"),
    ],
)
def test_what_it_cannot_match_is_refused_by_name(tmp_path, change, message):
    file = tmp_path / "tokenizer.json"
    file.write_text(json.dumps({"model": {"vocab": {"?": 0}, "unk_token": "?"}, **change}))
    finished = subprocess.run([program("tokenize_lines"), file], input=b"", capture_output=True)
    assert finished.returncode == 1
    assert message in finished.stderr.decode()
