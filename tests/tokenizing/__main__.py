"""`./run tokenizers`: the long form of the comparison. Exits 1 if any case differs."""

import argparse
import os
import sys

from tqdm import tqdm

from harness.table import format_table
from tokenizing.comparison import awkward_cases, differences, seconds
from tokenizing.families import FAMILIES
from tokenizing.texts import PROSE, every_character

_TIMED_TEXTS, _ROUNDS = 5_000, 3


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run tokenizers", description=__doc__)
    parser.add_argument("families", nargs="*", choices=FAMILIES, help="default: all")
    parser.add_argument("--cases", type=int, default=20_000, help="awkward texts for each family")
    parser.add_argument("--step", type=int, default=1, help="try every STEPth code point")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"

    texts = (PROSE * _TIMED_TEXTS)[:_TIMED_TEXTS]
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    rows, status = [], 0
    for family in tqdm(arguments.families or FAMILIES, disable=None):
        tokenizer = FAMILIES[family]()
        cases = awkward_cases(tokenizer, arguments.cases, arguments.seed)
        cases += [{"text": text} for text in every_character(arguments.step)]
        found = differences(tokenizer, cases)
        for difference in found[:3]:
            tqdm.write(f"{family}: {difference[:1500]}")
            status = 1
        rounds = [seconds(tokenizer, texts) for _ in range(_ROUNDS)]
        ours, theirs = (megabytes / min(times) for times in zip(*rounds, strict=True))
        speeds = f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.1f}x"
        rows.append([family, f"{len(cases):,}", str(len(found)), *speeds])
    print(format_table([["Family", "Cases", "Differ", "MB/s", "Python's MB/s", "Ratio"], *rows]))
    return status


if __name__ == "__main__":
    sys.exit(main())
