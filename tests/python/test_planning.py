"""What `lengthwise.export` works out and decides before it compiles."""

import inspect
import math
import re
from typing import NamedTuple

import numpy as np
import pytest
import torch
import yaml
from small_modules import IMAGE, Function, described, planned, worst_error
from torch import nn
from torch.nn import functional as F  # noqa: N812

import lengthwise
from lengthwise.exporter.checking import planning
from lengthwise.exporter.graph import formulas
from lengthwise.exporter.sources.description import describe
from lengthwise.exporter.target import Target

IDS = {"inputs": {"ids": "(b, l_t)"}, "example": {"ids": [3, 1, 4, 1, 5]}}
FRAMES = {"inputs": {"x": "(b, l_t)"}, "example": {"x": torch.linspace(-1, 1, 9)}}
LENGTHS = {"l_t": {"max": 40}}


def plan_for(module, inputs, example, lengths=LENGTHS, outputs=None):
    return planning.plan(describe(module, inputs, example, lengths, outputs), Target(), "padded")


def model_yaml(plan):
    return yaml.safe_load(plan.annotation.to_yaml("model.pt2"))


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    offset = next(index for index, line in enumerate(lines) if text in line)
    return f"{__file__}:{first + offset}: {lines[offset].strip()}"


def test_strided_layers_give_one_formula_and_the_shortest_length():
    def forward(x, first, second):
        frames = second(first(x))
        return {"frames": frames, "pooled": frames.mean(2)}

    module = Function(forward, nn.Conv1d(4, 3, 5, stride=2), nn.Conv1d(3, 2, 3, stride=3))
    written = model_yaml(planned(module, longest=100))
    assert written["outputs"] == [
        {"name": "frames", "dtype": "float32", "shape": ["b", 2, "l_frames"]},
        {"name": "pooled", "dtype": "float32", "shape": ["b", 2]},
    ]
    assert written["lengths"] == {
        "l_t": {"min": 9, "max": 100},
        "l_frames": {"formula": "(l_t - 3) // 6"},
    }
    assert written["inputs"][1] == {
        "name": "lengthwise_l_t",
        "dtype": "int64",
        "shape": ["b"],
        "derive": "lengths",
        "of": "l_t",
    }


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.flatten(2),
        lambda x: F.interpolate(x, scale_factor=1.5),
        lambda x: F.pad(x, (0, -x.shape[3] % 4))[:, :, ::3],
        lambda x: torch.cat([x.mean(2), x.mean(3)], 2)[..., 1:],
    ],
)
def test_formulas_give_the_eager_sizes(function):
    annotation = planned(Function(function), IMAGE, l_h={"min": 4}, l_w={"min": 4}).annotation
    for height, width in [(4, 4), (5, 39), (18, 7), (40, 40)]:
        sizes = {"b": 1, "l_h": height, "l_w": width}
        for label, length in annotation.output_lengths.items():
            sizes[label] = formulas.evaluate(length.formula, sizes)
        shape = tuple(sizes.get(axis, axis) for axis in annotation.outputs[0].shape)
        assert shape == function(torch.zeros(1, 4, height, width)).shape


@pytest.mark.filterwarnings("ignore:std")
def test_a_length_that_gives_nan_is_too_short():
    assert planned(Function(lambda x: x.std(2))).annotation.lengths["l_t"].min == 2


def test_maximum_is_masked_although_random_rows_beat_the_padding():
    assert planned(Function(lambda x: x.abs().amax(2) + 1)).masked


def test_model_that_is_exact_stays_untouched():
    plan = planned(Function(lambda x, conv: conv(x).cumsum(2), nn.Conv1d(4, 2, 3)))
    assert (plan.masked, plan.mixing, len(plan.annotation.inputs)) == (False, "padded", 1)


class Pooled(NamedTuple):
    mean: torch.Tensor
    count: torch.Tensor


class TakesEverything(nn.Module):
    def forward(self, clip, mask, lengths, temperature, gain):
        total = torch.where(mask, clip["samples"] * gain, 0).sum(1)
        return Pooled(total / lengths / temperature, lengths)


