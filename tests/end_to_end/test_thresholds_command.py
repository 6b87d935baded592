"""`lengthwise thresholds`: the best bucket edges for a file of lengths."""

import itertools
import json
import random

import pytest
from serving import run_program

LENGTHS = random.Random(0).choices(range(1, 200), k=25)


def thresholds(text: str, *flags):
    return run_program("thresholds", "-", *flags, input=text)


def cost(edges, power: int) -> int:
    edges = [*edges, max(LENGTHS)]
    return sum(min(edge for edge in edges if edge >= length) ** power for length in LENGTHS)


@pytest.mark.parametrize(("name", "power"), [("linear", 1), ("quadratic", 2)])
def test_finds_the_exact_optimum(name, power):
    finished = thresholds("\n".join(map(str, LENGTHS)), "-k", 3, "--cost", name, "--json")
    found = json.loads(finished.stdout)
    best = min(cost(edges, power) for edges in itertools.combinations(set(LENGTHS), 3))
    assert found["cost"] == cost(found["thresholds"], power) == best


def test_prints_a_histogram_and_the_saving():
    report = thresholds("2\n2\n3\n10\n", "-k", 1).stdout
    assert report.startswith("thresholds: [3]\n")
    assert [line.split()[:4] for line in report.splitlines() if line.endswith("#")] == [
        ["2", "to", "3", "3"],
        ["10", "to", "10", "1"],
    ]
    assert "falls from 40 to 19" in report


def test_reads_a_column_as_windows_and_pandas_save_it():
    finished = thresholds("\ufeff2.0\r\n\r\n 2 \r\n3\r\n10", "-k", 1, "--json")
    assert json.loads(finished.stdout) == {"thresholds": [3], "cost": 19}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("3\n4.5\n", "input:2: expected a whole number"),
        ("0\n4\n", "input:1: expected a whole number from 1"),
        ("3\n1,024\n", "one length on each line"),
        ("3\n1.000\n", "1.000"),
        ("length\n3\n4\n", "input:1: expected a whole number from 1 to 2147483648, got 'length'"),
        ("3\n#N/A\n4\n", "input:2"),
        ("\n", "has no lengths"),
        ("3\n3\n", "ask for fewer"),
    ],
)
def test_what_is_not_a_list_of_lengths_is_refused(text, words):
    finished = thresholds(text, "-k", 1)
    assert (finished.returncode, finished.stdout) == (1, "")
    assert words in finished.stderr
