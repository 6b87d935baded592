"""Loading, replacing and unloading models while calls go on."""

import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import torch
from serving import (
    PATIENCE,
    Served,
    as_message,
    fails_with,
    in_batches_of,
    wait_until,
    write_model,
)
from toy_models import SUMS, Gate, NeverLoads, assert_sums, floats, noise, sums
from tritonclient.grpc import service_pb2

SCALED = """
inputs: [{name: x, dtype: float32, shape: [b, l_t]}]
outputs: [{name: y, dtype: float32, shape: [b, l_t]}]
lengths: {l_t: {max: 32}}
"""
MANAGED = ("--repository-calls", "on")


class Scale(torch.nn.Module):
    def __init__(self, factor: float, ballast: int = 0) -> None:
        super().__init__()
        self.factor = factor
        self.register_buffer("ballast", torch.ones(ballast, dtype=torch.uint8))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.factor * x


def put(folder, module, annotation=SCALED):
    shutil.rmtree(folder, ignore_errors=True)
    return write_model(folder, module, annotation)


def reload(server) -> str:
    """Sends SIGHUP, and returns what the server logs until it is done."""
    before = len(server.log())
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: " reloaded" in server.log()[before:])
    return server.log()[before:]


def factor(server, model="scale", **options) -> float:
    return server.infer(model, {"x": floats(1)}, **options)["y"].item()


def index(server) -> dict[str, str]:
    models = server.client.get_model_repository_index().models
    return {f"{m.name}/{m.version}": f"{m.state} {m.reason}".strip() for m in models}


def test_sighup_loads_what_is_new_and_unloads_what_is_gone(tmp_path):
    put(tmp_path / "scale" / "1", Scale(1.0))
    put(tmp_path / "leaving", Scale(7.0))
    with Served(tmp_path) as server:
        assert "loading" not in reload(server)

        put(tmp_path / "scale" / "2", Scale(2.0))
        put(tmp_path / "coming", Scale(9.0))
        shutil.rmtree(tmp_path / "leaving")
        assert "'scale' version 1" not in reload(server)
        assert index(server) == dict.fromkeys(["coming/1", "scale/1", "scale/2"], "READY")
        assert [factor(server), factor(server, model_version="1")] == [2, 1]
        assert factor(server, "coming") == 9
        with fails_with("NOT_FOUND"):
            factor(server, "leaving")
        assert server.count("model_ready", "coming") == 1
        assert "leaving" not in server.metrics().text

        shutil.rmtree(tmp_path / "scale" / "2")
        reload(server)
        assert factor(server) == 1
        assert server.client.is_server_ready()
    assert server.process.returncode == 0


def test_no_call_is_lost_and_none_goes_back_while_models_are_swapped(tmp_path):
    put(tmp_path / "scale" / "1", Scale(1.0))
    swapped = threading.Event()

    def call_until_swapped(server, length):
        x = np.arange(1, length + 1, dtype=np.float32)
        factors = []
        while not swapped.is_set():
            y = server.infer("scale", {"x": x})["y"]
            np.testing.assert_array_equal(y, y[0] * x)
            factors.append(y[0])
        return factors

    with Served(tmp_path) as server, ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(call_until_swapped, server, length) for length in (1, 5, 9, 32)]
        try:
            for step in range(2, 10):
                # By turns a new version, and new files for the same version.
                shutil.rmtree(tmp_path / "scale")
                put(tmp_path / "scale" / str(step // 2 + 1), Scale(float(step)))
                reload(server)
                assert factor(server) == step
        finally:
            swapped.set()
        for caller in callers:
            factors = caller.result(PATIENCE)
            assert factors == sorted(factors)
            assert len(set(factors)) > 1
        assert server.count("queue_requests", "scale") == 0


def test_a_replaced_model_finishes_its_running_and_queued_calls(tmp_path):
    gate = Gate(tmp_path / "gated")
    with Served(tmp_path, "--sharing", "overlap") as server:
        with gate.closed(server) as running:
            queued = server.send("gated", {"x": noise(3)})
            server.wait_for_queue("gated", 1)
            new = put(tmp_path / ".new", Scale(2.0))
            for file in ("model.pt", "model.yaml"):
                (new / file).replace(tmp_path / "gated" / file)
            server.process.send_signal(signal.SIGHUP)
            wait_until(lambda: "output.y.shape" in server.properties("gated"))
            assert factor(server, "gated") == 2
            assert server.count("queue_requests", "gated") == 1
        running.result()
        assert_sums(queued.result(), noise(3))
        server.wait_for_log("reloaded$")
        assert server.count("requests_total", "gated", code="OK") == 3


def truncate_module(folder):
    (folder / "model.pt").write_bytes((folder / "model.pt").read_bytes()[:100])


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (truncate_module, "model.pt"),
        (lambda folder: (folder / "model.yaml").write_text("inptus: []"), "model.yaml:1"),
        (lambda folder: (folder / "model.yaml").rename(folder / "model.yml"), "rename it"),
        (lambda folder: (folder / "model.yaml").unlink(), "has no model.yaml"),
        (lambda folder: put(folder, sums), "takes 2 arguments"),
    ],
    ids=["truncated", "bad_yaml", "misnamed", "half_copied", "wrong_module"],
)
def test_a_bad_model_leaves_the_old_one_serving(tmp_path, spoil, reason):
    models = {"in_place": tmp_path / "in_place", "versioned": tmp_path / "versioned" / "2"}
    put(models["in_place"], Scale(1.0))
    put(tmp_path / "versioned" / "1", Scale(1.0))
    with Served(tmp_path) as server:
        shutil.rmtree(tmp_path / "versioned")
        for folder in models.values():
            spoil(put(folder, Scale(2.0)))
        put(tmp_path / "wholesome", Scale(3.0))
        assert "reloaded in part" in reload(server)
        assert factor(server, "wholesome") == 3
        for name in models:
            assert factor(server, name) == 1
            assert any(key.startswith(name) and reason in why for key, why in index(server).items())
            assert server.count("model_load_failed", name) == 1
        assert server.client.is_server_ready()

        for folder in models.values():
            put(folder, Scale(2.0))
        reload(server)
        assert index(server) == dict.fromkeys(["in_place/1", "versioned/2", "wholesome/1"], "READY")
        assert [factor(server, name) for name in models] == [2, 2]
        assert server.metrics().sum("lengthwise_model_load_failed") == 0


