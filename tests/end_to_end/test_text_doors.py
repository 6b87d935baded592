"""Text through gRPC, our clients and `lengthwise run`; and folders that cannot take it."""

import asyncio
import itertools
import json
import shutil

import numpy as np
import pytest
import sentence_transformers
import torch
import yaml
from http_calls import answer, call
from serving import Served, assert_close, fails_with, run_program
from text_models import LONG, TEXTS, WIDTH

import lengthwise

QUERY = "Why do bees swarm?"


@pytest.fixture(scope="module")
def embed(text_sources):
    return sentence_transformers.SentenceTransformer(str(text_sources["embedding"])).encode


@pytest.fixture(scope="module")
def logits(text_sources):
    reranker = sentence_transformers.CrossEncoder(str(text_sources["reranking"]))
    return reranker.predict([(QUERY, x) for x in TEXTS], activation_fn=torch.nn.Identity())[:, None]


def strings(*texts, shape=(-1,)):
    return np.array([x if isinstance(x, bytes) else x.encode() for x in texts], object).reshape(
        shape
    )


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_grpc_takes_bytes_tensors(text_server, embed, logits, shape):
    texts, queries = strings(*TEXTS, shape=shape), strings(*[QUERY] * len(TEXTS), shape=shape)
    options = {"parameters": {"prompt_name": "query", "dimensions": 3}}
    found = text_server.infer("embedding", {"text": texts}, **options)["embedding"]
    assert_close(found, embed(TEXTS, prompt_name="query", truncate_dim=3))
    found = text_server.infer("reranking", {"text": queries, "text_pair": texts})
    assert_close(found["logits"], logits)


def test_2048_texts_are_scheduled_singly(text_server, embed):
    before = text_server.count("batches_total", "embedding")
    texts = [" ".join(words) for words in itertools.product("ai", repeat=11)]
    found = text_server.infer("embedding", {"text": strings(*texts)})["embedding"]
    assert_close(found, embed(texts))
    assert text_server.count("batches_total", "embedding") > before + 1


def test_metadata_lists_the_tensors_and_says_that_text_is_taken(text_server):
    inputs = text_server.client.get_model_metadata("embedding").inputs
    assert [tensor.name for tensor in inputs] == ["input_ids", "attention_mask", "token_type_ids"]
    assert text_server.properties("embedding")["takes_text"] == "true"


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"text": strings("a", b"b\xff")}, "text 1: a text must be UTF-8, and byte 1 is not"),
        ({"text": strings(b"\xed\xa0\x80")}, "must be UTF-8"),
        ({"text": strings()}, "at least one text"),
        ({"text": strings("a" * (2**21 + 1))}, "at most 2097152 bytes"),
        ({"text": strings(*"abcd", shape=(2, 2))}, "must have the shape [n] or [n, 1]"),
        ({"TEXT": strings("a")}, "BYTES is only for the inputs text and text_pair"),
        ({"text_pair": strings("a")}, "text_pair needs the input text"),
        ({"text": strings("a"), "text_pair": strings("a", "b")}, "one element for each"),
        ({"text": strings("a"), "input_ids": np.array([1])}, "leave out 'input_ids'"),
    ],
)
def test_grpc_refuses_bad_text(text_server, tensors, message):
    with fails_with("INVALID_ARGUMENT", message):
        text_server.infer("embedding", tensors)


def test_the_python_clients_take_a_string_wherever_an_item_goes(text_server, embed, logits):
    with lengthwise.Client(text_server.address, model="embedding") as client:
        assert_close(client.infer(QUERY)["embedding"], embed(QUERY))
        assert_close(client.infer(TEXTS)["embedding"], embed(TEXTS))
        replies = client.map(TEXTS, prompt_name="query", dimensions=4)
        expected = embed(TEXTS, prompt_name="query", truncate_dim=4)
        assert_close(np.stack([reply["embedding"] for reply in replies]), expected)
        assert [reply.truncated for reply in replies] == [text == LONG for text in TEXTS]
        with pytest.raises(lengthwise.InferenceError, match="at most 48 tokens"):
            client.infer(LONG, truncate=False)
        with pytest.raises(lengthwise.InferenceError, match="half of a surrogate pair at 1"):
            client.infer("a\ud800")

    async def rerank(item):
        async with lengthwise.AsyncClient(text_server.address, model="reranking") as client:
            return (await client.infer(item))["logits"]

    assert_close(asyncio.run(rerank((QUERY, TEXTS[0]))), logits[0])
    assert_close(asyncio.run(rerank({"text": QUERY, "text_pair": TEXTS[0]})), logits[0])
    assert_close(asyncio.run(rerank([(QUERY, text) for text in TEXTS])), logits)


