"""Module files that do not fit this machine, this PyTorch or their annotation."""

import json
import zipfile
from pathlib import Path

import pytest
import torch
import yaml
from serving import check_folders, run_program

from harness.eager import EagerEmbedder

IDS = [101, 2023, 102]
OLD_TORCH = {"LENGTHWISE_TORCH_VERSION": "2.3.0"}


def repack(source: Path, target: Path, metadata: dict[str, str], *, with_code: bool) -> None:
    """Without its code, a package can be judged only by what it says about itself."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            data = old.read(name) if with_code or not name.endswith(".so") else b"no code"
            if name.endswith("metadata.json"):
                data = json.dumps(json.loads(data) | metadata)
            new.writestr(name, data)


@pytest.fixture(scope="module")
def verdicts(package_export, tmp_path_factory):
    folder, reference = package_export.folder, EagerEmbedder(package_export.source)
    root, real = tmp_path_factory.mktemp("models"), folder / "model.pt2"

    def add(name: str, package: Path | None = None, longest: int = 4, **changes) -> Path:
        annotation = yaml.safe_load((folder / "model.yaml").read_text())
        annotation |= {
            "lengths": {"l_tok": {"max": longest}},
            "batching": {"max_rows": 4},
            "text": {},
        }
        (root / name).mkdir()
        (root / name / "model.yaml").write_text(yaml.safe_dump(annotation | changes))
        if package:
            (root / name / "model.pt2").symlink_to(package)
        return root / name / "model.pt2"

    for name, metadata in {
        "machine": {"AOTI_MACHINE": "riscv64"},
        "instructions": {"AOTI_CPU_ISA": "AVX2 AVX99"},
        "device": {"AOTI_DEVICE_KEY": "cuda", "AOTI_COMPUTE_CAPABILITY": "90"},
        "old_and_unloadable": OLD_TORCH,
    }.items():
        repack(real, add(name), metadata, with_code=False)
    add("second_fits", module=["../machine/model.pt2", str(real)])

    old = add("old_without_references")
    repack(real, old, OLD_TORCH, with_code=True)
    for name, factor in {"old_and_right": 1, "old_and_wrong": 1.01}.items():
        outputs = {"embedding": (factor * reference(IDS)).tolist()}
        record = {"inputs": {"input_ids": IDS}, "outputs": outputs}
        add(name, old).with_name("reference.jsonl").write_text(json.dumps(record))

    add("missing")
    with real.open("rb") as package:
        add("truncated").write_bytes(package.read(300_000))
    add("pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    torch.save({"weight": torch.ones(1)}, add("weights"))
    torch.export.save(torch.export.export(torch.nn.ReLU(), (torch.ones(1),)), add("uncompiled"))

    inputs = yaml.safe_load((folder / "model.yaml").read_text())["inputs"]
    add("fewer_inputs", real, inputs=inputs[:-1])
    add("other_type", real, inputs=[*inputs[:-1], inputs[-1] | {"dtype": "int32"}])
    add("other_layout", real, layout="padded")
    return check_folders(root, "--device", "cpu")


@pytest.mark.parametrize(
    ("model", "fragments"),
    [
        ("machine", ["compiled for 'riscv64'", "--recompile"]),
        ("instructions", ["lacks avx99", "--recompile"]),
        ("device", ["compiled for 'cuda'", "--device cpu"]),
        ("old_and_unloadable", ["PyTorch '2.3.0'", "--recompile"]),
        ("old_without_references", ["PyTorch '2.3.0'", "no reference.jsonl", "--recompile"]),
        ("old_and_wrong", ["PyTorch '2.3.0'", "'embedding' is off by", "--recompile"]),
        ("missing", ["model.pt2 is not a file", "check `module`"]),
        ("truncated", ["truncated or damaged"]),
        ("pointer", ["git lfs pull"]),
        ("weights", ["torch.save"]),
        ("uncompiled", ["has not been compiled"]),
        ("fewer_inputs", ["takes 5 tensors", "lists 4 inputs"]),
        ("other_type", ["unmatched dtype"]),
        ("other_layout", ["layout: packed"]),
    ],
)
def test_each_misfit_has_its_own_message(verdicts, model, fragments):
    assert verdicts[model].startswith("FAIL")
    for fragment in fragments:
        assert fragment in verdicts[model]


@pytest.mark.parametrize("model", ["old_and_right", "second_fits"])
def test_a_package_that_works_here_is_used(verdicts, model):
    assert verdicts[model].startswith("ok"), verdicts[model]


def test_a_gpu_that_is_not_there_is_an_error_and_not_a_fallback(minilm_folder):
    finished = run_program(
        "check", minilm_folder, "--device", "cuda", env={"CUDA_VISIBLE_DEVICES": ""}
    )
    assert finished.returncode == 1
    assert "--device cpu" in finished.stdout
