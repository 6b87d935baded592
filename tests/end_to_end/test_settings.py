"""Flags, variables and server.yaml."""

import pytest
from serving import Served, run_program, write_model
from toy_models import SUMS, assert_sums, noise, sums

from harness.paths import REPOSITORY


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("models") / "sums", sums, SUMS)


def test_the_shipped_server_yaml_is_in_step():
    assert (REPOSITORY / "config" / "server.yaml").read_text() == run_program("settings").stdout


def test_the_reference_page_is_in_step():
    page = (REPOSITORY / "docs" / "settings.md").read_text()
    table = "".join(line for line in page.splitlines(keepends=True) if line.startswith("|"))
    assert table == run_program("settings", "--markdown").stdout


def test_the_defaults_listen_on_loopback_only():
    lines = run_program("settings").stdout.splitlines()
    assert {"grpc: 127.0.0.1:8001", "metrics: 127.0.0.1:8002", "health: off"} <= set(lines)


def test_the_shipped_server_yaml_is_read(folder):
    finished = run_program("check", folder, "--config", REPOSITORY / "config" / "server.yaml")
    assert finished.returncode == 0, finished.stderr


def test_a_flag_beats_a_variable_and_a_variable_beats_the_file(folder, tmp_path):
    file = tmp_path / "server.yaml"
    file.write_text("threads: 8\nworkers: 3\ncheck: off\noptimize_torchscript: off\n")
    variables = {
        "LENGTHWISE_CONFIG": str(file),
        "LENGTHWISE_THREADS": "4",
        "LENGTHWISE_WORKERS": "4",
        "LENGTHWISE_DEVICE": "",
        "LENGTHWISE_WORKER": "9",
    }
    with Served(folder, "--workers", "2", env=variables) as server:
        assert "cpu with 2 x 2 threads" in server.log()
        assert "not compared" in server.properties("sums")["check"]
        assert "did you mean 'LENGTHWISE_WORKERS'" in server.log()
        assert_sums(server.infer("sums", {"x": noise(3)}), noise(3))


@pytest.mark.parametrize(
    ("flags", "variables", "text", "words"),
    [
        (["--grpc", "8001"], {}, "", "--grpc must be HOST:PORT"),
        ([], {"LENGTHWISE_DRAIN_DELAY": "5"}, "", "LENGTHWISE_DRAIN_DELAY must be a time"),
        ([], {}, "\nworkers: many", "server.yaml:2: workers must be a whole number"),
        ([], {}, "wrokers: 1", "server.yaml:1: unknown key 'wrokers'"),
        ([], {}, "tls_cert: server.pem", "both tls_cert and tls_key"),
    ],
)
def test_a_bad_setting_names_its_source(folder, tmp_path, flags, variables, text, words):
    (tmp_path / "server.yaml").write_text(text)
    finished = run_program(
        "serve", folder, "--config", tmp_path / "server.yaml", *flags, env=variables
    )
    assert finished.returncode == 1
    assert words in finished.stderr


@pytest.mark.parametrize("arguments", [[], ["serve"], ["serve", ".", "--port", "1"]])
def test_arguments_that_cannot_be_parsed_exit_2(arguments):
    assert run_program(*arguments).returncode == 2


def test_the_file_beats_an_images_defaults(folder, tmp_path):
    (tmp_path / "server.yaml").write_text("http: off\n")
    image = {"LENGTHWISE_DEFAULT_HTTP": "127.0.0.1:0", "LENGTHWISE_DEFAULT_HEALTH": "127.0.0.1:0"}
    # An empty value counts as none.
    with Served(folder, "--http", "", "--config", tmp_path / "server.yaml", env=image) as server:
        assert "serving health on" in server.log()
        assert "HTTP" not in server.log()
