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


def with_input(keys: str, length: str = "max: 32") -> str:
    return with_length(length).replace("outputs:", f"  - {{name: more, {keys}}}\noutputs:")


def with_indices(keys: str, length: str = "max: 32") -> str:
    return with_input(f"dtype: int64, shape: [b, l_t], {keys}", length)


def with_scores(keys: str) -> str:
    return changed("shape: [b]}", f"shape: [b, 2], {keys}}}")


WINDOWS = "max: 32, overflow: windows, window: {overlap: 8, align: 2, max_total: 99}"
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
    "newer_format": (changed("format: 1", "format: 3"), 1, "upgrade"),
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
    "mixing": (CLEAN + "batching:\n  mixing: equal_length", 12, "did you mean 'equal_lengths'"),
    "integer_bias": (changed("e: mask}", "e: additive_mask}"), 5, "use a floating dtype"),
    "padded_mask": (changed("e: mask}", "e: padding_mask, pad: 0}"), 5, "remove pad"),
    "shapeless_mask": (with_input("dtype: bool, derive: padding_mask"), 6, "needs a shape"),
    "flat_mask": (with_input("dtype: bool, shape: [b], derive: padding_mask"), 6, "length axis"),
    "no_multiple": (with_length("max: 32, multiple_of: 0"), 10, "multiple_of must be from 1"),
    "odd_max": (with_length("max: 32, multiple_of: 5"), 10, "use 30 or 35"),
    "odd_min": (with_length("min: 6, max: 32, multiple_of: 4"), 10, "use 4 or 8"),
    "min_of_one": (with_length("min: 1, max: 32, multiple_of: 4"), 10, "min 1 is not a multiple"),
    "odd_pad_to": (with_length("max: 32, pad_to: 34, multiple_of: 4"), 10, "pad_to 34 is not"),
    "odd_padding": (with_length("max: 32, pad_multiple: 6, multiple_of: 4"), 10, "use 4 or 8"),
    "odd_windows": (with_length(WINDOWS + ", multiple_of: 4"), 10, "align 2 is not a multiple"),
    "unknown_bound": (with_indices("range: [0, l_tt]"), 6, "did you mean 'l_t'"),
    "float_indices": (changed("float32", "float32, range: [0, l_t]"), 4, "only integers"),
    "cut_indices": (with_indices("range: [0, l_t]", "max: 32, overflow: keep_head"), 6, "overflow"),
    "windowed_indices": (with_indices("range: [0, l_t]", WINDOWS), 6, "overflow"),
    "index_pad": (with_indices("range: [0, l_t], pad: 1"), 6, "not below l_t at its min of 1"),
    "index_default": (with_indices("range: [0, l_t], default: 1"), 6, "default has the value 1"),
    "nothing_to_index": (with_indices("range: [0, l_t]", "min: 0, max: 32"), 6, "raise that min"),
    "source_key": (CLEAN + "source:\n  revison: abc", 12, "did you mean 'revision'"),
    "text_key": (CLEAN + "text:\n  lowercase: true", 12, "did you mean 'lower_case'"),
    "no_tokens": (CLEAN + "text:\n  max_tokens: 0", 12, "at least 1"),
    "bare_prompt": (CLEAN + "text:\n  prompts:\n    query:", 13, 'write "" for none'),
    "default_prompt": (CLEAN + "text: {prompts: {query: q}, default_prompt: qury}", 11, "'query'"),
    "few_labels": (with_scores("labels: [a]"), 8, "needs 2 labels"),
    "scalar_labels": (changed("shape: [b]}", "shape: [b], labels: [a]}"), 8, "fixed size"),
    "input_labels": (changed("float32", "float32, labels: [a]"), 4, "outputs only"),
    "activation": (with_scores("activation: softmx"), 8, "did you mean 'softmax'"),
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
