"""A large request moves in slices: it gets the answers of small ones, and holds nobody up."""

import asyncio
import queue
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tokenizers
from http_calls import answer, as_bytes, call, connect, read_reply
from serving import PATIENCE, Served, fails_with, wait_until, write_model
from toy_models import SUMS, Gate, noise, sums

import lengthwise
from tokenizing.texts import PROSE

MIB = 1 << 20
WORDS = [f"w{n}" for n in range(100)]
TOKENS = """
source: {task: token-embedding}
text: {tokenizer: tokenizer.json}
inputs: [{name: input_ids, dtype: int64, shape: [b, l_t], range: [0, 99]}]
outputs: [{name: y, dtype: float32, shape: [b, l_t, 512]}]
lengths: {l_t: {max: 512}}
"""
# Several slices, which all differ.
MANY = [f"{PROSE[n % len(PROSE)][: 20 + n % 50]} {n}" for n in range(700)]


def repeated(input_ids):
    return (input_ids.float() + 0.125)[:, :, None].expand(-1, -1, 512)


def words(count, first=0):
    return " ".join(WORDS[(first + n) % 100] for n in range(count))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("large")
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, unk_token="w0")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(write_model(root / "tokens", repeated, TOKENS) / "tokenizer.json"))
    write_model(root / "sums", sums, SUMS)
    return root


@pytest.fixture(scope="module")
def server(models):
    with Served(models, "--memory-budget", "96MiB", "--max-message-bytes", "1MiB") as served:
        yield served


def numbers_in(value):
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [number for part in parts for number in numbers_in(part)]
    return [value] if isinstance(value, int | float) else []


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("embedding/embed", lambda texts: texts),
        ("embedding/tokenize", lambda texts: texts),
        ("embedding/similarity", lambda texts: {"source_sentence": "bees", "sentences": texts}),
        ("classification/predict", lambda texts: [[text] for text in texts]),
        ("tagging/", lambda texts: texts),
    ],
)
def test_slices_give_the_answers_of_small_requests(text_server, path, body):
    def ask(texts):
        return answer(text_server, f"/models/{path}", {"inputs": body(texts)})

    small = [x for first in range(0, len(MANY), 50) for x in ask(MANY[first : first + 50])]
    whole = ask(MANY)
    assert len(whole) == len(MANY)
    assert numbers_in(whole) == pytest.approx(numbers_in(small), abs=1e-4)


def test_indices_ranks_and_usage_count_across_slices(text_server):
    reply = answer(text_server, "/models/embedding/v1/embeddings", {"input": MANY, "priority": 7})
    assert [x["index"] for x in reply["data"]] == list(range(len(MANY)))
    halves = [
        answer(text_server, "/models/embedding/v1/embeddings", {"input": MANY[n::2]})
        for n in (0, 1)
    ]
    assert reply["usage"]["total_tokens"] == sum(x["usage"]["total_tokens"] for x in halves)
    ranked = answer(text_server, "/models/reranking/rerank", {"query": "bees", "texts": MANY})
    assert sorted(x["index"] for x in ranked) == list(range(len(MANY)))
    [alone] = answer(text_server, "/models/reranking/rerank", {"query": "bees", "texts": MANY[-1:]})
    assert {x["index"]: x["score"] for x in ranked}[699] == pytest.approx(alone["score"], abs=1e-4)


