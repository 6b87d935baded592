"""Leaks that samples would miss, and modules that need help to be traced."""

import math
import re
import threading

import pytest
import torch
from small_modules import Function, described, planned, worst_error
from tiny_models import assert_near, in_one_batch
from torch import Tensor, nn
from torch.nn import functional as F  # noqa: N812
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from lengthwise import ExportError
from lengthwise.exporter.checking import planning
from lengthwise.exporter.samples import check
from lengthwise.exporter.samples.calibration import rows_of
from lengthwise.exporter.sources.description import describe
from lengthwise.exporter.target import Target

STEPS = "(b, l_t, 4)"
LENGTHS = {"l_t": {"max": 40}}


def plan_for(module, lengths=LENGTHS, example=None, **inputs):
    example = example or {"x": torch.randn(12, 4)}
    inputs = inputs if "ids" in inputs else {"x": STEPS, **inputs}
    return planning.plan(describe(module, inputs, example, lengths), Target())


def assert_answers_alone(plan, module, *rows):
    answers = in_one_batch(plan, [{"x0": row} for row in rows])
    for row, (answer,) in zip(rows, answers, strict=True):
        assert_near(answer, module(row[None])[0])


def test_a_mean_that_only_a_gap_would_read_is_masked():
    module = Function(lambda x: torch.where(x.isnan(), x.nanmean(1, keepdim=True), x))
    gappy = torch.ones(3, 4).index_fill(0, torch.tensor([1]), math.nan)
    assert_answers_alone(planned(module, STEPS), module, gappy, torch.ones(9, 4))


def test_so_is_one_in_a_model_that_takes_a_mask():
    def forward(x, mask):
        return torch.where(x > 100, x.mean(1, keepdim=True), x) * mask[..., None]

    plan = plan_for(Function(forward), mask={"shape": "(b, l_t)", "derive": "mask"})
    (short,), _ = in_one_batch(plan, [{"x": torch.full((n, 4), 200.0)} for n in (2, 9)])
    assert (short == 200).all()


def test_a_clamp_against_the_whole_batch_is_made_for_each_row():
    def decibels(x):
        levels = (x.square() + x.detach().abs().amax((1, 2), keepdim=True) ** 2).log10()[None]
        return torch.maximum(levels, (levels.amax((1, 2, 3)) - 8).view(-1, 1, 1, 1))[0]

    module = Function(decibels)
    plan = planned(module, STEPS, layout=None)
    assert plan.mixing == "padded"
    assert_answers_alone(plan, module, torch.randn(9, 4) * 1e3, torch.randn(7, 4) * 1e-3)


@pytest.mark.parametrize(
    ("rarely", "mixing"),
    [
        (lambda x: x.median(1, keepdim=True).values, "equal_lengths"),
        (lambda x: x.cumsum(0), "alone"),
        (lambda x: (x[:, 0] @ x[:, 0].T).sum(1)[:, None, None], "alone"),
    ],
)
def test_an_operation_with_no_rule_limits_mixing_although_samples_agree(rarely, mixing):
    plan = planned(Function(lambda x: torch.where(x > 100, rarely(x), x)), STEPS)
    assert plan.annotation.batching.mixing == mixing


def test_the_check_has_a_loud_row_beside_quiet_ones():
    plan = planned(Function(lambda x: x.abs().amax((1, 2))[:, None].expand(-1, 2)), STEPS)

    def drowns(batch):
        peaks = batch[0].abs().amax((1, 2))
        return [torch.maximum(peaks, peaks.max() / 1000)[:, None].expand(-1, 2)]

    assert check.compare(drowns, plan.annotation, plan.cases, 1e-4).error == 0
    with pytest.raises(ExportError, match="differs"):
        check.verify(drowns, plan.annotation, plan.cases, 1e-4)


def attends(x, mask, layer):
    return layer(x, src_key_padding_mask=mask).mean(1)


def adds(x, mask):
    return (x @ x.mT + mask[:, None]).softmax(2) @ x


def multiplies(x, mask):
    return (x * mask[..., None] + mask[..., None]).sum(1)


@pytest.mark.parametrize(
    ("module", "dtype", "right"),
    [
        (
            Function(attends, nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)),
            "bool",
            "padding_mask",
        ),
        (Function(adds), "float32", "additive_mask"),
        (Function(multiplies), "bool", "mask"),
    ],
)
def test_a_mask_that_is_declared_the_wrong_way_is_noticed(module, dtype, right):
    def plan(derive):
        return plan_for(module, mask={"shape": "(b, l_t)", "dtype": dtype, "derive": derive})

    assert worst_error(plan(right)) <= 1e-5
    with pytest.raises(ExportError, match=f'the other way.*"derive": "{right}"'):
        plan("padding_mask" if right == "mask" else "mask")


