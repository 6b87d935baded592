"""Runs each example as a user would. The Python ones raise if a served answer is wrong."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.paths import program

ROOT = Path(__file__).parents[2]


def output_of(*command):
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "bench")}
    result = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=600, check=False
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_protein_ligand_in_cpp():
    assert output_of(program("protein_ligand")).splitlines() == [
        "Grouped by residues, with identity matrices for padded rotations:",
        "  items [0, 2], rotations [2, 12, 3, 3]",
        "  items [1], rotations [1, 20, 3, 3]",
        "Regrouped by atoms:",
        "  items [0, 1], rotations [2, 20, 3, 3]",
        "  items [2], rotations [1, 12, 3, 3]",
        "Scores (b, l_res, l_atm):",
        "  [10, 3]",
        "  [20, 6]",
        "  [12, 20]",
    ]


@pytest.mark.parametrize(
    ("example", "answers"),
    [
        ("protein_ligand", ["score [10, 3]", "score [20, 6]", "score [12, 20]"]),
        ("bilstm", ["steps [3, 32]", "steps [40, 32]", "steps [1, 32]", "last [2, 16]"]),
        ("windowed_audio", ["frames [8, 29999]", "frames [8, 24]", "frames [8, 364]"]),
        ("split_like", ["y [1, 2]", "y [45, 2]", "y [200, 2]"]),
    ],
)
def test_served_example_equals_its_module(example, answers):
    output = output_of(sys.executable, ROOT / "examples" / f"{example}.py")
    for answer in answers:
        assert f"{answer} equals the module's answer alone" in output
