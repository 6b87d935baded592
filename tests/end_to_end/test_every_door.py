"""The same raw inputs through every door, for each task, with settings drawn at random."""

import json
import os

import numpy as np
import pytest
from drawn_models import TASKS, draw
from http_calls import answer
from serving import Served, run_program
from text_models import write_folder

import lengthwise

SEEDS = range(int(os.environ.get("LENGTHWISE_TEST_SEEDS", "3")))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root, drawn = tmp_path_factory.mktemp("drawn"), {}
    for task in TASKS:
        for seed in SEEDS:
            source = tmp_path_factory.mktemp("source")
            drawn[f"{task}-{seed}"] = draw(task, source, seed)
            write_folder(root / f"{task}-{seed}", source, task)
    return root, drawn


@pytest.fixture(scope="module")
def server(models):
    with Served(models[0], "--check", "off") as running:
        yield running


def assert_same(actual, expected):
    """Numbers are only close, and `actual` may have more keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_same(actual[key], value)
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, float | np.floating):
        assert actual == pytest.approx(expected, rel=1e-4, abs=1e-4)
    else:
        assert actual == expected


def as_record(item) -> dict:
    return {"text": item} if isinstance(item, str) else {"text": item[0], "text_pair": item[1]}


def as_flags(parameters) -> list[str]:
    return ["--answer", *(f"--parameter={k}={json.dumps(v)}" for k, v in parameters.items())]


def through_http(server, folder, drawn):
    route, parameters = f"/models/{folder.name}", drawn.parameters
    if folder.name.startswith("reranking"):
        body = {"query": drawn.items[0][0], "texts": [text for _, text in drawn.items]}
        return sorted(
            answer(server, f"{route}/rerank", body | parameters), key=lambda x: x["index"]
        )
    if folder.name.startswith("question"):
        asked = [{"question": question, "context": text} for question, text in drawn.items]
        return [answer(server, route, {"inputs": x, "parameters": parameters}) for x in asked]
    inputs = [x if isinstance(x, str) else as_record(x) for x in drawn.items]
    return answer(server, route, {"inputs": inputs, "parameters": parameters})


def through_rest(server, folder, drawn):
    records = [as_record(item) for item in drawn.items]
    inputs = [
        {
            "name": name,
            "datatype": "BYTES",
            "shape": [len(records)],
            "data": [x[name] for x in records],
        }
        for name in records[0]
    ]
    body = {"inputs": inputs, "parameters": {"answer": True, **drawn.parameters}}
    [output] = answer(server, f"/v2/models/{folder.name}/infer", body)["outputs"]
    if output["datatype"] == "BYTES":
        return [json.loads(element) for element in output["data"]]
    return np.reshape(output["data"], output["shape"]).tolist()


def through_python(server, folder, drawn):
    with lengthwise.Client(server.address, model=folder.name) as client:
        options = {"answer": True, "parameters": drawn.parameters}
        return [
            *client.infer(drawn.items[:-1], **options)["answer"],
            client.infer(drawn.items[-1], **options)["answer"],
        ]


def through_cpp(server, folder, drawn):
    command = (
        "infer",
        "--address",
        server.address,
        "--model",
        folder.name,
        *as_flags(drawn.parameters),
    )
    calls = [
        run_program(*command, name="lengthwise-client", input=json.dumps(as_record(x)))
        for x in drawn.items
    ]
    return [json.loads(call.stdout or call.stderr)["answer"] for call in calls]


def through_run(server, folder, drawn):
    lines = "".join(json.dumps(as_record(item)) + "\n" for item in drawn.items)
    finished = run_program(
        "run", folder, "-", "--check", "off", *as_flags(drawn.parameters), input=lines
    )
    assert finished.returncode == 0, finished.stderr
    return [json.loads(line)["answer"] for line in finished.stdout.splitlines()]


def in_process(server, folder, drawn):
    with lengthwise.load(folder) as model:
        return [
            x["answer"] for x in model.map(drawn.items, answer=True, parameters=drawn.parameters)
        ]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("task", TASKS)
def test_every_door_gives_the_librarys_answer(models, server, task, seed):
    root, drawn = models[0], models[1][f"{task}-{seed}"]
    expected = [drawn.library(item) for item in drawn.items]
    assert any(expected)
    for door in through_http, through_rest, through_python, through_cpp, through_run, in_process:
        assert_same(door(server, root / f"{task}-{seed}", drawn), expected)
