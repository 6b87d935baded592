"""Folders of format 2 that an earlier exporter made are served as they were stored."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import lengthwise
from harness.paths import REPOSITORY
from harness.server import Server

STORED = Path(__file__).with_name("format_2")
GRAPHS = {file.parent.name: file.read_text() for file in sorted(STORED.glob("*/graph.json"))}
# The worst error, as a share of the largest magnitude.
LIMITS = {"float32": 1e-4, "float16": 2e-3, "bfloat16": 2e-2, "int8": 3e-2}


@pytest.fixture(scope="module")
def server():
    with Server(STORED, env={"LENGTHWISE_THREADS": "1"}) as running:
        yield running


@pytest.mark.parametrize("name", GRAPHS)
def test_a_stored_folder_gives_its_modules_answers(server, name):
    lines = (STORED / name / "reference.jsonl").read_text().splitlines()
    records, limit = list(map(json.loads, lines)), LIMITS[json.loads(GRAPHS[name])["dtype"]]
    assert len(records) == 3
    with lengthwise.Client(server.address, model=name) as client:
        replies = list(client.map([record["inputs"] for record in records * 4]))
    for record, reply in zip(records * 4, replies, strict=True):
        expected = np.float32(record["outputs"]["y"])
        np.testing.assert_allclose(reply["y"], expected, rtol=0, atol=limit * abs(expected).max())
    assert "warning" not in server.log()


def test_each_operator_and_each_type_has_a_stored_folder():
    source = (REPOSITORY / "core/runtime/graph/operators.cc").read_text()
    operators = set(re.findall(r'\{"(\w+)", Bind', source))
    assert len(operators) >= 15
    assert operators - set(re.findall(r'"op": "(\w+)"', "".join(GRAPHS.values()))) == set()
    assert {json.loads(text)["dtype"] for text in GRAPHS.values()} == set(LIMITS)
