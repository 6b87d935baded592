"""What the benchmark sends, and how it starts and talks to the servers that it measures."""

import base64
import json
import math
import socket
import statistics
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import yaml

from comparison import peers, workloads
from comparison.contender import Load, UnavailableError
from comparison.served import http_load, ours, triton


def test_text_has_its_median_mean_and_bounds():
    lengths = workloads.lengths("text", 2001)
    assert (min(lengths), statistics.median(lengths), max(lengths)) == (4, 48, 512)
    assert statistics.mean(lengths) == pytest.approx(71, abs=1)
    assert lengths != sorted(lengths)


def test_skewed_has_one_long_request_in_twenty():
    lengths = sorted(workloads.lengths("skewed", 200))
    assert set(lengths[:190]) == set(range(4, 11))
    assert all(448 <= length <= 512 for length in lengths[190:])


def test_uniform_covers_every_length_once():
    assert sorted(workloads.lengths("uniform", 509)) == list(range(4, 513))


def test_requests_repeat_and_have_the_workload_lengths():
    requests = workloads.requests("text", 50, [7, 8])
    assert requests == workloads.requests("text", 50, [7, 8])
    assert list(map(len, requests)) == workloads.lengths("text", 50)
    assert all((ids[0], ids[-1]) == (101, 102) and set(ids[1:-1]) <= {7, 8} for ids in requests)


def test_strata_repeat_each_length_and_keep_the_mean():
    requests = workloads.strata("text", 4, 3, [7, 8])
    lengths = list(map(len, requests))
    assert requests == workloads.strata("text", 4, 3, [7, 8])
    assert [lengths.count(length) for length in set(lengths)] == [3] * 4
    assert statistics.mean(lengths) == pytest.approx(71, abs=1)
    assert lengths != sorted(lengths)


@pytest.mark.parametrize(("buckets", "padding"), [((), 0), ((3, 8), 0), ((2, 5, 8), 2)])
def test_triton_callers_pad_to_the_first_bucket_that_fits(buckets, padding):
    assert triton.padded_inputs(buckets, [7, 8, 9]) == {
        "input_ids": [[7, 8, 9] + [0] * padding],
        "attention_mask": [[1, 1, 1] + [0] * padding],
    }


def test_variant_keeps_the_exporters_other_batching_keys(tmp_path):
    (tmp_path / "model.pt2").write_text("module")
    (tmp_path / "model.yaml").write_text("module: model.pt2\nbatching: {spare_rows: true}")
    variant = tmp_path / "variant"
    ours.write_variant(tmp_path, {"max_rows": 1}, variant)
    written = yaml.safe_load((variant / "model.yaml").read_text())
    assert written["batching"] == {"spare_rows": True, "max_rows": 1}
    assert (variant / written["module"]).read_text() == "module"


class Embeddings(BaseHTTPRequestHandler):
    """Answers with the text's length. It refuses "busy" and hangs up on "crash"."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        [text] = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
        self.server.texts.append(text)
        if text == "crash":
            self.close_connection = True
            return
        vector = base64.b64encode(np.float32([len(text)]).tobytes()).decode()
        body = json.dumps({"data": [{"embedding": vector}]}).encode()
        self.send_response(429 if text == "busy" else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def http_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Embeddings) as server:
        server.texts = []
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.mark.parametrize("pace", [{"in_flight": 3}, {"rate": 1000}], ids=str)
def test_http_load_sends_its_count_and_orders_the_answers(http_server, pace):
    load = Load(5, keep_answers=True, **pace)
    outcome = http_load.send_texts(http_server.server_port, "m", ["aaa", "é", "aa"], load)
    assert sorted(http_server.texts) == ["aa", "aaa", "aaa", "é", "é"]
    assert (outcome.errors, outcome.answers.tolist()) == (0, [[3], [1], [2]])


def test_http_load_counts_refusals_and_lost_connections(http_server):
    texts = ["busy", "crash", "fine"]
    outcome = http_load.send_texts(http_server.server_port, "m", texts, Load(3, keep_answers=True))
    assert (outcome.errors, outcome.answers) == (2, None)


def test_percentile_is_by_nearest_rank():
    assert [http_load.percentile(range(200, 0, -1), p) for p in (50, 99)] == [100, 198]
    assert http_load.percentile([], 99) == math.inf


def test_peer_that_exits_is_unavailable_with_its_log(tmp_path):
    command = [sys.executable, "-c", "raise SystemExit('no such backend')"]
    with (
        pytest.raises(UnavailableError, match="status 1:\nno such backend"),
        peers.running(command, {}, peers.free_port(), tmp_path),
    ):
        pass


def test_peer_listens_inside_the_block_and_not_after(tmp_path):
    port = peers.free_port()
    code = f"import signal, socket; s = socket.create_server(('127.0.0.1', {port})); signal.pause()"
    with peers.running([sys.executable, "-c", code], {}, port, tmp_path):
        socket.create_connection(("127.0.0.1", port)).close()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
