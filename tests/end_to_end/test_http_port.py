"""The HTTP port itself: its framing, its limits, and callers who are slow, many or gone."""

import contextlib
import gzip
import json
import resource
import shutil
import socket
import time

import pytest
from http_calls import answer, as_bytes, call, connect, exchange, read_reply
from serving import Served, in_batches_of, run_program, wait_until, write_model
from toy_models import SUMS, sums

MIB = 2**20
INFER = "/v2/models/sums/infer"
ONE = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}]}
CHUNKED = b"POST /embed HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"


def cap_memory(server, more_bytes):
    limit = server.memory_bytes("VmData") + more_bytes
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (limit, limit))


@pytest.fixture(scope="module")
def server(text_folders, tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    shutil.copytree(text_folders / "embedding", root / "embedding")
    write_model(root / "sums", sums, SUMS)
    with Served(root, "--memory-budget", "192MiB") as server:
        cap_memory(server, 384 * MIB)
        yield server


@pytest.fixture
def holding(tmp_path):
    """It holds each request until it is stopped."""
    batching = in_batches_of(6000).replace("{", "{max_queue: 6000, max_elements: 200000, ")
    return write_model(tmp_path / "sums", sums, SUMS + batching)


def test_one_connection_takes_requests_in_turn_and_sent_ahead(server):
    with connect(server) as connection:
        connection.sendall(as_bytes("/v2", method="HEAD"))
        assert read_reply(connection, "HEAD").status == 200
        paths = (INFER, "/nowhere", "/v2/health/live")
        connection.sendall(
            as_bytes(INFER, ONE)
            + as_bytes(paths[1])
            + as_bytes(paths[2], None, {"Connection": "close"})
        )
        replies = connection.makefile("rb").read().split(b"HTTP/1.1 ")[1:]
    assert [reply[:3] for reply in replies] == [b"200", b"404", b"200"]
    assert b'"sums"' in replies[0]


def test_a_body_may_come_in_chunks_byte_by_byte_or_after_continue(server):
    body = b'\xef\xbb\xbf{"inputs": "bees"}'
    expected = answer(server, "/embed", {"inputs": "bees"})
    with connect(server) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in CHUNKED + b"4;a=b\r\n%s\r\n11\r\n%s\r\n0\r\nA: b\r\n\r\n" % (
            body[:4],
            body[4:],
        ):
            connection.sendall(bytes([byte]))
        assert read_reply(connection).json() == expected
        connection.sendall(as_bytes("/embed", body, {"Expect": "100-continue"}).removesuffix(body))
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body)
        assert read_reply(connection).json() == expected


def nested(depth):
    return b'{"inputs": "a", "options": %s1%s}' % (b"[" * (depth - 1), b"]" * (depth - 1))


