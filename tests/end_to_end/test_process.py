"""The process and its host: a log nobody reads, early signals, few descriptors, pauses."""

import contextlib
import json
import os
import re
import resource
import signal
import socket
import subprocess
import time

import pytest
import tritonclient.grpc as triton
from serving import PATIENCE, Served, as_inputs, fails_with, wait_until, write_model
from toy_models import POISON, SUMS, Gate, assert_sums, floats, noise, sums

from harness.metrics import scrape
from harness.paths import program

ANY_PORTS = ("--grpc", "127.0.0.1:0", "--metrics", "127.0.0.1:0", "--threads", "1")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("models") / "sums", sums, SUMS)


@contextlib.contextmanager
def started(*arguments):
    """`lengthwise serve`, with a log that only the test reads."""
    command = [program("lengthwise"), "serve", *arguments, *ANY_PORTS]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(process, ending: str) -> str:
    log = ""
    while not log.endswith(ending + "\n"):
        line = process.stderr.readline()
        assert line, log
        log += line
    return log


def fill_log(process) -> None:
    pipe = os.open(f"/proc/{process.pid}/fd/2", os.O_WRONLY | os.O_NONBLOCK)
    with contextlib.suppress(BlockingIOError):
        while os.write(pipe, b"\n"):
            pass
    os.close(pipe)


def connect(address: str) -> socket.socket:
    return socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])))


def test_a_full_log_drops_lines_and_holds_up_neither_calls_nor_a_shutdown(folder):
    with started(folder) as process:
        log = read_until(process, " ready")
        fill_log(process)
        with triton.InferenceServerClient(re.search(r"gRPC on (\S+)", log)[1]) as client:
            with fails_with("INTERNAL", "poison"):
                client.infer("sums", as_inputs({"x": floats(POISON)}), client_timeout=20)
            assert client.infer("sums", as_inputs({"x": floats(4)})).as_numpy("mean") == 4
        metrics = scrape(re.search(r"metrics on (\S+)", log)[1])
        assert metrics.sum("lengthwise_log_lines_dropped_total") == 1
        process.terminate()
        assert process.wait(PATIENCE) == 0


def test_a_log_that_is_read_again_says_what_it_lost(folder):
    with started(folder) as process:
        address = re.search(r"metrics on (\S+)", read_until(process, " ready"))[1]
        fill_log(process)
        process.send_signal(signal.SIGHUP)
        wait_until(lambda: scrape(address).sum("lengthwise_log_lines_dropped_total") == 2)
        os.read(process.stderr.fileno(), 2**20)
        process.terminate()
        assert "dropped 2 lines" in read_until(process, " stopped")


def test_a_sighup_before_the_server_listens_does_not_end_it(folder, tmp_path):
    os.mkfifo(tmp_path / "settings.yaml")
    with started(folder, "--config", tmp_path / "settings.yaml") as process:
        with (tmp_path / "settings.yaml").open("w") as settings:  # Waits for the server to read.
            process.send_signal(signal.SIGHUP)
            settings.write("log_level: info\n")
        read_until(process, " ready")


def test_idle_connections_do_not_block_the_metrics(folder):
    with Served(folder) as server, contextlib.ExitStack() as stack:
        for _ in range(40):
            stack.enter_context(connect(server.metrics_address))
        assert server.count("model_ready", "sums") == 1


def test_running_out_of_descriptors_is_logged_and_passes(folder):
    with Served(folder) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (48, 48))
        with contextlib.ExitStack() as stack:
            for _ in range(48):
                stack.enter_context(connect(server.address))
            server.wait_for_log("out of file descriptors, with a limit of 48.*ulimit -n")
            server.process.send_signal(signal.SIGHUP)
            server.wait_for_log("cannot .*read.*: Too many open files")
        assert_sums(server.infer("sums", {"x": noise(3)}), noise(3))


def test_a_pause_in_the_middle_of_a_batch_is_not_a_stuck_model(tmp_path):
    gate = Gate(tmp_path / "gated")
    with Served(tmp_path, "--stuck-after", "3s") as server:
        with gate.closed(server) as running:
            server.process.send_signal(signal.SIGSTOP)
            time.sleep(4)
            server.process.send_signal(signal.SIGCONT)
            assert server.client.is_server_live()
        running.result()
        assert_sums(server.infer("gated", {"x": noise(3)}), noise(3))


def test_run_with_no_standard_error_writes_only_results(folder, tmp_path):
    results = tmp_path / "results"
    command = [program("lengthwise"), "run", folder, "-", "-o", results]
    closing = ["sh", "-c", 'exec "$@" 2>&-', "sh", *command]
    subprocess.run(closing, input=b'{"x": [2]}\n', timeout=PATIENCE, check=True)
    assert json.loads(results.read_text()) == {"sums": [2], "mean": 2}
