"""The project's own lint rules, on scratch repositories."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))

from tools import layering, sources, tidy  # noqa: E402  (tools/ is not installed)


def write(root: Path, files: dict[str, str]) -> list[Path]:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return [Path(name) for name in files]


@pytest.mark.parametrize(
    ("path", "header", "allowed"),
    [
        ("core/runtime/a.cc", '"grpcpp/grpcpp.h"', False),
        ("core/padding/a.h", "<yaml-cpp/yaml.h>", False),
        ("core/padding/a.h", '"server/dispatch/metrics.h"', False),
        ("include/lengthwise/module.h", '"prometheus/counter.h"', False),
        ("core/engine/a.cc", '"ATen/core/Tensor.h"', False),
        ("include/lengthwise/client.h", "<c10/util/Half.h>", False),
        ("server/dispatch/a.cc", '"server/server.h"', False),
        ("server/grpc/a.cc", '"server/cli/logging.h"', False),
        ("config/a.cc", '"server/dispatch/codec.h"', False),
        ("local/a.cc", '"server/dispatch/codec.h"', False),
        ("python/native/a.cc", '"grpcpp/grpcpp.h"', False),
        ("server/dispatch/a.cc", '"ATen/core/Tensor.h"', False),
        ("server/dispatch/a.cc", '"proto/inference.pb.h"', False),
        ("server/a.cc", '"grpcpp/grpcpp.h"', False),
        ("server/cli/a.cc", '"google/protobuf/message.h"', False),
        ("server/cli/a.cc", '"core/engine/engine.h"', False),
        ("core/runtime/a.cc", '"core/model/model.h"', False),
        ("core/rows/a.cc", '"core/json/json.h"', False),
        ("core/unlisted/a.cc", '"core/base/time.h"', False),
        ("core/model/loading/a.cc", '"ATen/core/Tensor.h"', True),
        ("core/model/model.h", '"core/engine/engine.h"', False),
        ("core/model/model.cc", '"core/engine/engine.h"', True),
        ("server/grpc/a.cc", '"proto/inference.pb.h"', True),
        ("server/cli/a.cc", '"server/dispatch/codec.h"', True),
        ("core/padding/a.cc", '"ATen/core/Tensor.h"', True),
        ("client/a.cc", '"grpcpp/grpcpp.h"', True),
    ],
)
def test_layering(tmp_path: Path, path: str, header: str, allowed: bool) -> None:
    files = write(tmp_path, {path: f"#include {header}\n"})
    assert (layering.violations(tmp_path, files) == []) == allowed


def test_layering_follows_includes(tmp_path: Path) -> None:
    files = write(
        tmp_path,
        {
            "core/engine/a.cc": '#include "lengthwise/padder.h"\n',
            "include/lengthwise/padder.h": '#include "ATen/core/Tensor.h"\n',
        },
    )
    assert layering.violations(tmp_path, files) == [
        "core/engine/a.cc: includes ATen/core/Tensor.h through include/lengthwise/padder.h, "
        "but this part builds without LibTorch"
    ]


def test_changed_files_are_the_last_commit_and_the_work_since(tmp_path: Path) -> None:
    def commit(name: str) -> None:
        write(tmp_path, {name: ""})
        git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
        for arguments in (["init"], ["add", name], ["commit", "--no-gpg-sign", "-m", name]):
            subprocess.run([*git, *arguments], cwd=tmp_path, check=True, capture_output=True)

    commit("old.cc")
    assert sources.changed_files(tmp_path) == set()
    commit("edited.cc")
    commit("last.cc")
    write(tmp_path, {"edited.cc": "int x;", "new.cc": ""})
    assert sources.changed_files(tmp_path) == {Path("edited.cc"), Path("last.cc"), Path("new.cc")}


def test_tidy_takes_a_libtorch_file_only_for_a_change(tmp_path: Path) -> None:
    reader = '#include "b.h"\n'
    write(tmp_path, {"plain.cc": "", "a.cc": "", "b.cc": reader, "c.cc": reader, "b.h": ""})
    units = [tidy.Unit(Path("plain.cc"), "c++", ())]
    units += [tidy.Unit(Path(f"{name}.cc"), "c++", ("-isystem/torch/csrc",)) for name in "abc"]

    def chosen(*changed: str) -> list[str]:
        return [unit.path.stem for unit in tidy.select(tmp_path, units, set(map(Path, changed)))]

    assert chosen() == ["plain"]
    assert chosen("a.cc") == ["plain", "a"]
    assert chosen("b.h") == ["plain", "b"]
    assert chosen("b.h", "c.cc") == ["plain", "c"]


def test_tidy_finds_a_new_fault_in_the_header_of_a_clean_file(
    tmp_path: Path, capsys: pytest.CaptureFixture[str]
) -> None:
    shutil.copy(ROOT / ".clang-tidy", tmp_path)
    # <semaphore> parses only if the system's header folders are searched in the right order.
    source = '#include <semaphore>\n#include "a.h"\n'
    write(tmp_path, {"environment.yml": "", "a.cc": source, "a.h": "struct Good {};"})
    units = [tidy.Unit(Path("a.cc"), shutil.which("g++"), ("-std=c++20",))]
    assert tidy.check(tmp_path, units, jobs=1)
    write(tmp_path, {"a.h": "struct bad_name {};"})
    assert not tidy.check(tmp_path, units, jobs=1)
    assert "invalid case style for struct 'bad_name'" in capsys.readouterr().out


def test_tidy_precompiles_what_files_share_and_still_finds_faults(
    tmp_path: Path, capsys: pytest.CaptureFixture[str], monkeypatch: pytest.MonkeyPatch
) -> None:
    shutil.copy(ROOT / ".clang-tidy", tmp_path)
    source = '#include "a.h"\nbool Empty(const std::vector<int>& v) {{ return {}; }}\n'
    bodies = {"a.cc": "v.empty()", "b.cc": "v.size() == 0", "c.cc": "v.empty()"}
    files = write(tmp_path, {name: source.format(body) for name, body in bodies.items()})
    write(tmp_path, {"environment.yml": "", "a.h": "#include <vector>\n"})
    commands, run = [], subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda c, **o: commands.append(c) or run(c, **o))

    units = [tidy.Unit(file, shutil.which("g++"), ("-std=c++20",)) for file in files]
    assert not tidy.check(tmp_path, units, jobs=2)
    assert sum("-include-pch" in command for command in commands) == 3
    printed = capsys.readouterr().out
    assert "b.cc: FAILED" in printed
    assert "readability-container-size-empty" in printed
    assert "2 of 3 files are clean" in printed
