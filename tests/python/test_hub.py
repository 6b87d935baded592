"""`lengthwise-export` against a hub of its own on loopback, through the hub's real client."""

import hashlib
import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
import yaml
from tiny_models import save_pretrained

from harness.minilm import exporter_command, exporter_environment

OLD, NEW = "a" * 40, "b" * 40
COMMITS = {"v1": OLD, "main": NEW, OLD: OLD, NEW: NEW}


class Hub(BaseHTTPRequestHandler):
    """Serves `server.folders`, by commit, under any model's name."""

    def do_GET(self):
        path = urlsplit(self.path).path.removeprefix("/api/models")
        action, revision, *file = path.split("/")[3:] or ("revision", "main")
        if revision not in COMMITS:
            return self.reply(404, b"", {"X-Error-Code": "RevisionNotFound"})
        commit = COMMITS[revision]
        files = {file.name: file.read_bytes() for file in self.server.folders[commit].iterdir()}
        if action == "resolve":
            if "gated" in self.path:
                return self.reply(403, b"", {"X-Error-Code": "GatedRepo"})
            tag = hashlib.sha1(files[file[0]]).hexdigest()
            return self.reply(200, files[file[0]], {"X-Repo-Commit": commit, "ETag": tag})
        listing = [
            {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            for name, data in files.items()
        ]
        info = {"id": "a/b", "sha": commit, "siblings": [{"rfilename": name} for name in files]}
        return self.reply(200, json.dumps(listing if action == "tree" else info).encode(), {})

    do_HEAD = do_GET  # noqa: N815

    def reply(self, status, body, headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))


@pytest.fixture
def export(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.folders = {
            OLD: save_pretrained(tmp_path / "old", hidden_size=8, num_hidden_layers=1),
            NEW: save_pretrained(tmp_path / "new"),
        }
        threading.Thread(target=hub.serve_forever).start()
        environment = exporter_environment() | {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": "0",
            "no_proxy": "127.0.0.1",
        }

        def run(name, *flags, **variables):
            command = exporter_command(name, tmp_path / "out", *flags)
            return subprocess.run(
                command, env=environment | variables, capture_output=True, text=True
            )

        yield run
        hub.shutdown()


def test_a_revision_is_pinned_and_recorded_with_the_other_choices(export, tmp_path):
    (tmp_path / "out").mkdir()
    for name in ("model.yaml", "program.pt2"):
        (tmp_path / "out" / name).write_text("from an earlier export")
    flags = ("--revision", "v1", "--pooling", "cls", "--overflow", "keep_tail", "--no-program")
    finished = export("some/model", *flags)
    assert finished.returncode == 0, finished.stderr
    settings = yaml.safe_load((tmp_path / "out" / "model.yaml").read_text())
    source = {"name": "some/model", "revision": OLD, "task": "embedding", "pooling": "cls"}
    assert settings["source"] == source
    assert settings["outputs"][0]["shape"] == ["b", 8]
    assert settings["lengths"]["l_tok"]["overflow"] == "keep_tail"
    assert not (tmp_path / "out" / "program.pt2").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["some/gated"], "is gated"),
        (["some/model", "--revision", "v9"], "no revision 'v9'"),
    ],
)
def test_the_hubs_reason_is_given(export, arguments, message):
    finished = export(*arguments)
    assert (finished.returncode, message in finished.stderr) == (1, True), finished.stderr


def test_a_model_that_is_cached_without_its_weights_is_called_that(export):
    assert "pass --pooling" in export("some/model").stderr
    finished = export("some/model", "--pooling", "cls", HF_HUB_OFFLINE="1")
    assert finished.returncode == 69
    assert "is cached without its weights" in finished.stderr