def test_model_with_its_own_mask_and_lengths_gets_them():
    inputs = {
        "mask": {"shape": "(b, l_t)", "derive": "mask"},
        "clip.samples": {"shape": ["b", "l_t"], "wire_name": "audio"},
        "lengths": {"derive": "lengths"},
        "temperature": "()",
        "gain": {"shape": "(b, l_t)", "default": 1.0},
    }
    example = {"clip": {"samples": np.linspace(-1, 1, 7)}, "temperature": 0.5}
    plan = plan_for(TakesEverything(), inputs, example)
    assert [x.dtype for x in plan.annotation.inputs[:5]] == [
        "bool",
        "float32",
        "int64",
        *["float32"] * 2,
    ]
    assert [output.name for output in plan.annotation.outputs] == ["mean", "count"]
    assert worst_error(plan) <= 1e-6


def test_embedding_gives_the_range_and_the_pad_value():
    def forward(ids, table, smaller):
        return (table(ids) + smaller(ids.flatten()).view(*ids.shape, 2)) * (ids != 2)[..., None]

    module = Function(forward, nn.Embedding(50, 2, padding_idx=2), nn.Embedding(20, 2))
    ids = plan_for(module, **IDS).annotation.inputs[0]
    assert (ids.range, ids.pad) == ((0, 19), 2)


def test_integer_that_is_no_index_may_hold_anything():
    assert plan_for(Function(lambda ids: ids * 0.5), **IDS).annotation.inputs[0].range == "any"


def test_outputs_can_be_chosen_renamed_and_read_from_a_count():
    def forward(x):
        return {"sorted": x.sort(descending=True)[0], "count": (x > 0).sum(1), "rest": x}

    chosen = plan_for(Function(forward), **FRAMES, outputs=["count"])
    assert [output.name for output in chosen.annotation.outputs] == ["count"]
    written = model_yaml(
        plan_for(
            Function(forward),
            **FRAMES,
            lengths={**LENGTHS, "l_kept": {"from_output": "n"}},
            outputs={"kept": "(b, l_kept)", "n": "(b)", "all": {"wire_name": "echo"}},
        )
    )
    assert [output["shape"] for output in written["outputs"]] == [
        ["b", "l_kept"],
        ["b"],
        ["b", "l_t"],
    ]
    assert written["lengths"]["l_kept"] == {"from_output": "n"}


def test_module_is_exported_for_evaluation_and_left_as_it_was():
    module = Function(lambda x, drop, norm: norm(drop(x)).mean(2), nn.Dropout(), nn.BatchNorm1d(4))
    plan = planning.plan(described(module), Target(dtype="bfloat16"))
    assert plan.mixing == "padded"
    assert all(part.training for part in module.modules())
    assert module.layers[1].weight.dtype == torch.float32
    assert module.layers[1].num_batches_tracked == 0


def test_operation_with_no_rule_is_named_with_its_line(capsys):
    def forward(x, conv):
        hidden = conv(x)
        spectrum = torch.fft.fft(hidden).abs()
        return spectrum.mean(2)

    plan = planned(Function(forward, nn.Conv1d(4, 2, 3, padding=1)))
    assert (plan.masked, plan.mixing) == (False, "equal_lengths")
    assert "`_fft_r2c` reads across a length" in plan.notes[0]
    assert line_of(forward, "torch.fft") in plan.notes[0]
    assert plan.notes[0] in capsys.readouterr().err
    assert model_yaml(plan)["batching"] == {"mixing": "equal_lengths"}
    assert not any(case.is_mixed for case in plan.cases)
    assert worst_error(plan) <= 1e-5


def test_model_that_mixes_rows_runs_alone():
    def forward(x):
        return x - x.mean(2).mean(0)[:, None]

    plan = planned(Function(forward))
    assert plan.mixing == "alone"
    assert "`mean` reduces over the rows of a batch" in plan.notes[0]
    assert {len(case.rows) for case in plan.cases} == {1}


def pools_if_long(x):
    if x.shape[2] > 16:
        return x.amax(2)
    return x.mean(2)


def test_branch_for_short_inputs_raises_the_shortest_length():
    plan = planned(Function(pools_if_long))
    assert plan.annotation.lengths["l_t"].min == 17
    assert line_of(pools_if_long, "> 16") in plan.notes[0]
    assert worst_error(plan, fill=math.nan) == 0


def test_fixed_window_raises_the_shortest_length():
    def forward(x):
        return x[..., :8].mean(2)

    plan = planned(Function(forward))
    assert plan.annotation.lengths["l_t"].min == 8
    assert line_of(forward, ":8") in plan.notes[0]


