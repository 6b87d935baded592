"""Equal items of one request are computed once, and each still gets its answer."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from http_calls import answer
from serving import PATIENCE, Served, fails_with, in_batches_of, wait_until, write_model
from text_models import TEXTS, save_source, write_folder
from torch import Tensor
from toy_models import HOLD, POISON, SUMS, Gate, assert_sums, floats, noise, sums

import lengthwise

PLACES = [0, 1, 0, 2, 1, 0]
X = noise(3, 5)[PLACES]
REPEATED = [TEXTS[place] for place in PLACES]
GATED = ("cancelled", "deadline", "running", "local")


def sampled(x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    return sums(x + torch.rand_like(x), mask)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def gates(root):
    return {name: Gate(root / name, "batching: {grouper: fifo}") for name in GATED}


@pytest.fixture(scope="module")
def server(root, gates, tmp_path_factory):
    for name in ("sums", "poisoned"):
        write_model(root / name, sums, SUMS)
    write_model(root / "held", sums, SUMS + in_batches_of(2))
    write_model(root / "sampled", sampled, SUMS + "check: {on_mismatch: allow}")
    source = save_source(tmp_path_factory.mktemp("source"), "embedding")
    write_folder(root / "embedder", source, "embedding")
    with Served(root) as running:
        yield running


def rows_run_by(server, model, call):
    before = server.count("batch_rows_sum", model)
    return call(), server.count("batch_rows_sum", model) - before


def tensors_over_grpc(server):
    return server.infer("sums", {"x": X})


def tensors_over_rest(server):
    x = {"name": "x", "datatype": "FP32", "shape": X.shape, "data": X.tolist()}
    outputs = answer(server, "/v2/models/sums/infer", {"inputs": [x]})["outputs"]
    return {y["name"]: np.reshape(y["data"], y["shape"]) for y in outputs}


@pytest.mark.parametrize("door", [tensors_over_grpc, tensors_over_rest])
def test_equal_tensors_run_once(server, door):
    reply, rows = rows_run_by(server, "sums", lambda: door(server))
    assert_sums(reply, X)
    assert rows == 3


def test_items_are_equal_whatever_their_padding_holds(server):
    x, mask = floats([1, 2, 7], [1, 2, 8], [1, 2, 8]), np.array([[1, 1, 0], [1, 1, 0], [1, 1, 1]])
    reply, rows = rows_run_by(server, "sums", lambda: server.infer("sums", {"x": x, "mask": mask}))
    assert reply["mean"].tolist() == pytest.approx([1.5, 1.5, 11 / 3])
    assert rows == 2


def over_embed(server, texts):
    return answer(server, "/models/embedder/embed", {"inputs": texts})


def over_openai(server, texts):
    reply = answer(server, "/v1/embeddings", {"model": "embedder", "input": texts})
    return [entry["embedding"] for entry in reply["data"]]


def over_grpc(server, texts):
    with lengthwise.Client(server.address, model="embedder") as client:
        return client.infer(texts, answer=True)["answer"]


@pytest.mark.parametrize("door", [over_embed, over_openai, over_grpc])
def test_equal_texts_run_once(server, door):
    vectors, rows = rows_run_by(server, "embedder", lambda: door(server, REPEATED))
    np.testing.assert_allclose(vectors, [door(server, [x])[0] for x in REPEATED], atol=1e-5)
    assert rows == 3


def test_with_no_server_they_run_once_too(root, gates):
    x = floats([HOLD, 1], [HOLD, 2], [HOLD, 1])
    with lengthwise.load(root / "local", threads=1) as model, ThreadPoolExecutor(1) as pool:
        call = pool.submit(model.infer, {"x": x})
        batch = gates["local"].wait()
        gates["local"].release()
        assert_sums(call.result(PATIENCE), x)
    assert batch.tolist() == x[:2].tolist()


def test_a_large_request_runs_them_once_in_each_slice(server):
    x = noise(2, 5)[np.arange(600) % 2]
    reply, rows = rows_run_by(server, "sums", lambda: server.infer("sums", {"x": x}))
    assert_sums(reply, x)
    assert rows == 2 * 3


def test_equal_requests_each_run(server):
    for reply in server.infer_all("held", [{"x": X[:1]}] * 2):
        assert_sums(reply, X[:1])
    assert server.count("batch_rows_sum", "held") == 2


def test_a_model_that_draws_at_random_draws_for_each(server):
    assert len(set(server.infer("sampled", {"x": X})["mean"])) == len(X)


def test_a_failure_is_answered_once(server):
    with fails_with("INTERNAL", "this value is poison"):
        server.infer("poisoned", {"x": floats([POISON], [1], [POISON], [1])})
    assert_sums(server.infer("poisoned", {"x": X}), X)
    assert server.count("requests_total", "poisoned") == 2


def test_a_cancelled_request_takes_all_its_rows_from_the_queue(server, gates):
    with gates["cancelled"].closed(server) as running:
        call = server.send("cancelled", {"x": X})
        server.wait_for_queue("cancelled", 1)
        assert server.count("queue_rows", "cancelled") == 3
        call.cancel()
        server.wait_for_queue("cancelled", 0)
    running.result()
    assert server.count("requests_total", "cancelled", code="CANCELLED") == 1
    assert server.count("batch_rows_sum", "cancelled") == 1


def test_so_does_one_whose_deadline_passes(server, gates):
    with gates["deadline"].closed(server) as running:
        with fails_with("DEADLINE_EXCEEDED"):
            server.infer("deadline", {"x": X}, client_timeout=1)
        wait_until(lambda: server.count("requests_total", "deadline") == 1)
        assert server.count("queue_rows", "deadline") == 0
    running.result()
    assert server.count("batch_rows_sum", "deadline") == 1


def test_one_that_is_cancelled_as_it_runs_ends_once(server, gates):
    call = server.send("running", {"x": floats([HOLD], [HOLD], [1])})
    assert len(gates["running"].wait()) == 2
    call.cancel()
    gates["running"].release()
    assert_sums(server.infer("running", {"x": X}), X)
    wait_until(lambda: server.count("requests_total", "running") == 2)