@pytest.mark.parametrize(
    ("misplace", "named"),
    [
        (lambda root: put(root / "2", Scale(2.0)), "named by digits"),
        (lambda root: put(root / "scale" / "v2", Scale(2.0)), "skipping 'v2'"),
        (lambda root: (root / "scale" / "2").mkdir(), "has no model.yaml"),
        (lambda root: (root / "dangling").symlink_to("nowhere"), "skipping 'dangling'"),
        (lambda root: (root / "scale" / "2").symlink_to("2"), "skipping '2'"),
        (lambda root: put(root / "new", Scale(2.0)).rename(root / "\udcff"), "not UTF-8"),
    ],
    ids=["digits", "v2", "empty_version", "dangling", "looping", "not_utf8"],
)
def test_a_misplaced_folder_is_named_and_the_models_serve_on(tmp_path, misplace, named):
    put(tmp_path / "scale" / "1", Scale(1.0))
    put(tmp_path / "other", Scale(7.0))
    with Served(tmp_path) as server:
        misplace(tmp_path)
        assert named in reload(server)
        assert [factor(server), factor(server, "other")] == [1, 7]
    with Served(tmp_path) as server:
        assert named in server.log()
        assert [factor(server), factor(server, "other")] == [1, 7]


class SlowToLoad(torch.nn.Module):
    """Each worker needs its own copy, since it keeps state. Each run says so on a named pipe."""

    def __init__(self, factor: float, pipe: str) -> None:
        super().__init__()
        self.factor, self.pipe, self.runs = factor, pipe, 0

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        self.runs += 1
        if self.runs == 1 and self.pipe != "":
            torch.save(x, self.pipe + ".in")
            torch.save(x, self.pipe + ".out")
            self.pipe = ""
        return self.factor * x


def test_a_file_replaced_during_a_load_is_not_served_half_and_half(tmp_path):
    put(tmp_path / "scale", Scale(1.0))
    pipes = [tmp_path / ".pipe.in", tmp_path / ".pipe.out"]
    for pipe in pipes:
        os.mkfifo(pipe)
    with Served(tmp_path, "--threads", "2", "--workers", "2") as server:
        put(tmp_path / "scale", SlowToLoad(2.0, str(tmp_path / ".pipe")))
        server.process.send_signal(signal.SIGHUP)
        pipes[0].read_bytes()
        newer = put(tmp_path / ".newer", SlowToLoad(3.0, ""))
        (newer / "model.pt").replace(tmp_path / "scale" / "model.pt")
        pipes[1].read_bytes()
        server.wait_for_log("reloaded$")
        answers = server.infer_all("scale", [{"x": floats(1)}] * 200)
    assert {outputs["y"].item() for outputs in answers} == {3}


def test_a_folder_that_vanishes_or_empties_changes_nothing(tmp_path):
    put(tmp_path / "models" / "scale", Scale(1.0))
    with Served(tmp_path / "models") as server:
        shutil.rmtree(tmp_path / "models")
        assert "does not exist" in reload(server)
        (tmp_path / "models").mkdir()
        assert "there is no model.yaml" in reload(server)
        assert factor(server) == 1


def test_a_link_that_points_elsewhere_is_a_change(tmp_path):
    link = tmp_path / "scale"
    link.symlink_to(put(tmp_path / "old", Scale(1.0)))
    with Served(link) as server:
        link.unlink()
        link.symlink_to(put(tmp_path / "new", Scale(2.0)))
        reload(server)
        assert factor(server) == 2