def test_the_command_line_client_takes_text(text_server, embed, logits, tmp_path):
    def client(command, model, *flags):
        where = ("--address", text_server.address, "--model", model)
        finished = run_program(command, *where, *flags, name="lengthwise-client")
        assert finished.returncode == 0, finished.stderr
        return json.loads(finished.stdout)

    found = client(
        "infer", "embedding", "--text", QUERY, "--prompt-name", "query", "--dimensions", 2
    )
    assert_close(np.array(found["embedding"]), embed(QUERY, prompt_name="query", truncate_dim=2))
    pair = json.dumps({"text": QUERY, "text_pair": TEXTS[0]})
    for flags in (("--data", pair), ("--text", QUERY, "--text-pair", TEXTS[0])):
        assert_close(np.array(client("infer", "reranking", *flags)["logits"]), logits[0])
    (tmp_path / "in").write_text("".join(json.dumps(text) + "\n" for text in TEXTS))
    files = ("--requests", tmp_path / "in", "--save-requests", tmp_path / "out")
    assert client("bench", "embedding", *files, "--json")["errors"] == 0
    assert [json.loads(x)["text"] for x in (tmp_path / "out").read_text().splitlines()] == TEXTS


@pytest.fixture
def lines(tmp_path):
    file = tmp_path / "texts.jsonl"
    file.write_text("".join(json.dumps({"id": n, "text": x}) + "\n\n" for n, x in enumerate(TEXTS)))
    return file


def test_run_takes_text_and_keeps_keys(text_folders, embed, lines):
    flags = ("--keep", "id", "--keep", "text", "--prompt-name", "document")
    finished = run_program("run", text_folders / "embedding", lines, *flags)
    records = [json.loads(line) for line in finished.stdout.splitlines()]
    assert [(x["id"], x["text"]) for x in records] == list(enumerate(TEXTS))
    assert_close(np.array([x["embedding"] for x in records]), embed(TEXTS, prompt_name="document"))
    unasked = run_program("run", text_folders / "embedding", lines).stdout.splitlines()
    assert [json.loads(line)["id"] for line in unasked] == list(range(len(TEXTS)))


def test_run_writes_npy_with_nan_for_a_line_that_fails(text_folders, embed, tmp_path):
    text, out = "".join(json.dumps(text) + "\n" for text in TEXTS), tmp_path / "out.npy"
    flags = ("-o", out, "--no-truncate", "--dimensions", 3)
    finished = run_program("run", text_folders / "embedding", "-", *flags, input=text)
    assert finished.returncode == 1
    assert "line 3: the model takes at most 48 tokens" in finished.stderr
    found, expected = np.load(out), embed(TEXTS, truncate_dim=3)
    assert np.isnan(found[2]).all()
    assert_close(np.delete(found, 2, 0), np.delete(expected, 2, 0))


@pytest.mark.parametrize(
    ("task", "flags", "message"),
    [
        ("tagging", (), "needs a fixed shape"),
        ("question-answering", (), "--only start_logits"),
        (
            "classification",
            ("--dimensions", 2),
            "dimensions is for a model that makes one embedding",
        ),
    ],
)
def test_run_refuses_what_npy_cannot_hold(text_folders, lines, tmp_path, task, flags, message):
    out = tmp_path / "out.npy"
    assert message in run_program("run", text_folders / task, lines, "-o", out, *flags).stderr
    assert not out.exists()


@pytest.fixture(scope="module")
def edited(text_folders, tmp_path_factory):
    root = tmp_path_factory.mktemp("edited")

    def copy(name, **text):
        folder = shutil.copytree(text_folders / "embedding", root / name)
        keys = yaml.safe_load((folder / "model.yaml").read_text())
        (folder / "model.yaml").write_text(yaml.safe_dump(keys | {"text": keys["text"] | text}))
        return folder

    old = copy("old")
    keys = yaml.safe_load((old / "model.yaml").read_text())
    del keys["text"], keys["source"]
    (old / "model.yaml").write_text(yaml.safe_dump(keys))
    other = copy("other") / "tokenizer.json"
    other.write_text(other.read_text().replace('"##"', '"@@"'))
    copy("prompted", prompts={"mine": "so: "}, default_prompt="mine", max_tokens=9)
    for name in "old", "prompted":
        assert run_program("record", root / name).returncode == 0
    with Served(root) as server:
        yield server


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("old", "its folder has no tokenizer; export it again"),
        ("other", "input_ids differ from the library's at token"),
    ],
)
def test_a_folder_that_cannot_take_text_says_why_and_takes_ids(edited, model, message):
    with fails_with("INVALID_ARGUMENT", "the model takes no text", message):
        edited.infer(model, {"text": strings("a")})
    reply = call(edited, f"/models/{model}/embed", {"inputs": "a"})
    assert reply.status == 424
    assert message in reply.json()["error"]
    assert "takes_text" not in edited.properties(model)
    assert edited.infer(model, {"input_ids": np.array([1, 2])})["embedding"].shape == (WIDTH,)
    assert model == "old" or message in edited.log()


def test_prompts_and_the_limit_may_be_edited(edited, embed):
    def served(text, **options):
        body = {"inputs": text, "normalize": False, **options}
        return np.array(answer(edited, "/models/prompted/embed", body)[0])

    assert_close(served("a"), embed("so: a"))
    assert_close(served("a " * 20, prompt_name=""), embed("a " * 7))
