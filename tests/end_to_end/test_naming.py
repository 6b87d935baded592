"""A request reaches the model and the version that it names, or none."""

import shutil

import pytest
import yaml
from http_calls import call
from serving import Served

import lengthwise


def put(source, folder, hub_name, aliases=()):
    shutil.copytree(source, folder)
    settings = yaml.safe_load((folder / "model.yaml").read_text())
    settings["source"]["name"], settings["aliases"] = hub_name, list(aliases)
    (folder / "model.yaml").write_text(yaml.safe_dump(settings))


@pytest.fixture(scope="module")
def server(text_folders, tmp_path_factory):
    root = tmp_path_factory.mktemp("named")
    put(text_folders / "embedding", root / "search/1", "acme/small", ["old", "current"])
    put(text_folders / "embedding", root / "search/2", "acme/large", ["current"])
    put(text_folders / "reranking", root / "judge", "acme/judge")
    with Served(root) as running:
        yield running


def embed(server, model=None, prefix=""):
    return call(server, f"{prefix}/v1/embeddings", {"input": "a", "model": model})


@pytest.mark.parametrize(
    ("name", "version"),
    [
        *[(x, "2") for x in (None, "search", "acme/large", "current", "text-embedding-ada-002")],
        *[(x, "1") for x in ("search:1", "acme/small", "small", "old", "current:1")],
    ],
)
def test_a_name_means_the_highest_version_that_has_it(server, name, version):
    reply = embed(server, name)
    assert (reply.json()["model"], reply.headers["x-model-version"]) == ("search", version)


@pytest.mark.parametrize(
    ("name", "words"),
    [("german", "use one of: judge, search"), ("search:3", "it has 1, 2"), ("old:2", "it has 1")],
)
def test_no_other_name_gets_an_answer(server, name, words):
    for reply in embed(server, name), call(server, "/embed", {"inputs": "a", "model": name}):
        assert reply.status == 404
        assert words in reply.body.decode()


def test_a_path_may_pin_the_version_and_must_agree_with_the_body(server):
    for prefix in "/models/search/versions/1", "/models/search:1", "/models/acme%2Fsmall":
        for name in "whatever", "search":
            assert embed(server, name, prefix).headers["x-model-version"] == "1"
    for name in "judge", "acme/large":
        assert embed(server, name, "/models/search/versions/1").status == 400
    assert embed(server, "acme/large", "/models/search:1").status == 400


def test_grpc_takes_the_same_names(server):
    with lengthwise.Client(server.address) as client:
        assert client.infer("a", model="acme/small").version == "1"
        assert client.info(model="current").versions == ("1", "2")
        assert client.info(model="old").versions == ("1",)


def test_a_task_may_be_written_with_a_capital(text_folders, tmp_path):
    file = shutil.copytree(text_folders / "embedding", tmp_path / "m") / "model.yaml"
    settings = yaml.safe_load(file.read_text())
    settings["source"]["task"] = "Embedding"
    file.write_text(yaml.safe_dump(settings))
    with Served(tmp_path) as server:
        assert embed(server).status == 200
