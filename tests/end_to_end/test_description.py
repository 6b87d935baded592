"""What model.yaml records about a model reaches its clients unchanged."""

import json

import pytest
import yaml
from serving import Served, assert_close, run_program, write_model
from torch import Tensor
from toy_models import floats

PROMPTS = {
    "query": "query: ",
    "spaced": "  Instruct:\n\tfind it\n\n",
    "empty": "",
    "null": "null",
    "unicode": "\u00a0à\u0085查询\U0001f50d\u00a0",
}
LABELS = [" ", "no", "null", '"é"']


def annotation(width: int, output: dict, **sections) -> str:
    tensor = {"dtype": "float32", "shape": ["b", width]}
    tensors = {"inputs": [{"name": "x", **tensor}], "outputs": [{"name": "y", **tensor, **output}]}
    return yaml.safe_dump(tensors | sections)


def doubles(x: Tensor) -> Tensor:
    return 2 * x


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    described = annotation(
        4,
        {"wire_name": "logits", "labels": LABELS, "activation": "softmax"},
        source={"name": "acme/tiny", "revision": "0123", "task": "text-classification"},
        text={
            "max_tokens": 256,
            "lower_case": False,
            "prompts": PROMPTS,
            "default_prompt": "empty",
        },
    )
    write_model(root / "described", doubles, described)
    write_model(root / "plain", doubles, annotation(4, {}, source={}, text={}))
    for count in (1000, 1001, 20_000):
        labels = [f"class {index}" for index in range(count)]
        write_model(root / f"classes{count}", doubles, annotation(count, {"labels": labels}))
    with Served(root) as server:
        yield server


def test_every_value_is_a_property(server):
    properties = server.properties("described")
    expected = {
        "source.name": "acme/tiny",
        "source.revision": "0123",
        "source.task": "text-classification",
        "text.max_tokens": "256",
        "text.lower_case": "false",
        "text.default_prompt": "empty",
        "output.logits.activation": "softmax",
    } | {f"text.prompt.{name}": prompt for name, prompt in PROMPTS.items()}
    assert {key: properties.get(key) for key in expected} == expected
    assert json.loads(properties["output.logits.labels"]) == LABELS


def test_what_is_not_recorded_is_not_shown(server):
    keys = [key for key in server.properties("plain") if key.startswith(("source", "text", "out"))]
    assert keys == ["output.y.shape"]


def test_the_activation_is_not_applied(server):
    assert_close(server.infer("described", {"x": floats(1, 2, 3, 4)})["logits"], [2, 4, 6, 8])


def test_many_labels_are_only_counted(server):
    assert len(json.loads(server.properties("classes1000")["output.y.labels"])) == 1000
    assert server.properties("classes1001")["output.y.labels"] == "1001"
    assert server.properties("classes20000")["output.y.labels"] == "20000"


def test_status_shows_a_prompt_on_one_line(server):
    finished = run_program("status", "--address", server.address, name="lengthwise-client")
    assert r'text.prompt.spaced: "  Instruct:\n\tfind it\n\n"' in finished.stdout