def test_an_index_gets_a_range_or_is_refused_wherever_it_is_used():
    def in_autocast(ids, table):
        with torch.autocast("cpu", enabled=False):
            return table(ids)

    def in_cond(ids, table):
        return torch.cond(ids.sum() > 9, table, lambda x: -table(x), (ids,))

    def plan(function):
        module = Function(function, nn.Embedding(9, 2))
        return plan_for(module, example={"ids": [3, 1, 4]}, ids="(b, l_t)")

    assert plan(in_autocast).annotation.inputs[-1].range == (0, 8)
    for function in (in_cond, lambda ids, table: table((ids / 2).long())):
        with pytest.raises(ExportError, match="ends up as an index"):
            plan(function)


def test_an_index_into_a_length_is_bounded_by_it():
    module = Function(lambda x, at: x.gather(1, at[..., None].expand(-1, -1, 4)))
    example = {"x": torch.randn(12, 4), "at": [0, 11, 3]}
    plan = plan_for(module, {**LENGTHS, "l_e": {"max": 30}}, example, at="(b, l_e)")
    assert plan.annotation.inputs[1].range == (0, "l_t")
    assert worst_error(plan, fill=math.nan) == 0
    assert len(rows_of(plan.annotation, [example] * 8)) == 8
    with pytest.raises(ExportError, match="values of 'at' must be from 0 to 11"):
        rows_of(plan.annotation, [example | {"at": [12]}] * 8)