def test_an_error_names_its_item_in_the_whole_request(server):
    texts = [words(3)] * 600 + [words(600)]
    reply = call(server, "/models/tokens/embed_all", {"inputs": texts, "truncate": False})
    assert (reply.status, "text 600:" in reply.json()["error"]) == (422, True)
    with fails_with("INVALID_ARGUMENT", "row 599:"):
        server.infer("tokens", {"input_ids": np.arange(600)[:, None] // 599 * 100})


@pytest.mark.parametrize("version", [b"1.1", b"1.0"])
def test_a_reply_past_the_budget_streams_and_its_slow_reader_holds_nobody_up(server, version):
    texts = [words(500, first) for first in range(70)]
    request = as_bytes("/models/tokens/embed_all", {"inputs": texts})
    before = server.memory_bytes()
    server.forget_peak_memory()
    with connect(server) as connection:
        connection.sendall(request.replace(b"1.1", version, 1))
        connection.recv(1, socket.MSG_PEEK)
        assert call(server, "/models/tokens/embed_all", {"inputs": "w1"}).status == 200
        reply = read_reply(connection)
    assert len(reply.body) > 96 * MIB > server.memory_bytes("VmHWM") - before
    assert reply.headers["x-compute-tokens"] == "35000"
    firsts = [float(text[: text.index(b",")]) for text in reply.body[3:].split(b"]],[[")]
    assert firsts == [first + 0.125 for first in range(70)]
    assert reply.body.endswith(b"]]]")


def test_a_reader_that_leaves_in_the_middle_frees_everything(server):
    with connect(server) as connection:
        connection.sendall(as_bytes("/models/tokens/embed_all", {"inputs": [words(500)] * 200}))
        connection.recv(1)
    wait_until(lambda: server.metrics().sum("lengthwise_memory_bytes") == 0)


def test_grpc_says_how_many_fit_and_our_clients_send_that_in_parts(server):
    texts = [words(500, first) for first in range(40)]
    with fails_with("RESOURCE_EXHAUSTED", "at most 16 of these items"):
        server.infer("tokens", {"text": np.array(texts, object)})
    with lengthwise.Client(server.address, model="tokens") as client:
        assert client.infer(texts)["y"][:, 0, 0].tolist() == [n + 0.125 for n in range(40)]
        # Here it is the message that is too large.
        assert client.infer([f"w{n}" + " " * 50_000 for n in range(60)])["y"].shape == (60, 1, 512)


def test_a_binary_reply_is_not_compressed(server):
    body = {
        "inputs": [{"name": "text", "datatype": "BYTES", "shape": [1], "data": ["w1"]}],
        "parameters": {"binary_data_output": True},
    }
    reply = call(server, "/v2/models/tokens/infer", body, {"Accept-Encoding": "gzip"})
    assert (reply.status, reply.headers["Content-Encoding"]) == (200, None)


def test_a_search_for_spans_is_bounded(text_server):
    body = {
        "inputs": {"question": "Why?", "context": "bees swarm " * 5000},
        "parameters": {"top_k": 1000, "max_answer_len": 1000},
    }
    reply = call(text_server, "/models/question-answering/", body)
    assert (reply.status, "top_k of 1000" in reply.json()["error"]) == (422, True)


def test_a_query_passes_a_job_that_has_filled_the_queue(tmp_path):
    gate = Gate(tmp_path / "m", "batching: {max_rows: 4, max_queue: 400}")
    with Served(tmp_path) as server, lengthwise.Client(server.address) as other:
        with ThreadPoolExecutor() as pool, gate.closed(server):
            jobs = [server.send("m", {"x": noise(4, 3)}) for _ in range(100)]
            server.wait_for_queue("m", 100)
            with fails_with("UNAVAILABLE", "queue is full"):
                server.infer("m", {"x": noise(4, 3)})
            query = pool.submit(other.infer, [2.0])
            server.wait_for_queue("m", 101)
        assert query.result(PATIENCE)
        assert all(job.result() for job in jobs)


def test_map_by_default_gets_through_more_than_the_queue_holds(tmp_path):
    gate = Gate(tmp_path / "m", "batching: {max_queue: 8}")
    items = [np.full((4, 1), n, "f4") for n in range(40)]
    with (
        Served(tmp_path) as server,
        ThreadPoolExecutor() as pool,
        lengthwise.Client(server.address, retries=0) as client,
    ):
        with gate.closed(server):
            job = pool.submit(client.map, items)
            # How many are refused depends on how soon the client hears of the first.
            wait_until(lambda: server.count("requests_total", "m", code="UNAVAILABLE"))
        replies = job.result(PATIENCE)
    assert [next(iter(reply.values())).flat[0] for reply in replies] == list(range(40))


def test_imap_yields_a_reply_while_its_source_waits(server):
    inbox = queue.SimpleQueue()
    with lengthwise.Client(server.address, model="tokens") as client:
        replies = client.imap(iter(inbox.get, None))
        for word in WORDS[:3]:
            inbox.put(word)
            assert next(replies)["y"].shape == (1, 512)
        inbox.put(None)
        assert not list(replies)

    async def converse():
        answered = asyncio.Event()

        async def source():
            yield "w1"
            await answered.wait()
            yield "w2"

        async with lengthwise.AsyncClient(server.address, model="tokens") as client:
            return [answered.set() async for _ in client.imap(source())]

    assert len(asyncio.run(asyncio.wait_for(converse(), PATIENCE))) == 2


def test_each_providers_rerank_returns_documents_in_its_own_form(text_server):
    def document(path, **more):
        body = {"query": "bees", "documents": ["hive"], **more}
        return answer(text_server, f"/models/reranking/{path}", body)["results"][0].get("document")

    assert (document("v1/rerank"), document("v2/rerank")) == ({"text": "hive"}, None)
    assert document("rerank", return_documents=True) == "hive"
