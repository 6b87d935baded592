"""The Python client against the real server, which runs small TorchScript models."""

import asyncio
import itertools
import signal
import socket
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import grpc
import numpy as np
import pytest
import torch
import yaml

import lengthwise
from harness.minilm import exporter_environment
from harness.paths import REPOSITORY
from harness.server import Server
from lengthwise.client import connection, session

DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float64")


class Double(torch.nn.Module):
    def forward(self, ids, gain):
        return ids * gain, ids.sum(1)


class Echo(torch.nn.Module):
    def forward(self, *values):
        return tuple(value.clone() for value in values)


def save_model(folder, module, example, **settings):
    folder.mkdir(parents=True)
    with warnings.catch_warnings(action="ignore"):
        torch.jit.trace(module, example).save(folder / "model.pt")
    (folder / "model.yaml").write_text(
        yaml.safe_dump({"format": 1, "module": "model.pt", **settings})
    )
    return folder


def save_double(folder, **settings):
    shape = "(b, l_t)"
    return save_model(
        folder,
        Double(),
        (torch.ones(2, 3, dtype=torch.int32), torch.ones(2, 3)),
        inputs=[
            {"name": "ids", "dtype": "int32", "shape": shape, "range": [0, 999]},
            {"name": "gain", "dtype": "float32", "shape": shape, "default": 2},
        ],
        outputs=[
            {"name": "scaled", "dtype": "float32", "shape": shape},
            {"name": "total", "dtype": "int64", "shape": "(b)"},
        ],
        lengths={"l_t": {"max": 50, "overflow": "keep_head"}},
        **settings,
    )


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    home = tmp_path_factory.mktemp("models")
    save_double(home / "double")
    save_double(home / "patient", batching={"max_wait": "60s", "grouper": "fifo", "max_rows": 2})
    save_double(home / "crowded", batching={"max_queue": 2, "max_request_rows": 1, "max_rows": 1})
    tensors = [{"name": dtype, "dtype": dtype, "shape": "(b, m_n)"} for dtype in DTYPES]
    save_model(
        home / "echo",
        Echo(),
        tuple(torch.ones(2, 3, dtype=getattr(torch, dtype)) for dtype in DTYPES),
        inputs=[{**x, "range": "any"} if "int" in x["dtype"] else x for x in tensors],
        outputs=[dict(tensor) for tensor in tensors],
    )
    return home


@pytest.fixture(scope="module")
def server(models):
    with Server(models) as running:
        yield running