def trims_if_odd(x):
    if x.shape[2] % 2:
        x = x[..., 1:]
    return x.mean(2)


def loops(x):
    return sum(x[..., step] for step in range(x.shape[2]))


@pytest.mark.parametrize(
    ("function", "limits", "message", "line"),
    [
        (pools_if_long, {"min": 4}, "holds only while l_t > 16. At l_t=4 to 16", "> 16"),
        (trims_if_odd, {}, "At l_t=2 the model takes another path", "% 2"),
        (loops, {}, "works only for l_t=39", "range("),
    ],
)
def test_graph_that_is_wrong_for_a_legal_length_is_refused(function, limits, message, line):
    with pytest.raises(lengthwise.ExportError, match=re.escape(message)) as caught:
        planned(Function(function), l_t=limits)
    assert line_of(function, line) in str(caught.value)


def packs(x, layer):
    return layer(nn.utils.rnn.pack_padded_sequence(x[..., None], [1] * x.shape[0], True))[1]


class Named(nn.Module):
    def forward(self, x, mask):
        return x


SAME = Function(lambda x: x)
MISTAKES = {
    "must be a plain torch.nn.Module, got function": {"module": lambda x: x},
    "has the axis 'time'": {"inputs": {"x": "(b, time)"}},
    "needs the batch axis b exactly once": {"inputs": {"x": "(l_t)"}},
    "unknown key 'shap'. Did you mean 'shape'?": {"inputs": {"x": {"shap": "(b, l_t)"}}},
    "`example` lacks 'x'": {"example": {}},
    "`example` must be a dict": {"example": torch.zeros(3)},
    "with no batch axis and not empty, got (1, 9)": {"example": {"x": torch.zeros(1, 9)}},
    "l_t needs its longest size": {"lengths": None},
    "unknown key 'l_tt'. Did you mean 'l_t'?": {"lengths": {"l_tt": {"max": 9}}},
    "the example has l_t=9, outside 1 to 5": {"lengths": {"l_t": {"max": 5}}},
    "windows of l_t need both": {"lengths": {"l_t": {"max": 9, "overflow": "windows"}}},
    "keep_ends of l_t must be two counts": {"lengths": {"l_t": {"max": 9, "keep_ends": 1}}},
    "must be (LOW, HIGH)": {"inputs": {"x": {"shape": "(b, l_t)", "range": (2, 1)}}},
    "the dtype must be one of": {"dtype": torch.int16},
    "this model has none": {"dtype": torch.int8},
    "for the dtype int8 only": {"max_loss": 0.1},
    "cannot compile for cuda:99": {"device": "cuda:99"},
    "forward(x, mask) cannot take": {"module": Named()},
    "`outputs` names a, b, but the module returns output": {"outputs": ["a", "b"]},
    "has the axis l_t where its shape has 9": {"outputs": {"y": "(b, 9)"}},
    "fails on a batch like the example": {"module": nn.Linear(3, 3)},
    "does not say which part is whose": {"module": Function(lambda x: x.sum())},
    "joins the batch with another axis": {"module": Function(lambda x: x.flatten())},
    "depends on the data": {"module": Function(lambda x: x[:, x[0] > 0])},
    "cannot be traced": {"module": Function(lambda x: x if x.sum() > 0 else -x)},
    "does not repeat its own answers": {"module": Function(lambda x: x + torch.rand_like(x))},
    "the module fails with l_t=61": {
        "module": Function(lambda x: x + torch.ones(20)[: x.shape[1]]),
        "lengths": {"l_t": {"max": 80}},
    },
    "give the recurrent layer the padded tensor": {"module": Function(packs, nn.GRU(1, 2))},
    "ends up as an index": {
        "module": Function(lambda ids, table: table(ids + 1), nn.Embedding(9, 2)),
        **IDS,
    },
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistake_is_explained_and_nothing_is_written(message, tmp_path):
    arguments = {"module": SAME, **FRAMES, "lengths": LENGTHS, **MISTAKES[message]}
    with pytest.raises(lengthwise.ExportError, match=re.escape(message)):
        lengthwise.export(folder=tmp_path / "model", **arguments)
    assert list(tmp_path.iterdir()) == []
