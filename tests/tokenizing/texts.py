"""Seeded texts that are hard to tokenize."""

import random
import sys
from collections.abc import Iterator, Sequence

from harness.paths import PROSE_FILE

PROSE = PROSE_FILE.read_text(encoding="utf-8").splitlines()

_WORDS = " ".join(PROSE).split()
_AWKWARD = (
    *" \t\n\r\x00\x0b\x1f\x7f\x85\xa0\xad\u200b\u200d\u2003\u2028\u3000\ufeff\ufffd\u2581\u0120",
    *("  ", "   ", "\r\n", "\n\n", " \n ", "'s", "'LL", " n't", "##", "...", "1234567", "3.14"),
    *("\u0130", "\u03a3\u03a3", "\xdf", "\u1e9e", "\u01c5", "\ufb03", "\ufdfa", "\u2460", "\xbd"),
    *("e\u0301", "\xe9\u0323", "a\u0323\u0302", "\u0344", "\u0301", "\u0f73", "\u212b", "\u0958"),
    *("\ud55c\uae00", "\u1112\u1161\u11ab", "\uac00\u11a7", "\uff76\uff9e", "\u4e2d\u6587"),
    *("\u0915\u094d\u0937\u093f", "\u0e01\u0e33", "\u0644\u0627\u064e", "\u05e9\u05c1"),
    *("\U0001f468\u200d\U0001f469", "\U0001f1f3\U0001f1f4", "\u2764\ufe0f", "\U0002b820"),
    *("a" * 101, "-" * 17, "<0x41>", "\U00011935\U00011930"),
)
# Where most scripts, marks and compatibility forms lie; and everything.
_RANGES = ((0x20, 0x7F), (0x80, 0x600), (0x300, 0x370), (0x600, 0x3400), (0, sys.maxunicode + 1))
_SURROGATES = range(0xD800, 0xE000)


def awkward(rng: random.Random, added_tokens: Sequence[str]) -> str:
    def part() -> str:
        kind = rng.random()
        if kind < 0.4:
            return rng.choice(_WORDS) + rng.choice(("", " ", " "))
        if kind < 0.7:
            return rng.choice(_AWKWARD)
        if kind < 0.78 and added_tokens:
            return rng.choice(added_tokens)
        code = rng.randrange(*rng.choice(_RANGES))
        return "" if code in _SURROGATES else chr(code)

    return "".join(part() for _ in range(rng.choice((0, 1, 2, 3, 8, 20, 60))))


def every_character(step: int = 1) -> Iterator[str]:
    """Each code point, inside a word and between marks."""
    codes = [code for code in range(0, sys.maxunicode + 1, step) if code not in _SURROGATES]
    for start in range(0, len(codes), 64):
        chars = map(chr, codes[start : start + 64])
        yield " ".join(f"a{char}b e\u0345{char}\u0334" for char in chars)
