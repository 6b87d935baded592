"""Mistakes in a model folder are reported with their place, and harmless variations are read."""

import re
import shutil

import pytest
from serving import check_folders, run_program, write_model
from toy_models import sums

CLEAN = """\
format: 1
module: model.pt
inputs:
  - {name: x, dtype: float32, shape: [b, l_t]}
  - {name: mask, dtype: int64, shape: [b, l_t], derive: mask}
outputs:
  - {name: sums, dtype: float32, shape: [b, l_t]}
  - {name: mean, dtype: float32, shape: [b]}
lengths:
  l_t: {max: 32}
"""


def changed(old: str, new: str) -> str:
    assert old in CLEAN
    return CLEAN.replace(old, new, 1)


def with_length(keys: str) -> str:
    return changed("max: 32", keys)


def with_formula(formula: str) -> str:
    return changed("shape: [b]}", "shape: [b, l_new]}") + f"  l_new: {{formula: '{formula}'}}"


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(30))
MANY_INPUTS = "".join(f"  - {{name: x{i}, dtype: float32, shape: [b]}}\n" for i in range(1024))

# The text, the line to blame, and words that the message must have.
MISTAKES = {
    "unknown_key": (changed("lengths:", "lenghts:"), 9, "did you mean 'lengths'"),
    "unknown_inner_key": (changed("derive:", "derived:"), 5, "did you mean 'derive'"),
    "no_space": (with_length("max:32"), 10, "space after the colon"),
    "repeated_key": (CLEAN + "module: other.pt", 11, "comes twice"),
    "tabs": (changed("  l_t:", "\tl_t:"), 10, "not tabs"),
    "no_break_space": (changed("l_t: {", "l_t:\u00a0{"), None, "line 10 has a no-break space"),
    "unclosed": (with_length("max: [32"), 10, "not valid YAML"),
    "newer_format": (changed("format: 1", "format: 2"), 1, "upgrade"),
    "empty": ("", 1, "needs a list of inputs"),
    "type": (changed("float32", "flaot32"), 4, "flaot32"),
    "axis": (changed("[b, l_t]", "[b, t]"), 4, "'t'"),
    "bare_shape": (changed("[b, l_t]", "(b, l_t)"), 4, "in quotes"),
    "no_range": (changed("float32", "int64"), 4, "range: any"),
    "pad_out_of_range": (changed("float32", "int64, range: [1, 9]"), 4, "outside its range"),
    "pad_too_wide": (changed("float32", "int8, range: any, pad: 300"), 4, "does not fit int8"),
    "pad_list": (changed("float32", "float32, pad: [1, 2]"), 4, "pad must be a scalar"),
    "no_max": (with_length("min: 2"), 10, "max: N"),
    "min_over_max": (with_length("min: 9, max: 3"), 10, "below min"),
    "fraction": (with_length("max: 3.5"), 10, "whole number"),
    "side": (with_length("max: 32, side: left"), 10, "post, pre"),
    "lone_window": (with_length("max: 32, overflow: windows"), 10, "go together"),
    "unused_length": (CLEAN + "  l_tt: {max: 3}", 11, "did you mean 'l_t'"),
    "new_length": (changed("shape: [b]}", "shape: [b, l_new]}"), 9, "formula"),
    "formula": (with_formula("l_t / 2"), 11, "//"),
    "layout": (CLEAN + "layout: packd", 11, "did you mean 'packed'"),
    "unitless_wait": (CLEAN + "batching:\n  max_wait: 5", 12, "with a unit"),
    "least_rows": (CLEAN + "batching:\n  min_rows: 5\n  max_rows: 4", 12, "to max_rows"),
    "no_rows": (CLEAN + "batching:\n  max_rows: 0", 12, "from 1 to"),
    "thresholds": (CLEAN + "batching:\n  thresholds: {l_x: [4]}", 12, "l_x"),
    "on_mismatch": (CLEAN + "check:\n  on_mismatch: ignore", 12, "isolate, refuse, allow"),
    "tolerance": (CLEAN + "check:\n  tolerance: 0", 12, "above 0"),
    "deep": (CLEAN + "check: " + "[" * 40 + "]" * 40, 11, "over 32 deep"),
    "very_deep": (CLEAN + "check: " + "[" * 1_000_000, 11, "not valid YAML"),
    "alias_loop": (CLEAN + "check: &loop [*loop]", 11, "over 32 deep"),
    "alias_growth": (ALIASES, None, "too many values"),
    "deep_formula": (with_formula("(" * 99 + "l_t" + ")" * 99), 11, "64 deep"),
    "long_formula": (with_formula("l_t" + " + 0" * 1100), 11, "4096 characters"),
    "many_axes": (changed("[b, l_t]", "[b, l_t" + ", 1" * 15 + "]"), 4, "16 axes"),
    "many_tensors": (changed("outputs:", MANY_INPUTS + "outputs:"), 1028, "1024 tensors"),
}