@pytest.fixture
def dead_address():
    """A port that is ours, and refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


class Awaited:
    """An AsyncClient with blocking methods, so that one test covers both clients."""

    def __init__(self, runner, client):
        self._runner, self._client = runner, client

    def imap(self, *args, **options):
        replies = self._client.imap(*args, **options)

        async def step(method, *arguments):
            return await method(*arguments)

        try:
            while (reply := self._runner.run(step(anext, replies, None))) is not None:
                yield reply
        finally:
            self._runner.run(step(replies.aclose))

    def __getattr__(self, name):
        method = getattr(self._client, name)
        return lambda *args, **options: self._runner.run(method(*args, **options))


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request, server):
    with ExitStack() as stack:
        runner = stack.enter_context(asyncio.Runner())

        def make(address=server.address, *, model="double", **options):
            if request.param == "blocking":
                client = lengthwise.Client(address, model=model, **options)
            else:
                client = Awaited(runner, lengthwise.AsyncClient(address, model=model, **options))
            stack.callback(client.close)
            return client

        yield make


def failure(call, *args, **options):
    with pytest.raises(lengthwise.InferenceError) as caught:
        call(*args, **options)
    return caught.value


def test_values_are_cast_and_the_reply_mirrors_the_request(connect):
    client = connect()
    reply = client.infer([1, 2, 3], priority=1)
    assert (reply["scaled"].tolist(), reply["scaled"].dtype) == ([2, 4, 6], np.float32)
    assert (reply["total"].shape, reply.version, reply.truncated) == ((), "1", False)
    assert reply["scaled"].flags.writeable

    columns = np.array([[1, 3], [2, 4]]).T
    reply = client.infer({"ids": columns, "gain": np.full((2, 2), 0.5)}, outputs=["scaled"])
    assert {name: x.tolist() for name, x in reply.items()} == {"scaled": [[0.5, 1], [1.5, 2]]}
    assert client.infer([1] * 51).truncated


def test_every_type_comes_back_as_it_went(connect):
    client = connect(model="echo")
    values = torch.tensor([0.0, 1.0, 100.3, 1.004])
    sent = {dtype: values.to(getattr(torch, dtype)) for dtype in DTYPES}
    for dtype, tensor in client.infer(sent).items():
        torch.testing.assert_close(tensor, sent[dtype], rtol=0, atol=0)

    arrays = {dtype: tensor.tolist() for dtype, tensor in sent.items()}
    reply = client.infer({**arrays, "bfloat16": values.numpy()})
    assert {dtype: array.tolist() for dtype, array in reply.items()} == arrays


def test_messages_may_exceed_four_mebibytes(connect):
    ones = np.ones(2**18, bool)
    assert connect(model="echo").infer(dict.fromkeys(DTYPES, ones))["float64"].sum() == 2**18


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ([1.5], "is int32, which cannot hold 1.5"),
        ([2**40], "cannot hold 1099511627776"),
        ("Low tide.", "its folder has no tokenizer"),
        ([[1], [1, 2]], "rows of different lengths"),
        ({"idz": [1]}, "has no input 'idz', only ids, gain"),
        ([1000], "999"),
    ],
)
def test_bad_item_is_explained(connect, item, message):
    error = failure(connect().infer, item)
    assert error.code == "INVALID_ARGUMENT"
    assert message in error.message


def test_server_is_described(connect):
    client = connect()
    ids, gain = client.info().inputs
    assert ids == lengthwise.TensorInfo(name="ids", dtype="int32", shape=(-1, -1), optional=False)
    assert gain.optional
    assert client.models() == ["crowded", "double", "echo", "patient"]
    assert client.is_ready()
    assert not connect(model="missing").is_ready()
    assert failure(connect(version=2).infer, [1]).code == "NOT_FOUND"
    with pytest.raises(ValueError, match="pass model= to the client: the server has crowded, "):
        connect(model=None).infer([1])


def test_map_keeps_order_and_counts(connect, capsys):
    items = [[index] * (1 + index * 7 % 40) for index in range(200)]
    replies = connect().map(items, progress=True)
    assert [int(reply["total"]) for reply in replies] == [sum(item) for item in items]
    assert "200/200 items" in capsys.readouterr().err
    assert connect().map(iter([])) == []


def test_map_has_calls_in_flight_together(connect):
    # This model answers only when it has two rows.
    assert len(connect(model="patient").map(([n] for n in range(6)), concurrency=2)) == 6


def test_map_raises_or_returns_errors(connect):
    client, items = connect(), [[1], [1000], "text", [4]]
    assert "item 1 of map()" in failure(client.map, items, concurrency=1).__notes__[0]
    results = client.map(items, return_errors=True)
    assert [isinstance(result, lengthwise.Reply) for result in results] == [
        True,
        False,
        False,
        True,
    ]


def test_imap_reads_a_bounded_way_ahead_of_an_endless_source(connect):
    read = itertools.count()
    replies = connect().imap(([next(read) % 1000] for _ in itertools.count()), concurrency=3)
    assert [int(reply["total"]) for reply in itertools.islice(replies, 200)] == list(range(200))
    replies.close()
    assert next(read) <= 200 + 4 * 3


def test_imap_stops_reading_behind_an_item_that_is_slow(connect):
    # The first waits for a second row that never comes, and the client refuses the others at once.
    items = itertools.chain([[1]], (f"{n}" for n in range(1000)))
    bad = ({"nothing": item} if isinstance(item, str) else item for item in items)
    replies = connect(model="patient").imap(bad, concurrency=2, timeout=0.2, return_errors=True)
    next(replies)
    replies.close()
    assert next(items) == "7"


def test_imap_raises_an_error_only_after_the_replies_before_it(connect):
    replies = connect().imap([[1], [2], {"nothing": 1}, [4]])
    assert [int(next(replies)["total"]) for _ in range(2)] == [1, 2]
    assert "item 2 of imap()" in failure(next, replies).__notes__[0]


def test_the_asyncio_client_takes_an_asynchronous_source(server):
    async def source():
        for n in range(100):
            yield [n]

    async def totals():
        async with lengthwise.AsyncClient(server.address, model="double") as client:
            return [int(reply["total"]) async for reply in client.imap(source())]

    assert asyncio.run(totals()) == list(range(100))


def test_a_call_may_name_another_model(connect):
    client = connect(model="crowded", version=7)
    assert failure(client.infer, [1]).code == "NOT_FOUND"
    assert int(client.infer([1, 2], model="double")["total"]) == 3
    assert client.map([[5]], version=1)[0].version == "1"
    assert client.info(model="double").name == "double"
    assert (client.is_ready(), client.is_ready(model="double")) == (False, True)
    assert int(connect(model=None).infer([4], model="double")["total"]) == 4


@pytest.mark.parametrize(("model", "rows"), [("double", 64), ("double", 200), ("crowded", 3)])
def test_a_request_may_hold_more_rows_than_the_queue_or_max_request_rows(connect, model, rows):
    ids, gain = np.arange(rows * 3).reshape(rows, 3), np.arange(rows * 3.0).reshape(rows, 3) % 7
    client, item = connect(model=model), {"ids": ids, "gain": gain}
    for reply in (client.infer(item), *client.map([item])):
        assert np.array_equal(reply["scaled"], ids * gain)
        assert np.array_equal(reply["total"], ids.sum(1))


def test_one_long_item_is_not_taken_for_rows_and_a_row_that_fails_is_named(connect):
    assert connect().infer(np.ones(100, int)).truncated
    error = failure(connect().infer, np.arange(936, 1001)[:, None])
    assert (error.code, error.message[:7]) == ("INVALID_ARGUMENT", "row 64:")


def test_a_frozen_server_loses_no_call(connect, server, models):
    with Server(models / "double") as second:
        client = connect([second.address, server.address], keepalive=1)
        client.map([[1]] * 4)
        second.process.send_signal(signal.SIGSTOP)
        try:
            replies = client.map([[n] for n in range(10)], timeout=120)
        finally:
            second.process.send_signal(signal.SIGCONT)
    assert [int(reply["total"]) for reply in replies] == list(range(10))


def test_threads_that_make_the_first_call_together_share_their_channels(server, monkeypatch):
    made, both = [], threading.Barrier(2)

    def meeting(*arguments):
        # Only if nothing keeps the second thread out can the two meet here.
        with suppress(threading.BrokenBarrierError):
            both.wait(0.2)
        made.append(connection.Servers(*arguments))
        return made[-1]

    monkeypatch.setattr(session, "Servers", meeting)
    with lengthwise.Client(server.address, model="double") as client, ThreadPoolExecutor() as pool:
        assert len(list(pool.map(client.infer, [[1], [2]]))) == 2
    assert len(made) == 1


def test_map_waits_out_a_full_queue(connect):
    replies = connect(model="crowded", retries=50).map([[n] for n in range(16)])
    assert [int(reply["total"]) for reply in replies] == list(range(16))


def test_deadline_ends_a_call_that_gets_no_answer(connect):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = connect(f"127.0.0.1:{silent.getsockname()[1]}", timeout=0.05)
        assert failure(client.infer, [1]).code == "DEADLINE_EXCEEDED"


def test_calls_take_turns_and_pass_over_a_dead_server(connect, server, models, dead_address):
    with Server(models / "double") as second:
        before = server.metrics().sum("lengthwise_requests_total")
        client = connect([server.address, dead_address, second.address], retries=0)
        assert len(client.map([[1]] * 30)) == 30
        assert server.metrics().sum("lengthwise_requests_total") - before == 10
        assert second.metrics().sum("lengthwise_requests_total") == 20
        assert int(connect(second.address, model=None).infer([5])["total"]) == 5


def test_a_call_that_a_closing_server_cancels_is_retried(connect, server):
    class Cancelling(grpc.GenericRpcHandler):
        def service(self, _):
            return grpc.unary_unary_rpc_method_handler(
                lambda _, context: context.abort(grpc.StatusCode.CANCELLED, "")
            )

    closing = grpc.server(ThreadPoolExecutor(1), [Cancelling()])
    address = f"127.0.0.1:{closing.add_insecure_port('127.0.0.1:0')}"
    closing.start()
    try:
        assert len(connect([address, server.address], retries=0).map([[1]] * 4)) == 4
        assert failure(connect(address, retries=0).infer, [1]).code == "UNAVAILABLE"
    finally:
        closing.stop(0).wait()


def test_retries_back_off_and_then_name_the_address(connect, dead_address, monkeypatch):
    longest_waits = []
    monkeypatch.setattr(
        connection.random, "uniform", lambda _, high: longest_waits.append(high) or 0
    )
    client = connect(dead_address, retries=6)
    error = failure(client.infer, [1])
    assert (error.code, error.message.split(": ")[0]) == ("UNAVAILABLE", dead_address)
    assert longest_waits[:6] == [0.1, 0.2, 0.4, 0.8, 1.6, 2.0]
    assert not client.is_ready()


@pytest.fixture(scope="module")
def guarded(models, tmp_path_factory):
    """A server that wants a client certificate and a token, and the options that satisfy it."""
    home = tmp_path_factory.mktemp("secrets")
    cert, key, token = home / "cert.pem", home / "key.pem", home / "token"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    token.write_text("a-token-that-is-long-enough\n")
    flags = ["--tls-cert", cert, "--tls-key", key, "--tls-client-ca", cert, "--token-file", token]
    with Server(models / "double", *map(str, flags)) as running:
        options = {"tls_ca": cert, "tls_cert": cert, "tls_key": key, "token": token.read_text()}
        yield {"address": running.address, "retries": 0, **options}


def test_tls_and_token(connect, guarded):
    assert int(connect(**guarded).infer([7])["total"]) == 7
    for change, code in [
        ({"token": "wrong"}, "UNAUTHENTICATED"),
        ({"tls_cert": None, "tls_key": None}, "UNAVAILABLE"),
        ({"tls_ca": None}, "UNAVAILABLE"),
    ]:
        assert failure(connect(**{**guarded, **change}).infer, [7]).code == code


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"address": "http://127.0.0.1:8001"}, "an address is HOST:PORT"),
        ({"address": []}, "an address is HOST:PORT"),
        ({"timeout": 0}, "positive number of seconds"),
        ({"retries": -1}, "0 or more"),
        ({"tls_cert": __file__}, "give both or neither"),
        ({"tls_ca": REPOSITORY / "LICENSE"}, "must name a PEM file"),
        ({"token": "two words"}, "no spaces"),
    ],
)
def test_bad_option_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        lengthwise.Client(**options)


def test_client_needs_no_torch_and_shares_a_process_with_tritonclient(server):
    code = f"""if True:
        import sys
        sys.modules["torch"] = None
        import tritonclient.grpc, lengthwise
        from grpc_health.v1 import health_pb2
        assert tritonclient.grpc.InferenceServerClient({server.address!r}).is_server_ready()
        print(lengthwise.Client({server.address!r}, model="double").infer([20, 22])["total"])
    """
    assert (
        subprocess.check_output([sys.executable, "-c", code], env=exporter_environment()) == b"42\n"
    )
