"""A model in process leaves its host as it was, and no signal, fork or exit crashes that."""

import re
import signal
import subprocess
import sys
import textwrap
import tomllib

import pytest
from serving import PATIENCE, write_model
from toy_models import SUMS, sums

from harness.paths import REPOSITORY
from lengthwise.local.native import TORCH_SERIES

START = "import os, sys, numpy as np, torch, lengthwise\nfolder = sys.argv[1]\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("models") / "sums", sums, SUMS)


def command(script: str, folder) -> list:
    return [sys.executable, "-W", "ignore", "-c", START + textwrap.dedent(script), folder]


def python(script: str, folder) -> str:
    done = subprocess.run(command(script, folder), capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_it_changes_no_setting_and_loads_no_grpc(minilm_folder):
    script = """
    import ctypes, pathlib, re
    def state():
        getenv = ctypes.CDLL(None).getenv
        status = pathlib.Path("/proc/thread-self/status").read_text()
        # glibc takes signal 33 for itself once there is a second thread.
        caught = int(re.search(r"SigCgt:\\s*(\\w+)", status)[1], 16) & 0x7FFFFFFF
        variables = [getenv(x) for x in (b"AOTI_RUNTIME_CHECK_INPUTS", b"KMP_BLOCKTIME")]
        return caught, variables, torch.get_num_threads(), torch.is_grad_enabled()
    os.environ.pop("AOTI_RUNTIME_CHECK_INPUTS", None)
    torch.set_num_threads(3)
    before = state()
    model = lengthwise.load(folder, threads=1)
    model.encode(["a", "b"])
    assert state() == before
    assert "grpc" not in pathlib.Path("/proc/self/maps").read_text()
    print(model.info().properties["instruction_set"])
    """
    assert re.fullmatch(r"\w+\n", python(script, minilm_folder))


def test_ctrl_c_stops_a_long_call_and_the_model_serves_on(minilm_folder):
    script = """
    # A shell's background job, as these tests may be, starts with the signal ignored.
    import signal
    signal.signal(signal.SIGINT, signal.default_int_handler)
    model = lengthwise.load(folder)
    try:
        model.encode(["the ferry waits " * 60] * 1_000_000, show_progress_bar=True)
    except KeyboardInterrupt:
        print(model.encode("again").shape)
    """
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command(script, minilm_folder), **pipes) as process:
        try:
            assert "/1,000,000 items" in process.stderr.readline()
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=PATIENCE)[0] == "(384,)\n"
        finally:
            process.kill()


@pytest.mark.parametrize("restarts_openmp", ["TRUE", "FALSE"])
def test_a_forked_child_is_told_to_load_its_own(minilm_folder, restarts_openmp, monkeypatch):
    # Importing scikit-learn sets it to FALSE.
    monkeypatch.setenv("KMP_INIT_AT_FORK", restarts_openmp)
    script = """
    model = lengthwise.load(folder)
    texts = ["the ferry waits " * 20] * 8
    expected = model.encode(texts)
    unfinished = model.imap(texts)
    next(unfinished)
    model.encode(texts)  # After which no batch is running, and so none holds a lock.
    if os.fork() == 0:
        try:
            model.encode("a")
        except RuntimeError as error:
            print(error)
        del model, unfinished
        np.testing.assert_allclose(lengthwise.load(folder).encode(texts), expected, atol=1e-6)
        sys.stdout.flush()
        # As multiprocessing does. An OpenMP that was not restarted crashes any child's plain exit.
        (sys.exit if os.environ["KMP_INIT_AT_FORK"] == "TRUE" else os._exit)(0)
    assert os.wait()[1] == 0
    assert len(list(unfinished)) == 7
    """
    assert "before the process forked" in python(script, minilm_folder)


def test_python_may_exit_while_daemon_threads_are_calling(folder):
    script = """
    import itertools, threading
    model = lengthwise.load(folder)
    running = threading.Barrier(5)
    def call(items):
        model.infer([1])
        running.wait()
        while True:
            model.map(items)
    for count in (1, 1, 5000, 5000):
        threading.Thread(target=call, args=([np.ones(9)] * count,), daemon=True).start()
    unfinished = model.imap(itertools.repeat([1]))
    next(unfinished)
    running.wait()
    print("done")
    """
    assert python(script, folder) == "done\n"


def test_another_pytorch_is_named_with_the_fix(folder):
    script = """
    import importlib.metadata
    importlib.metadata.version = lambda name: "2.140.0"
    try:
        lengthwise.load(folder)
    except lengthwise.LoadError as error:
        print(error)
    """
    assert f"2.140.0 is installed. Run: pip install 'torch=={TORCH_SERIES}.*'" in python(
        script, folder
    )


def test_the_wheel_asks_for_the_pytorch_that_it_is_built_against():
    extras = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    for extra in ("run", "export"):
        assert f"torch=={TORCH_SERIES}.*" in extras["optional-dependencies"][extra]
    assert f"- libtorch={TORCH_SERIES}." in (REPOSITORY / "environment.yml").read_text()
