"""`./run` and its set-up, in a scratch checkout whose installers only record their calls."""

import hashlib
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

# Like the real one, it leaves a Python in the prefix. A file named `interrupt` makes it fail late.
INSTALLER = """#!/bin/bash
echo "${0##*/} $1" >>"$CALLS"
while [[ $1 != --prefix ]]; do shift; done
mkdir -p "$2/bin"
printf '#!/bin/bash\\n[[ $1 != -m ]] || echo pip >>"$CALLS"\\n' >"$2/bin/python"
chmod +x "$2/bin/python"
[[ ! -e $HOME/interrupt ]]
"""

# All that set-up may assume of a fresh machine.
SYSTEM_PROGRAMS = (
    *("bash", "cat", "chmod", "curl", "dirname", "flock", "head", "mkdir", "mktemp"),
    *("mv", "readlink", "rm", "sha256sum", "uname", "wget"),
)


@dataclass
class Machine:
    home: Path
    checkout: Path

    def install(self, name: str) -> None:
        (self.home / "bin" / name).write_text(INSTALLER)
        (self.home / "bin" / name).chmod(0o755)

    def publish_micromamba(self, content: str = INSTALLER) -> None:
        if not shutil.which("curl"):
            pytest.skip("only curl reads file: addresses")
        (self.home / "micromamba-linux-64").write_text(content)
        checksum = hashlib.sha256(INSTALLER.encode()).hexdigest()
        script = self.checkout / "tools/fetch-micromamba"
        script.write_text(re.sub(r"\b[0-9a-f]{64}\b", checksum, script.read_text()))
        # A mirror that vouches for itself is not believed.
        own = hashlib.sha256(content.encode()).hexdigest()
        (self.home / "micromamba-linux-64.sha256").write_text(own)

    def run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        (self.home / "calls").write_text("")
        variables = {
            "CALLS": str(self.home / "calls"),
            "HOME": str(self.home),
            "MICROMAMBA_RELEASE_URL": self.home.as_uri(),
            "PATH": str(self.home / "bin"),
        }
        command = [str(self.checkout / "run"), *arguments]
        return subprocess.run(
            command, cwd=self.home, env=variables, capture_output=True, text=True, timeout=60
        )

    def set_up(self) -> list[str]:
        """The installer calls that the next command makes."""
        result = self.run("exec", "bash", "-c", ":")
        assert result.returncode == 0, result.stderr
        return (self.home / "calls").read_text().splitlines()


@pytest.fixture
def machine(tmp_path: Path) -> Machine:
    checkout = tmp_path / "checkout"
    shutil.copytree(ROOT / "tools", checkout / "tools")
    for name in ("run", "environment.yml", "pyproject.toml"):
        shutil.copy(ROOT / name, checkout)
    (tmp_path / "bin").mkdir()
    for name in SYSTEM_PROGRAMS:
        if program := shutil.which(name):
            (tmp_path / "bin" / name).symlink_to(program)
    return Machine(tmp_path, checkout)


@pytest.mark.parametrize("installer", ["micromamba", "mamba", "conda"])
def test_sets_up_once_with_the_installer_at_hand(machine: Machine, installer: str) -> None:
    machine.install(installer)
    assert machine.set_up() == [f"{installer} env", "pip"]
    assert machine.set_up() == []


def test_downloads_micromamba_when_there_is_no_installer(machine: Machine) -> None:
    machine.publish_micromamba()
    assert machine.set_up() == ["micromamba env", "pip"]


def test_a_damaged_download_is_neither_run_nor_kept(machine: Machine) -> None:
    machine.publish_micromamba(INSTALLER + "# damaged\n")
    result = machine.run("build")
    assert result.returncode == 1
    assert "expected SHA-256" in result.stderr
    assert (machine.home / "calls").read_text() == ""
    assert list(machine.checkout.glob(".cache/micromamba*")) == []


def test_a_failed_download_says_what_to_do(machine: Machine) -> None:
    result = machine.run("build")
    assert result.returncode == 1
    assert "install micromamba, mamba or conda" in result.stderr


@pytest.mark.parametrize(
    ("file", "calls"),
    [("environment.yml", ["micromamba install", "pip"]), ("pyproject.toml", ["pip"])],
)
def test_an_edit_redoes_what_depends_on_it(machine: Machine, file: str, calls: list[str]) -> None:
    machine.install("micromamba")
    machine.set_up()
    with (machine.checkout / file).open("a") as edited:
        edited.write("# edited\n")
    assert machine.set_up() == calls


def test_an_interrupted_set_up_starts_afresh(machine: Machine) -> None:
    machine.install("micromamba")
    (machine.home / "interrupt").touch()
    assert machine.run("build").returncode == 1
    (machine.home / "interrupt").unlink()
    (machine.checkout / ".cache/env/half-written").touch()
    assert machine.set_up() == ["micromamba env", "pip"]
    assert not (machine.checkout / ".cache/env/half-written").exists()


def test_a_moved_checkout_drops_what_holds_the_old_path(machine: Machine) -> None:
    machine.install("micromamba")
    machine.set_up()
    (machine.checkout / "build").mkdir()
    machine.checkout = machine.checkout.rename(machine.home / "moved")
    assert machine.set_up() == ["micromamba env", "pip"]
    assert not (machine.checkout / "build").exists()


def test_exec_keeps_the_directory_the_output_and_the_status(machine: Machine) -> None:
    machine.install("micromamba")
    result = machine.run("exec", "bash", "-c", 'echo "$PWD" "$CXX"; exit 7')
    assert result.stdout == f"{machine.home} {machine.checkout}/.cache/env/bin/g++\n"
    assert result.returncode == 7


def test_an_unknown_command_installs_nothing(machine: Machine) -> None:
    result = machine.run("biuld")
    assert result.returncode == 1
    assert "unknown command 'biuld'" in result.stderr
    assert not (machine.checkout / ".cache").exists()
