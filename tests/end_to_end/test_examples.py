"""Runs each example as a user would. The Python ones raise if a served answer is wrong."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.paths import program

ROOT = Path(__file__).parents[2]


@pytest.fixture
def output_of(tmp_path):
    """In a folder of its own, with the package and the program but nothing else of the checkout."""
    path = os.pathsep.join([str(program("lengthwise").parent), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "PYTHONPATH": str(ROOT / "python")}

    def run(*command):
        options = {"cwd": tmp_path, "env": environment, "timeout": 600}
        result = subprocess.run(command, capture_output=True, text=True, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


def test_protein_ligand_in_cpp(output_of):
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
def test_served_example_equals_its_module(output_of, example, answers):
    output = output_of(sys.executable, ROOT / "examples" / f"{example}.py")
    for answer in answers:
        assert f"{answer} equals the module's answer alone" in output


def test_search_finds_the_paragraph_that_answers(output_of, minilm_export, tmp_path):
    if not minilm_export.trained:
        pytest.skip("it needs trained models, and the hub is out of reach")
    (tmp_path / "models/search").mkdir(parents=True)
    (tmp_path / "models/search/embedder").symlink_to(minilm_export.folder)
    answer = "The last ferry to the island leaves at half past nine."
    others = [f"Row {n} of the orchard has pear trees and a wooden gate." for n in range(40)]
    (tmp_path / "notes.txt").write_text("\n\n".join([*others, answer, "The ferry is blue."]))
    question = "How late can I take the boat?"
    lines = output_of(
        sys.executable, ROOT / "examples/search.py", question, "notes.txt"
    ).splitlines()
    assert lines[0].endswith(f"notes.txt: {answer}")
