"""Writes core/text/unicode_table.inc by asking the `tokenizers` package about each code point.

That package's parts use tables from several versions of Unicode, so no one library agrees with it.
After an upgrade of it: ./run exec python -m tools.unicode_table
"""

import itertools
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path

import tokenizers
from tokenizers import normalizers, pre_tokenizers

_TABLE = Path(__file__).parents[1] / "core" / "text" / "unicode_table.inc"
_SURROGATES = range(0xD800, 0xE000)
# The marks of the highest and the lowest combining class. Any other moves past one of them.
_LAST_MARK, _FIRST_MARK = "\u0345", "\u0334"


def _tests() -> list[Callable[[str], bool]]:
    """One for each bit of CharClass in core/text/unicode.h, lowest first."""
    clean = normalizers.BertNormalizer(True, False, False, False).normalize_str
    unaccent = normalizers.BertNormalizer(False, False, True, False).normalize_str
    unmark = normalizers.StripAccents().normalize_str
    lower = normalizers.Lowercase().normalize_str
    nfd, nfkd = normalizers.NFD().normalize_str, normalizers.NFKD().normalize_str

    def pieces(splitter: pre_tokenizers.PreTokenizer) -> Callable[[str], int]:
        return lambda char: len(splitter.pre_tokenize_str(f"a{char}a"))

    by_space, by_word = (
        pieces(pre_tokenizers.WhitespaceSplit()),
        pieces(pre_tokenizers.Whitespace()),
    )
    by_mark, by_digit = pieces(pre_tokenizers.Punctuation()), pieces(pre_tokenizers.Digits())
    return [
        lambda char: not clean(char),
        lambda char: by_space(char) == 2,
        lambda char: by_mark(char) == 3,
        lambda char: by_digit(char) == 3,
        lambda char: by_word(char) == 1,
        lambda char: nfd(char) == char and not unaccent(char),
        lambda char: not unmark(char),
        lambda char: lower(char) != char,
        lambda char: any(nfkd(text) != text for text in (_LAST_MARK + char, char + _FIRST_MARK)),
    ]


def main() -> None:
    tests = _tests()

    def classes(code: int) -> int:
        if code in _SURROGATES:
            return 0
        return sum(test(chr(code)) << bit for bit, test in enumerate(tests))

    runs = itertools.groupby(range(sys.maxunicode + 1), classes)
    entries = " ".join(f"{{{next(codes):#x},{bits}}}," for bits, codes in runs)
    head = (
        f"// Made by tools/unicode_table.py from tokenizers {tokenizers.__version__}. Do not edit."
    )
    _TABLE.write_text(f"{head}\n{textwrap.fill(entries, 100)}\n")


if __name__ == "__main__":
    main()