class Stateful(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.window, self.table = function, 8, torch.zeros(0)
        self.register_buffer("level", torch.zeros(4))

    def forward(self, x):
        return self.function(self, x)


def test_a_module_whose_answers_depend_on_its_state_is_refused_and_left_as_it_was():
    for step, message in [(0.1, "does not repeat"), (1e-9, "both reads and changes 'level'")]:
        module = Stateful(lambda self, x, step=step: x - self.level.lerp_(x.mean((0, 1)), step))
        with pytest.raises(ExportError, match=message):
            plan_for(module)
        assert not module.level.any()


def test_state_that_changes_no_answer_is_no_obstacle():
    def forward(self, x):
        self.level += 1
        if x.shape[1] > len(self.table):
            self.table = torch.arange(x.shape[1]).sin()
        self.window = min(self.window, x.shape[1])  # As Swin does, for good.
        return x[:, : self.window].sum(1) + (x * self.table[: x.shape[1], None]).sum(1)

    module = Stateful(forward)
    plan = plan_for(module, {"l_t": {"min": 8, "max": 40}})
    assert (plan.mixing, module.window, len(module.table)) == ("padded", 8, 0)
    assert worst_error(plan) <= 1e-5


def test_a_module_that_cannot_be_copied_is_explained():
    module = Function(lambda x: x)
    module.lock = threading.Lock()
    with pytest.raises(ExportError, match="cannot be copied"):
        plan_for(module)


def own_mask(x, lengths):
    mask = torch.arange(int(lengths.max())) < lengths[:, None]
    return x.sum(1) if mask.all() else (x * mask[..., None]).sum(1)


def packs(x, lengths, lstm):
    lengths, order = lengths.sort(descending=True)
    steps = pad_packed_sequence(lstm(pack_padded_sequence(x[order], lengths, True))[0], True)[0]
    return steps[order.argsort()]


@pytest.mark.parametrize(
    "module", [Function(own_mask), Function(packs, nn.LSTM(4, 3, bidirectional=True))]
)
def test_sizes_and_flags_may_pass_through_tensors(module):
    plan = plan_for(module, lengths=LENGTHS, n={"derive": "lengths"})
    assert plan.mixing == "padded"
    assert worst_error(plan) <= 1e-5


@pytest.mark.parametrize(
    ("flag", "length"), [(lambda n: bool(n > 39), 40), (lambda n: bool(n % 32 == 29), 29)]
)
def test_a_flag_that_differs_by_length_must_not_change_the_graph(flag, length):
    def forward(x):
        return x * 2 if flag(torch.ones(x.shape[1]).sum()) else x

    with pytest.raises(ExportError, match=rf"l_t={length} the model takes another path.*\n.*> 39"):
        plan_for(Function(forward))


def test_a_flag_that_a_sent_value_has_reached_is_never_folded():
    def forward(x):
        notes = torch.zeros(2)
        notes[:1][0] = x.max()
        return x * 2 if notes.sum() > 100 else x

    with pytest.raises(ExportError, match="Python needs the value of a tensor") as caught:
        plan_for(Function(forward))
    assert len(str(caught.value).splitlines()) <= 4
    assert "notes.sum() > 100" in str(caught.value)


def test_a_guard_from_a_result_that_is_thrown_away_limits_nothing():
    def forward(x):
        _cache = x[:, -8:] if x.shape[1] > 8 else x.repeat(1, 2, 1)
        return x.mean(1)

    assert plan_for(Function(forward)).annotation.lengths["l_t"].shortest == 1


def test_a_list_of_tensors_is_an_argument():
    class Fuse(nn.Module):
        def forward(self, views):
            return sum(view.mean(1) for view in views)

    inputs, example = dict.fromkeys(["views.0", "views.1"], STEPS), [torch.randn(9, 4)] * 2
    plan = planning.plan(describe(Fuse(), inputs, {"views": example}, LENGTHS), Target())
    assert worst_error(plan) <= 1e-5


def test_a_model_that_needs_multiples_is_told_to_say_so():
    module = Function(lambda x: x.unflatten(1, (-1, 6)).amax(2).mean(1))
    with pytest.raises(ExportError, match=re.escape('"multiple_of": 6')) as caught:
        plan_for(module, {"l_t": {"max": 96}})
    assert "--multiple-of 6" in caught.value.for_command
    plan = plan_for(module, {"l_t": {"max": 96, "multiple_of": 6}})
    assert plan.mixing == "padded"
    assert worst_error(plan, fill=math.nan) <= 1e-6


def test_the_multiple_that_is_advised_is_no_accident_of_a_narrow_range():
    # 14, 28 and 42 take one branch, and 56 the other.
    module = Function(lambda x: x.mean(1) if (x.shape[1] - 1) // 8 % 2 else x.amax(1))
    with pytest.raises(ExportError, match=re.escape('"multiple_of": 16')):
        plan_for(module, {"l_t": {"min": 12, "max": 48}})


def test_padding_to_the_same_size_keeps_sizes_simple():
    def forward(x, conv):
        for _ in range(7):
            size = x.shape[2]
            pad = max((math.ceil(size / 2) - 1) * 2 + 3 - size, 0)
            x = conv(F.pad(x.double(), (pad // 2, pad - pad // 2)))
        return x

    plan = planned(Function(forward, nn.Conv1d(4, 4, 3, 2)).double(), longest=900, l_t={"min": 1})
    assert plan.annotation.output_lengths["l_output"].formula == "(l_t + 127) // 128"
    assert worst_error(plan, fill=math.nan) <= 1e-10


def test_a_trace_that_does_not_end_is_stopped_at_its_line(monkeypatch):
    def forward(x):
        while torch.compiler.is_exporting():
            x = x + 0
        return x

    monkeypatch.setenv("LENGTHWISE_TRACE_SECONDS", "1")
    with pytest.raises(ExportError, match=r"not finished after 1 s.\n  at .*test_graph_decides"):
        planning.plan(described(Function(forward)), Target())


@pytest.mark.parametrize(
    "replaced", [Tensor.masked_fill, lambda x, far, by: torch.where(far, by, x)]
)
@pytest.mark.parametrize(("value", "layout"), [(0.0, "padded"), (-math.inf, "packed")])
def test_only_a_value_that_hides_a_score_counts_as_a_mask(replaced, value, layout):
    def forward(x):
        at = torch.arange(x.shape[1])
        return replaced(x @ x.mT, (at[:, None] - at).abs() > 3, value).softmax(-1) @ x

    plan = plan_for(Function(forward), example={"x": torch.randn(30, 4) / 1000})
    loud = torch.randn(30, 4)
    (answer,), _ = in_one_batch(plan, [{"x": loud}, {"x": loud[:9]}])
    assert_near(answer, forward(loud[None])[0])
    assert plan.annotation.layout == layout


class _MasksItsPadId(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(21, 16, padding_idx=0)
        layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 1, nn.LayerNorm(16))

    def forward(self, ids):
        return self.encoder(self.table(ids), src_key_padding_mask=ids == 0)


def test_an_encoder_with_its_own_padding_mask_batches_freely_and_zeroes_as_it_does_alone():
    module = _MasksItsPadId().eval()
    plan = plan_for(module, example={"ids": torch.arange(1, 21)}, ids="(b, l_t)")
    rows = [torch.tensor(ids) for ids in ([5, 9, 3, 0, 0], [5, 0, 3, 0], [1, 2, 3, 4, 5, 6, 7])]
    assert plan.mixing == "padded"
    for ids, (answer,) in zip(rows, in_one_batch(plan, [{"ids": x} for x in rows]), strict=True):
        with torch.no_grad():
            assert_near(answer, module(ids[None])[0])


def test_a_row_that_differs_alone_is_not_blamed_on_batching():
    example = torch.randn(40, 4, generator=torch.Generator().manual_seed(0))
    rare = example[:, 0].quantile(0.9).item()

    def forward(x):
        return x if torch.compiler.is_exporting() else x + (x[:, :1, :1] > rare)

    with pytest.raises(ExportError, match=r"even for one row.* alone, is off by"):
        plan_for(Function(forward), example={"x": example})