def test_a_later_model_with_larger_requests_is_warned_of(tmp_path):
    put(tmp_path / "scale", Scale(1.0))
    with Served(tmp_path) as server:
        put(tmp_path / "scale", Scale(2.0), SCALED + "batching: {max_request_rows: 100000}")
        assert "set max_message_bytes" in reload(server)
        assert factor(server) == 2


def test_repository_calls_load_and_unload_one_model(tmp_path):
    put(tmp_path / "scale", Scale(1.0))
    with Served(tmp_path, *MANAGED) as server:
        assert "model_repository" in server.client.get_server_metadata().extensions
        put(tmp_path / "scale", Scale(2.0))
        put(tmp_path / "other", Scale(3.0))
        server.client.load_model("other")
        assert [factor(server), factor(server, "other")] == [1, 3]

        server.client.unload_model("scale")
        assert index(server) == {"other/1": "READY", "scale/1": "UNAVAILABLE unloaded"}
        assert not server.client.is_model_ready("scale")
        assert server.count("model_ready", "scale") == 0
        with fails_with("NOT_FOUND", "has been unloaded"):
            factor(server)

        # As KServe's client names a model.
        request = service_pb2.RepositoryModelLoadRequest(repository_name="scale")
        server.stub.RepositoryModelLoad(request, timeout=PATIENCE)
        assert factor(server) == 2

        truncate_module(tmp_path / "scale")
        with fails_with("FAILED_PRECONDITION", "model.pt"):
            server.client.load_model("scale")
        assert factor(server) == 2


def test_repository_calls_reach_nothing_outside_the_folder(tmp_path):
    put(tmp_path / "models" / "scale", Scale(1.0))
    put(tmp_path / "models" / ".hidden", Scale(2.0))
    outside = put(tmp_path / "outside", Scale(2.0))
    with Served(tmp_path / "models", *MANAGED) as server:
        for name in ("../outside", str(outside), "scale/../../outside", ".hidden", ".", "", "a\nb"):
            for call in (server.client.load_model, server.client.unload_model):
                with fails_with("NOT_FOUND"):
                    call(name)
        with fails_with("UNIMPLEMENTED", "'config'"):
            server.client.load_model("scale", config="{}")
        assert index(server) == {"scale/1": "READY"}


def test_repository_calls_need_the_token(tmp_path):
    (tmp_path / "token").write_text("sesame")
    folder = put(tmp_path / "scale", Scale(1.0))
    with Served(folder, *MANAGED, "--token-file", tmp_path / "token") as server:
        for call in (server.client.load_model, server.client.unload_model):
            with fails_with("UNAUTHENTICATED"):
                call("scale")
            call("scale", headers={"authorization": "Bearer sesame"})


def test_an_unload_waits_for_held_calls_but_not_for_an_open_stream(tmp_path):
    write_model(tmp_path / "held", sums, SUMS + in_batches_of(8))
    with Served(tmp_path, *MANAGED) as server:
        finished = threading.Event()

        def one_request():
            yield as_message("held", {"x": noise(3)})
            finished.wait(PATIENCE)

        stream = server.stub.ModelStreamInfer(one_request())
        held = server.send("held", {"x": noise(4)})
        server.wait_for_queue("held", 2)
        server.client.unload_model("held")
        assert_sums(held.result(), noise(4))
        finished.set()
        assert [reply.error_message for reply in stream] == [""]


def test_an_unloaded_model_gives_its_memory_back(tmp_path):
    weights = 128 * 2**20
    put(tmp_path / "scale", Scale(1.0, ballast=weights))
    with Served(tmp_path, *MANAGED) as server:
        loaded = server.memory_bytes()
        for _ in range(2):
            (tmp_path / "scale" / "model.pt").touch()
            server.client.load_model("scale")
        assert server.log().count("loaded model") == 3
        server.client.unload_model("scale")
        assert server.memory_bytes() < loaded - 0.9 * weights


def test_a_load_that_hangs_holds_up_neither_calls_nor_a_shutdown(tmp_path):
    put(tmp_path / "scale", Scale(1.0))
    os.mkfifo(tmp_path / "pipe")
    with Served(tmp_path, *MANAGED) as server:
        write_model(tmp_path / "slow", NeverLoads(str(tmp_path / "pipe")), SUMS)
        request = service_pb2.RepositoryModelLoadRequest(model_name="slow")
        loads = [server.stub.RepositoryModelLoad.future(request) for _ in range(2)]
        server.wait_for_log("loading model 'slow'")
        assert index(server) == {"scale/1": "READY", "slow/1": "LOADING"}
        assert server.client.is_server_ready()
        assert factor(server) == 1
        assert server.stop() == 0
        assert [load.code() for load in loads] == [grpc.StatusCode.UNAVAILABLE] * 2