VARIATIONS = {
    "windows_editor": ("\ufeff" + CLEAN.replace("\n", "\r\n")).encode(),
    "old_mac": CLEAN.replace("\n", "\r").encode(),
    "utf16": CLEAN.encode("utf-16"),
    "spaced": ("---\n\n" + CLEAN.replace("\n", "  \n\n") + "...\n").encode(),
    "letter_case": CLEAN.replace("float32", "Float32").replace("e: mask}", "e: MASK}").encode(),
    "wire_types": CLEAN.replace("float32", "FP32").encode(),
    "whole_float": with_length("max: 32.0").encode(),
    "quoted": with_length('max: " 32 "').encode(),
    "text_shape": changed("[b, l_t]", '"(B, L_t)"').encode(),
    "no_module": changed("module: model.pt\n", "").encode(),
    "module_list": changed("model.pt", "[absent.pt2, model.pt]").encode(),
    "anchors": changed("- {name: x,", "- &x {name: x,")
    .replace("{name: sums, dtype: float32, shape: [b, l_t]}", "{<<: *x, name: sums}")
    .encode(),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("clean") / "sums", sums, CLEAN)


@pytest.fixture(scope="module")
def verdicts(clean, tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    texts = {name: text.encode() for name, (text, _, _) in MISTAKES.items()} | VARIATIONS
    texts |= {"large": CLEAN.encode() + b"#" * 2**22, "bad_example": CLEAN.encode()}
    for name, text in texts.items():
        (shutil.copytree(clean, root / name) / "model.yaml").write_bytes(text)
    (root / "bad_example" / "examples.jsonl").write_text('{"x": [1]}\n\n{"y": [1]}\n')
    return check_folders(root, memory_mib=1024)


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_reported_with_file_line_and_fix(verdicts, name):
    _, line, words = MISTAKES[name]
    place = re.search(rf"{name}/model\.yaml:(\d+): (.*)", verdicts[name])
    assert place, verdicts[name]
    assert words in place[2]
    assert line in (None, int(place[1])), verdicts[name]


@pytest.mark.parametrize("name", VARIATIONS)
def test_a_harmless_variation_is_read(verdicts, name):
    assert verdicts[name].startswith("ok"), verdicts[name]


def test_a_file_over_the_limit_is_refused(verdicts):
    assert "over the limit of 4 MiB" in verdicts["large"]


def test_a_bad_example_is_reported_with_its_line(verdicts):
    assert "examples.jsonl:3: there is no input 'y'" in verdicts["bad_example"]


def test_versions_may_share_one_model_yaml(clean, tmp_path):
    folder = tmp_path / "shared"
    for version in ("1", "3"):
        shutil.copytree(clean, folder / version, ignore=shutil.ignore_patterns("*.yaml"))
    shutil.copy(clean / "model.yaml", folder)
    finished = run_program("check", folder)
    assert re.findall(r"ok +model 'shared' version (\d)", finished.stdout) == ["1", "3"]


@pytest.mark.parametrize(
    ("file", "path", "words"),
    [
        ("other", "absent", "does not exist"),
        ("model.yaml", "model.yaml", "name the folder"),
        ("model.yml", ".", "rename it to model.yaml"),
        ("other", ".", "lengthwise-export"),
    ],
)
def test_a_path_that_holds_no_model_is_explained(tmp_path, file, path, words):
    (tmp_path / file).write_text(CLEAN)
    finished = run_program("serve", tmp_path / path, "--grpc", "127.0.0.1:0", "--metrics", "off")
    assert finished.returncode == 1
    assert words in finished.stderr
