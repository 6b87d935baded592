"""What the compiler assumes about sizes, and what is done about it."""

import math
from dataclasses import replace

import pytest
import torch
from small_modules import Function, planned
from torch import nn
from torch.nn import functional as F  # noqa: N812

from lengthwise import ExportError
from lengthwise.exporter.packaging import pipeline, saved_program
from lengthwise.exporter.passes import lowering
from lengthwise.exporter.passes.cuda.pooling import remove_ceil_mode
from lengthwise.exporter.target import Target
from lengthwise.exporter.tracing.trace import uncompiled


@pytest.mark.parametrize(
    ("pool", "rank"),
    [
        (nn.MaxPool1d(3, 2, 1, 2, ceil_mode=True), 1),
        (nn.MaxPool2d((3, 2), (2, 3), (0, 1), ceil_mode=True), 2),
        (nn.MaxPool3d(2, ceil_mode=True), 3),
        (nn.AvgPool1d(1, 3, ceil_mode=True), 1),
        (nn.AvgPool2d((4, 3), (3, 2), (2, 0), ceil_mode=True), 2),
        (nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False), 2),
        (nn.AvgPool3d(3, 2, 1, ceil_mode=True, divisor_override=5), 3),
    ],
)
def test_pooling_without_ceil_mode_gives_the_same_at_every_size(pool, rank):
    module = torch.export.export(pool, (torch.zeros(2, 3, *[8] * rank),)).module(check_guards=False)
    remove_ceil_mode(module.graph)
    module.recompile()
    assert f"_pool{rank}d.default" not in module.code
    for size in range(4, 12):
        x = torch.randn(2, 3, *range(size, size + rank))
        torch.testing.assert_close(module.forward(x), pool(x))


def test_a_length_at_which_a_guard_of_the_compiler_fails_is_checked(monkeypatch, tmp_path):
    def plan():
        module = Function(lambda x: F.avg_pool1d(x, 12, 6, ceil_mode=True).sum(2))
        return planned(module, longest=67, l_t={"min": 12})

    def lone_and_whole(cases):
        return [x for case in cases for x in case.alone() if x.lengths[0]["l_t"] % 6 == 0]

    def write(folder):
        # The usual lengths can all happen to meet the guard.
        whole = plan()
        return pipeline.write(replace(whole, cases=lone_and_whole(whole.cases)), folder, Target())

    monkeypatch.setattr("lengthwise.exporter.tracing.trace._TRACED_LENGTH", 54)
    assert write(tmp_path / "right").error < 1e-5
    monkeypatch.setattr(lowering, "_LAST_PASSES", ())
    with pytest.raises(ExportError, match=r"differs from the original model.* l_t=(13|67)"):
        write(tmp_path / "wrong")


def test_a_program_that_rounds_a_size_can_be_saved(tmp_path):
    module = Function(lambda x: F.pad(x, (0, math.ceil(x.shape[2] / 3) * 3 - x.shape[2])))
    program = planned(module).program
    assert program.graph.find_nodes(op="call_function", target=math.ceil)
    saved_program.save(program, {"a": 1}, tmp_path / "program.pt2")
    loaded, record = saved_program.load(tmp_path / "program.pt2")
    [padded] = uncompiled(loaded)((torch.ones(1, 4, 7), torch.tensor([7])))
    assert (padded[0, 0].tolist(), record) == ([1] * 7 + [0] * 2, {"a": 1})
