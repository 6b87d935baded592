"""The server's image serves what the exporter's writes. `tests/package/image` runs these."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from outside import TOKENS, assert_embedding, run, serving

USER = "10001:10001"
COMPILERS = {"cc", "c++", "gcc", "g++", "clang", "nvcc"}

# `docker run --read-only --tmpfs /tmp:OPTIONS`, which buildah has no flags for.
# Arguments: ROOT USER OPTIONS [SOURCE TARGET MODE]... -- COMMAND...
CONTAINER = """
PATH=/usr/sbin:/usr/bin:/sbin:/bin root=$1 user=$2 options=$3
shift 3
mount --bind -o ro "$root" "$root"
mount -t tmpfs -o "mode=1777,$options" tmpfs "$root/tmp"
mount -t proc proc "$root/proc"
mount -t sysfs -o ro sysfs "$root/sys"
mount --rbind /dev "$root/dev"
while [ "$1" != -- ]; do
  mount --bind -o "$3" "$1" "$root$2"
  shift 3
done
shift
exec chroot --userspec="$user" "$root" "$@"
"""


class Image:
    def __init__(self, name: str, tmp_options: str) -> None:
        self._tmp_options = tmp_options
        self.config = json.loads(run("buildah", "inspect", "--type", "image", name))["Docker"][
            "config"
        ]
        self._container = run("buildah", "from", "--pull-never", name).strip()
        self.root = Path(run("buildah", "mount", self._container).strip())

    def __enter__(self):
        return self

    def __exit__(self, *_) -> None:
        run("buildah", "rm", self._container)

    def command(self, *words, mounts=(), variables=()) -> list[str]:
        """Runs `words` with the image's user and variables. A mount is (source, target, mode)."""
        return [
            *(shutil.which("unshare"), "--mount", "/bin/sh", "-ec", CONTAINER, "container"),
            *(self.root, self.config["User"], self._tmp_options),
            *(*(part for mount in mounts for part in mount), "--"),
            *("env", "-i", *self.config["Env"], *variables, *words),
        ]

    def programs(self) -> set[str]:
        return {file.name for folder in ("bin", "sbin") for file in self.root.rglob(f"{folder}/*")}

    def is_healthy(self, variables=()) -> bool:
        kind, *check = self.config["Healthcheck"]["Test"]
        assert kind == "CMD"
        status = subprocess.run(self.command(*check, variables=variables)).returncode
        assert status in (0, 1)
        return status == 0

    def serving(self, models: Path, variables=()):
        words = [*self.config["Entrypoint"], *self.config["Cmd"]]
        return serving(
            *self.command(*words, mounts=[(models, "/models", "ro")], variables=variables)
        )


@pytest.fixture(scope="module")
def server():
    with Image(os.environ["SERVER_IMAGE"], "ro,noexec") as image:
        yield image


@pytest.fixture(scope="module")
def exporter():
    with Image(os.environ["EXPORTER_IMAGE"], "noexec") as image:
        yield image


@pytest.fixture(scope="module")
def models(exporter, tiny_bert, tmp_path_factory) -> Path:
    """Holds `tiny`, which the exporter's image wrote."""
    volumes = tmp_path_factory.mktemp("volumes")
    # As Docker does, start each volume with the owner and mode that the image gives its path.
    run("cp", "--archive", exporter.root / "models", exporter.root / "cache", volumes)
    shutil.copytree(tiny_bert, volumes / "cache" / "source")
    run("chmod", "-R", "a+rX", volumes / "cache" / "source")
    mounts = [(volumes / name, f"/{name}", "rw") for name in ("models", "cache")]
    words = [*exporter.config["Entrypoint"], "/cache/source", "/models/tiny"]
    run(*exporter.command(*words, mounts=mounts))
    return volumes / "models"


def test_the_server_answers_as_its_own_user_on_a_read_only_root(server, models, tiny_reference):
    assert (models / "tiny" / "graph.json").is_file()
    assert not server.is_healthy()
    with server.serving(models) as running:
        process = Path(f"/proc/{running.process.pid}")
        assert "Uid:\t10001\t10001" in (process / "status").read_text()
        assert os.statvfs(process / "root").f_flag & os.ST_RDONLY
        assert running.address == "0.0.0.0:8001"
        assert server.is_healthy()
        request = json.dumps({"input_ids": TOKENS})
        reply = run(*server.command("lengthwise-client", "infer", "--data", request))
        assert_embedding(json.loads(reply)["embedding"], tiny_reference(TOKENS))


def test_the_health_check_needs_no_certificate_token_or_port(server, models, tmp_path):
    folder = tmp_path / "models"
    shutil.copytree(models, folder)
    run(
        *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"),
        *("-keyout", folder / "key.pem", "-out", folder / "cert.pem"),
    )
    (folder / "token").write_text("a-token\n")
    run("chmod", "-R", "a+rX", folder)
    variables = [
        "LENGTHWISE_GRPC=0.0.0.0:9001",
        "LENGTHWISE_METRICS=off",
        "LENGTHWISE_TLS_CERT=/models/cert.pem",
        "LENGTHWISE_TLS_KEY=/models/key.pem",
        "LENGTHWISE_TLS_CLIENT_CA=/models/cert.pem",
        "LENGTHWISE_TOKEN_FILE=/models/token",
    ]
    with server.serving(folder, variables):
        assert server.is_healthy(variables)


def test_a_draining_server_is_unhealthy_even_without_a_health_port(server, models):
    variables = ["LENGTHWISE_HEALTH=off", "LENGTHWISE_DRAIN_DELAY=10s"]
    with server.serving(models, variables) as running:
        assert server.is_healthy(variables)
        running.process.terminate()
        running.process.stderr.readline()
        assert not server.is_healthy(variables)
        running.process.wait()


def test_the_server_has_no_compiler_and_no_python(server):
    names = server.programs()
    assert "lengthwise" in names
    assert not names & {*COMPILERS, "ld", "python", "python3"}


def test_only_the_exporter_for_cuda_has_a_compiler(exporter):
    """Both have a linker, on which conda-forge's Python depends."""
    has_cuda = (exporter.root / "opt/lengthwise/cuda").is_symlink()
    names = {name.removeprefix("x86_64-conda-linux-gnu-") for name in exporter.programs()}
    assert "lengthwise-export" in names
    assert bool(names & COMPILERS) == has_cuda


def test_the_exporter_has_the_servers_pytorch(server, exporter):
    version = run(*exporter.command("python", "-c", "import torch; print(torch.__version__)"))
    index = (server.root / "opt/lengthwise/licenses/README.md").read_text()
    assert f"torch | {version.strip().partition('+')[0]} |" in index


def test_both_name_their_user_by_number(server, exporter):
    assert server.config["User"] == exporter.config["User"] == USER