REFUSALS = {
    "headers": (lambda: as_bytes("/embed", {}, {"A": "a" * 2**14}), 431, "at most 16384 bytes"),
    "endless line": (lambda: b"GET /" + b"a" * MIB, 431, "at most 16384 bytes"),
    "endless chunk line": (lambda: CHUNKED + b"1;" + b"a" * MIB, 400, "bad chunk extension"),
    "stated size": (lambda: as_bytes("/embed", b"", {"Content-Length": 2**60}), 413, "16777216"),
    "sent size": (lambda: as_bytes("/embed", b" " * 17 * MIB), 413, "max_message_bytes"),
    "chunked size": (lambda: CHUNKED + b"100000\r\n%s\r\n" % (b" " * MIB) * 17, 413, "16777216"),
    "inflated size": (
        lambda: as_bytes("/embed", gzip.compress(bytes(MIB)) * 4096, {"Content-Encoding": "gzip"}),
        413,
        "inflates to over 16777216",
    ),
    "JSON size": (lambda: as_bytes("/embed", b" " * 9 * MIB), 413, "JSON may have at most 8388608"),
    "cut gzip": (
        lambda: as_bytes("/embed", gzip.compress(b"{}")[:-3], {"Content-Encoding": "gzip"}),
        400,
        "not whole gzip or deflate data",
    ),
    "brotli": (lambda: as_bytes(INFER, b"a", {"Content-Encoding": "br"}), 501, "use gzip or"),
    "nesting": (lambda: as_bytes("/embed", nested(101)), 400, "nests over 100 deep"),
    "endless nesting": (lambda: as_bytes("/embed", nested(MIB)), 400, "nests over 100 deep"),
    "texts": (lambda: as_bytes("/embed", {"inputs": [""] * MIB}), 413, "at most 65536 items"),
    "ids": (lambda: as_bytes("/embed", {"inputs": [1] * 2 * MIB}), 422, "at most 48 tokens"),
    "text size": (lambda: as_bytes("/embed", {"inputs": "a" * 3 * MIB}), 422, "at most 2097152"),
    "to tokenize": (lambda: as_bytes("/tokenize", {"inputs": "." * MIB}), 422, "at most 524288"),
    "empty list": (lambda: as_bytes("/embed", {"inputs": []}), 400, '"error_type":"Empty"'),
    "Latin-1": (lambda: as_bytes("/embed", b'{"inputs": "caf\xe9"}'), 400, "not UTF-8"),
    "surrogate": (lambda: as_bytes("/embed", {"inputs": "\ud800"}), 400, "half of a surrogate"),
    "not JSON": (lambda: as_bytes("/v1/embeddings", b"input=a"), 400, "invalid_request_error"),
    "no object": (lambda: as_bytes("/v1/rerank", ["a"]), 400, '{"message":"the body must be a'),
    "HTTP/2": (lambda: b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400, "gRPC has a port of its own"),
    "two sizes": (
        lambda: as_bytes("/embed", b"{}", {"Transfer-Encoding": "chunked"}),
        400,
        "HTTP/1.1",
    ),
    "framing": (lambda: CHUNKED.replace(b"chunked", b"gzip"), 400, "HTTP/1.1"),
    "method": (lambda: as_bytes("/embed"), 405, "this route takes POST"),
    "route": (lambda: as_bytes("/%0a\xe9<b>"), 404, "/openapi.json lists them"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_each_limit_is_a_clear_refusal_under_a_cap_on_memory(server, case):
    message, status, words = REFUSALS[case]
    before = server.cpu_seconds()
    reply = exchange(server, message())
    assert reply.status == status, reply.body
    assert words in reply.body.decode()
    assert reply.json()
    assert server.cpu_seconds() - before < 5
    assert call(server, INFER, ONE).status == 200


@pytest.mark.parametrize(
    "text", ["a" * MIB, " " * MIB, "." * MIB, "\u0301" * 2**19, "\ufdfa" * 2**18], ids=range(5)
)
def test_what_is_within_the_limits_is_answered_under_that_cap(server, text):
    assert len(answer(server, "/embed", {"inputs": text})) == 1
    assert len(answer(server, "/embed", nested(100))) == 1


def test_large_bodies_that_stall_fill_their_share_and_keep_no_small_one_out(server):
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(connect(server)) for _ in range(60)]
        for connection in connections:
            connection.sendall(as_bytes("/embed", b" " * 8 * MIB)[:-1])
        refusal = read_reply(connections[-1])
        assert (refusal.status, refusal.headers["Retry-After"]) == (429, "1")
        assert "memory_budget" in refusal.json()["error"]
        assert call(server, INFER, ONE).status == 200
    wait_until(lambda: call(server, "/embed", b'{"inputs": "a"}' + b" " * 7 * MIB).status == 200)


def test_a_slow_sender_is_told_and_an_idle_one_is_dropped(holding):
    with Served(holding, "--http-timeout", "200ms") as server:
        whole = as_bytes(INFER, ONE)
        with connect(server) as waiting:
            waiting.sendall(whole)
            server.wait_for_queue("sums", 1)
            for part in (whole[:5], whole[:40], whole[:-1]):
                reply = exchange(server, part)
                assert (reply.status, reply.headers["Connection"]) == (408, "close")
            with connect(server) as idle:
                assert idle.recv(1) == b""
            # The time that a request waits for the model does not count.
            server.process.terminate()
            assert read_reply(waiting).status == 200


def test_at_the_limit_idle_connections_give_way_and_a_busy_server_is_alive(tmp_path):
    write_model(tmp_path / "sums", sums, SUMS + in_batches_of(4))
    with Served(tmp_path, "--max-http-connections", 3) as server, contextlib.ExitStack() as stack:
        idle = [stack.enter_context(connect(server)) for _ in range(3)]
        time.sleep(0.1)  # The kernel tells idleness only to a few milliseconds.
        busy = [stack.enter_context(connect(server)) for _ in range(3)]
        assert [connection.recv(1) for connection in idle] == [b""] * 3
        for connection in busy:
            connection.sendall(as_bytes(INFER, ONE))
        server.wait_for_queue("sums", 3)
        reply = call(server, "/v2")
        assert (reply.status, "its 3 connections" in reply.json()["error"]) == (503, True)
        assert [call(server, path).status for path in ("/health", "/v2/health/live")] == [200] * 2
        assert server.metrics().sum("lengthwise_limit_reached_total", limit="connections") == 6


def test_a_caller_that_disconnects_frees_its_place(holding):
    with Served(holding) as server:
        with connect(server) as connection:
            connection.sendall(as_bytes(INFER, ONE))
            server.wait_for_queue("sums", 1)
        server.wait_for_queue("sums", 0)
        wait_until(lambda: server.count("requests_total", "sums", code="CANCELLED") == 1)
        assert server.count("batches_total", "sums") == 0
        assert server.stop() == 0


def test_5000_waiting_calls_need_no_thread_each_and_a_shutdown_answers_them(holding):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < 8192:
        pytest.skip("too few files may be open")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with Served(holding) as server, contextlib.ExitStack() as stack:
        threads, memory = server.threads(), server.memory_bytes()
        connections = [stack.enter_context(connect(server)) for _ in range(5000)]
        for connection in connections:
            connection.sendall(as_bytes(INFER, ONE))
        server.wait_for_queue("sums", 5000)
        assert server.threads() <= threads + 2
        assert server.memory_bytes() - memory < 5000 * 16 * 1024
        server.process.terminate()
        replies = [read_reply(connection) for connection in connections]
        assert {(x.status, x.headers["Connection"]) for x in replies} == {(200, "close")}
        assert json.loads(replies[-1].body)["outputs"][0]["data"] == [1]
        assert server.process.wait() == 0


def test_while_it_drains_it_is_not_ready_and_still_answers(text_folders):
    with Served(text_folders / "embedding", "--drain-delay", "1h") as server:
        assert call(server, "/health").status == 200
        server.process.terminate()
        server.wait_for_log("stopping")
        assert call(server, "/health").json()["error_type"] == "Unhealthy"
        assert [call(server, f"/v2/health/{x}").status for x in ("ready", "live")] == [400, 200]
        reply = call(server, "/embed", {"inputs": "a"})
        assert (reply.status, reply.headers["Connection"]) == (200, "close")
        server.process.kill()


def test_a_taken_port_stops_the_server_even_if_it_is_the_default(holding):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        ports = ("--grpc", "127.0.0.1:0", "--metrics", "off")
        finished = run_program("serve", holding, *ports, env={"LENGTHWISE_DEFAULT_HTTP": address})
    assert finished.returncode == 1
    assert f"cannot listen on {address}" in finished.stderr
    assert "choose another with --http" in finished.stderr
