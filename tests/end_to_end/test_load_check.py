"""The load-time check finds the models whose answers batching would change."""

import json
import shutil

import numpy as np
import pytest
import torch
from serving import (
    Served,
    assert_close,
    check_folders,
    in_batches_of,
    run_program,
    write_model,
)
from torch import Tensor, nn
from toy_models import floats, noise

torch.manual_seed(0)


def annotation(output: str = "l_t", *, dtype="float32", mask=False, length="max: 24") -> str:
    derived = f", {{name: mask, dtype: {dtype}, shape: [b, l_t], derive: mask}}" if mask else ""
    return f"""
inputs: [{{name: x, dtype: {dtype}, shape: [b, l_t]}}{derived}]
outputs: [{{name: y, dtype: {dtype}, shape: "(b{output and ", "}{output})"}}]
lengths: {{l_t: {{{length}}}}}
"""


class OneChannel(nn.Module):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x[:, None])[:, 0]


class Bidirectional(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(1, 2, batch_first=True, bidirectional=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.lstm(x[:, :, None])[0].sum(2)


class Attention(nn.Module):
    """Right under padding, but for rounding."""

    def __init__(self) -> None:
        super().__init__()
        self.widen, self.mix = nn.Linear(1, 32), nn.Linear(32, 32)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        cells = self.widen(x[:, :, None].to(self.widen.weight.dtype)).sin()
        scores = (self.mix(cells) @ cells.transpose(1, 2)).masked_fill(mask[:, None] == 0, -1e4)
        return self.mix(scores.softmax(2) @ cells).to(x.dtype)


def plain_mean(x: Tensor) -> Tensor:
    return x.mean(1)


def ignores_its_mask(x: Tensor, mask: Tensor) -> Tensor:
    return x.mean(1)


def last_column(x: Tensor) -> Tensor:
    return x[:, -1]


def counts_columns(x: Tensor) -> Tensor:
    return x + torch.arange(x.size(1))


def nan_from_padding(x: Tensor, mask: Tensor) -> Tensor:
    return (x / x * mask).sum(1)


def leaks_when_much_is_padding(x: Tensor, mask: Tensor) -> Tensor:
    return x + ((1 - mask).sum(1, keepdim=True) > 20)


def leaks_by_one_step(x: Tensor, mask: Tensor) -> Tensor:
    return x + ((1 - mask).sum(1, keepdim=True) == 1)


def mislabels_the_most_padded(x: Tensor, mask: Tensor) -> Tensor:
    return ((x > 0) ^ ((1 - mask).sum(1, keepdim=True) == 23)).long()


def leaks_a_little(x: Tensor) -> Tensor:
    return x * (1 + 1e-4 * x.size(1))


def subtracts_batch_mean(x: Tensor) -> Tensor:
    return x - x.mean(0)


def decibels(x: Tensor) -> Tensor:
    return 10 * torch.log10((x * x).cumsum(1) + x.abs().amax(1, keepdim=True) ** 2)


def floors_at_the_batchs_peak(x: Tensor) -> Tensor:
    level = decibels(x)
    return torch.max(level, level.max() - 80)


def floors_at_the_rows_peak(x: Tensor) -> Tensor:
    level = decibels(x)
    return torch.max(level, level.amax(1, keepdim=True) - 80)


def nan_when_quiet(x: Tensor) -> Tensor:
    return x * (x.abs().amax(1, keepdim=True) - 1e-4).sqrt()


def checks_its_range(x: Tensor) -> Tensor:
    if bool((x < 1).any()):
        raise ValueError("out of range")
    return x.log()


def drops_out(x: Tensor) -> Tensor:
    return nn.functional.dropout(x, 0.5, training=True)


def squeezes(x: Tensor) -> Tensor:
    return x.sum(1, keepdim=True).squeeze()


def reduces_the_batch(x: Tensor) -> Tensor:
    return x.sum().reshape(1)


def fixed_length(x: Tensor) -> Tensor:
    return x + torch.ones(int(x.size(1)))


def up_to_sixteen(x: Tensor) -> Tensor:
    return x + torch.ones(16)[: x.size(1)]


def needs_a_marker(x: Tensor) -> Tensor:
    if bool((x[:, 0] != 5).any()):
        raise ValueError("a row must start with the marker")
    return x.cumsum(1)


def needs_two_rows(x: Tensor) -> Tensor:
    """Refuses one row in the words of a compiled package's own check."""
    if x.size(0) < 2:
        raise ValueError("dim value is too small at 0, expected it to be >= 2, but got: 1")
    return x.cumsum(1)


def counts_on_a_gpu(x: Tensor) -> Tensor:
    return x + torch.arange(x.size(1), device="cuda")


def counts_on_another_device(x: Tensor) -> Tensor:
    return x + torch.arange(x.size(1), device="meta")


def five_wide_mean(x: Tensor) -> Tensor:
    return (x @ torch.ones(5)).mean(1)


FIVE_WIDE = annotation("").replace("shape: [b, l_t]", "shape: [b, l_t, m_width]")
EDGES = OneChannel(nn.Conv1d(1, 4, 3, padding=1), nn.Conv1d(4, 1, 3, padding=1))

LEAKY = {
    "group_norm": (OneChannel(nn.Conv1d(1, 2, 1), nn.GroupNorm(1, 2)), annotation()),
    "convolution_edges": (EDGES, annotation()),
    "unpacked_lstm": (Bidirectional(), annotation()),
    "shifted_positions": (counts_columns, annotation(length="max: 24, side: pre")),
    "last_column": (last_column, annotation("")),
    "plain_mean": (plain_mean, annotation("")),
    "ignored_mask": (ignores_its_mask, annotation("", mask=True)),
    "new_nan": (nan_from_padding, annotation("", mask=True)),
    "many_steps": (leaks_when_much_is_padding, annotation(mask=True)),
    "one_step": (leaks_by_one_step, annotation(mask=True)),
    "one_row_of_labels": (
        mislabels_the_most_padded,
        annotation(mask=True).replace("y, dtype: float32", "y, dtype: int64"),
    ),
    "slight": (leaks_a_little, annotation()),
}

SOUND = {
    "float32": (Attention(), annotation("l_t, 32", mask=True)),
    "float16": (Attention().half(), annotation("l_t, 32", mask=True, dtype="float16")),
    "bfloat16": (Attention().bfloat16(), annotation("l_t, 32", mask=True, dtype="bfloat16")),
    "bfloat16_inside": (Attention().bfloat16(), annotation("l_t, 32", mask=True)),
    "tolerated": (leaks_a_little, annotation() + "check: {tolerance: 0.01}"),
    "single_rows": (reduces_the_batch, annotation("") + "batching: {max_rows: 1}"),
    "filled": (needs_two_rows, annotation() + "batching: {min_rows: 2}"),
    "with_examples": (needs_a_marker, annotation()),
    "row_floor": (floors_at_the_rows_peak, annotation()),
    "quiet_nan": (nan_when_quiet, annotation()),
    "ranged": (checks_its_range, annotation().replace("l_t]", "l_t], range: [1, 5], pad: 1")),
    "unbounded": (counts_columns, annotation(length="max: 2000000000") + "batching: {max_rows: 2}"),
}

OTHERS = {
    "batch_mean": (subtracts_batch_mean, annotation()),
    "batch_floor": (floors_at_the_batchs_peak, annotation()),
    "dropout": (drops_out, annotation()),
    "squeezed": (squeezes, annotation("")),
    "reduced": (reduces_the_batch, annotation("")),
    "unfilled": (needs_two_rows, annotation()),
    "fixed_gpu": (counts_on_a_gpu, annotation()),
    "fixed_device": (counts_on_another_device, annotation()),
    "too_long": (up_to_sixteen, annotation()),
    "wrong_type": (plain_mean, annotation("").replace("y, dtype: float32", "y, dtype: int64")),
    "wrong_arity": (plain_mean, annotation("", mask=True)),
    "without_examples": (needs_a_marker, annotation()),
    "unknown_width": (five_wide_mean, FIVE_WIDE + in_batches_of(2)),
    "known_width": (five_wide_mean, FIVE_WIDE),
}


def write_examples(folder, *rows):
    (folder / "examples.jsonl").write_text("".join(json.dumps({"x": x}) + "\n" for x in rows))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for name, (module, text) in {**LEAKY, **SOUND, **OTHERS}.items():
        write_model(root / name, module, text)
    write_model(root / "traced", fixed_length, annotation(), trace=torch.ones(1, 8))
    write_examples(root / "with_examples", [5, 1, 2, 3, 4, 5, 6], [5, 7, 8])
    write_examples(root / "known_width", noise(9, 5).tolist(), noise(4, 5).tolist())
    return root


@pytest.fixture(scope="module")
def verdicts(models):
    return check_folders(models, memory_mib=4096)


def copy_model(source, target, more_annotation=""):
    shutil.copytree(source, target)
    with (target / "model.yaml").open("a") as file:
        file.write(more_annotation)
    return target


@pytest.fixture(scope="module")
def server(models, tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    for name in ("plain_mean", "batch_mean", "batch_floor"):
        copy_model(models / name, root / name, in_batches_of(2))
    copy_model(root / "plain_mean", root / "allowed", "check: {on_mismatch: allow}")
    for name in ("unknown_width", "filled"):
        copy_model(models / name, root / name)
    with Served(root) as server:
        yield server


@pytest.mark.parametrize("model", [*LEAKY, "known_width"])
def test_padding_that_leaks_is_found(verdicts, model):
    assert "padding changes answers: output 'y' is off by" in verdicts[model]


@pytest.mark.parametrize("model", SOUND)
def test_a_sound_model_raises_no_alarm(verdicts, model):
    assert verdicts[model].startswith("ok"), verdicts[model]


@pytest.mark.parametrize(
    ("model", "fragments"),
    [
        ("batch_mean", ["rows of a batch affect each other"]),
        ("batch_floor", ["rows of a batch affect each other", "scale, its own being 1e-05"]),
        ("dropout", ["not repeatable", "eval()"]),
        ("squeezed", ["output 'y'", "1 row"]),
        ("reduced", ["output 'y'", "(b) must have size 4", "max_rows: 1"]),
        ("unfilled", ["1 row", "min_rows: 2"]),
        ("fixed_gpu", ["export it on the device that will serve it"]),
        ("fixed_device", ["export it on the device that will serve it"]),
        ("too_long", ["l_t=24", "set min and max"]),
        ("traced", ["l_t=", "size of tensor"]),
        ("wrong_type", ["output 'y'", "must be int64, got float32"]),
        ("wrong_arity", ["forward(x) takes 1", "make 2"]),
        ("without_examples", ["must start with the marker", "examples.jsonl"]),
        ("with_examples", ["checked on the folder's examples"]),
        ("unknown_width", ["not compared", "examples.jsonl"]),
        ("unbounded", ["did not try lengths past"]),
    ],
)
def test_each_finding_has_its_own_message(verdicts, model, fragments):
    for fragment in fragments:
        assert fragment in verdicts[model]


def test_a_lone_row_is_filled_up_to_min_rows(server):
    assert_close(server.infer("filled", {"x": noise(5)})["y"], noise(5).cumsum())
    assert server.count("batch_rows_sum", "filled") == 1


def test_isolate_batches_only_equal_lengths_and_says_so(server):
    rows = [floats(1, 1), noise(4), floats(3, 5), noise(4, seed=1)]
    answers = server.infer_all("plain_mean", [{"x": x} for x in rows])
    assert_close(np.array([outputs["y"] for outputs in answers]), [x.mean() for x in rows])
    assert server.count("batches_total", "plain_mean") == 2
    assert server.count("mixing", "plain_mean", mode="equal_lengths") == 1
    assert server.count("check_error", "plain_mean") > 0.1
    assert "output 'y' is off by" in server.properties("plain_mean")["check"]
    server.wait_for_log(r"warning.*'plain_mean'.*only equal lengths share a batch")


def test_isolate_runs_rows_alone_if_they_affect_each_other(server):
    assert not server.infer("batch_mean", {"x": noise(2, 5)})["y"].any()
    assert server.count("batches_total", "batch_mean") == 2


def test_a_quiet_row_keeps_its_answer_beside_a_loud_one(server):
    x = np.stack([noise(5), noise(5) * 1e-6])
    assert_close(server.infer("batch_floor", {"x": x})["y"], decibels(torch.from_numpy(x)))


def test_scaled_rows_stay_in_their_range(verdicts):
    assert "rejects" not in verdicts["ranged"]


def test_isolate_runs_rows_alone_if_the_check_found_nothing_to_run(server):
    rows = [noise(2, 5), noise(9, 5)]
    answers = server.infer_all("unknown_width", [{"x": x} for x in rows])
    for x, outputs in zip(rows, answers, strict=True):
        assert_close(outputs["y"], x.sum(1).mean())
    server.wait_for_log(r"warning.*'unknown_width'.*each row runs alone")


def test_allow_batches_all_the_same(server):
    short, _ = server.infer_all("allowed", [{"x": floats(1, 1)}, {"x": noise(4)}])
    assert short["y"] == 0.5


@pytest.mark.parametrize(
    ("model", "reason"),
    [("plain_mean", "padding changes answers"), ("unknown_width", "examples.jsonl")],
)
def test_refuse_stops_the_start(models, tmp_path, model, reason):
    folder = copy_model(models / model, tmp_path / "strict", "check: {on_mismatch: refuse}")
    finished = run_program("serve", folder, "--grpc", "127.0.0.1:0", "--metrics", "off")
    assert finished.returncode == 1
    assert reason in finished.stderr.splitlines()[-1]


def test_the_check_can_be_turned_off(models):
    with Served(models / "plain_mean", "--check", "off") as server:
        assert server.properties("plain_mean")["mixing"] == "padded"
