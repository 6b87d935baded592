"""Models that call the operators are exported at one size and run at others."""

import io
from collections.abc import Callable

import ops_library  # noqa: F401  (registers the operators)
import pytest
import torch
from torch import Tensor
from torch.export import Dim

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")

Function = Callable[[Tensor, Tensor], Tensor]


# TorchScript needs the operators' full names. `x` is [rows, time, 4].
def pad_to_a_constant(x: Tensor, lengths: Tensor) -> Tensor:
    return torch.ops.lengthwise.pad_to_length(x, lengths, 12, -1.0)


def pad_to_a_symbolic_size(x: Tensor, lengths: Tensor) -> Tensor:
    return torch.ops.lengthwise.pad_to_length(x, lengths, x.size(1) + 2, 0.0, "pre")


def pad_two_axes(x: Tensor, lengths: Tensor) -> Tensor:
    pairs, both = x @ x.transpose(1, 2), torch.stack([lengths, lengths // 2], 1)
    return torch.ops.lengthwise.pad_to_length(pairs, both, [x.size(1), 6], 0.0, "post", [1, 2])


def pad_in_place(x: Tensor, lengths: Tensor) -> Tensor:
    doubled = x * 2
    torch.ops.lengthwise.pad_to_length_(doubled, lengths, -1.0)
    return doubled


def split_like(x: Tensor, lengths: Tensor) -> Tensor:
    return torch.ops.lengthwise.split_like(x.flatten(0, 1).softmax(-1), x)


def reshape_like(x: Tensor, lengths: Tensor) -> Tensor:
    return torch.ops.lengthwise.reshape_like(x.flatten(1).sin(), x, 1, None, 1, None)


def view_and_reshape(x: Tensor, lengths: Tensor) -> Tensor:
    heads = torch.ops.lengthwise.view(x, 4, [2, 2])
    return torch.ops.lengthwise.reshape(heads, [x.size(1), 2, 2], x.size(1) * 4)


def local(x: Tensor, lengths: Tensor) -> Tensor:
    return torch.ops.lengthwise.local(x.transpose(1, 2), 3, 2, 2, 1, 1).sum(-1)


def dilocal(x: Tensor, lengths: Tensor) -> Tensor:
    return torch.ops.lengthwise.dilocal(x.transpose(1, 2), 3, 2, [1, 3], True, 0.0, "forward")


def pack_and_unpack(x: Tensor, lengths: Tensor) -> Tensor:
    data, sizes, order, inverse = torch.ops.lengthwise.pack(x, lengths)
    return torch.ops.lengthwise.unpack(data.cumsum(0), sizes, order, inverse)[0]


EXPORTABLE = [
    *(pad_to_a_constant, pad_to_a_symbolic_size, pad_two_axes, pad_in_place),
    *(split_like, reshape_like, view_and_reshape, local, dilocal),
]


class Model(torch.nn.Module):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        return self.function(x, lengths)


def inputs(rows: int, time: int) -> tuple[Tensor, Tensor]:
    seeded = torch.Generator().manual_seed(time)
    lengths = torch.randint(1, time + 1, (rows,), generator=seeded)
    return torch.randn(rows, time, 4, generator=seeded), lengths


def export(function: Function) -> torch.export.ExportedProgram:
    # A named Dim fails the export if an operator narrows its range at all.
    rows, time = Dim("rows", max=64), Dim("time", min=9, max=512)
    shapes = ({0: rows, 1: time}, {0: rows})
    return torch.export.export(Model(function), inputs(3, 15), dynamic_shapes=shapes)


def assert_same_at_other_sizes(converted: Function, function: Function) -> None:
    for shape in [(1, 9), (2, 12), (5, 40)]:
        torch.testing.assert_close(converted(*inputs(*shape)), function(*inputs(*shape)))


@pytest.mark.parametrize("function", EXPORTABLE)
def test_exports_with_dynamic_sizes_and_lowers_to_aten(function: Function) -> None:
    program = export(function)
    assert_same_at_other_sizes(program.module(), function)
    lowered = program.run_decompositions()
    assert not any("lengthwise" in str(node.target) for node in lowered.graph.nodes)
    assert_same_at_other_sizes(lowered.module(), function)


def test_an_exported_model_still_refuses_a_length_out_of_range() -> None:
    module = export(pad_to_a_constant).run_decompositions().module()
    with pytest.raises(RuntimeError, match="a length is out of range"):
        module(torch.zeros(2, 10, 4), torch.tensor([3, 11]))


def test_exporting_pack_points_to_torchscript() -> None:
    with pytest.raises(ValueError, match="use TorchScript"):
        export(pack_and_unpack)


@pytest.mark.parametrize("function", [*EXPORTABLE, pack_and_unpack])
def test_survives_torchscript(function: Function) -> None:
    saved = io.BytesIO()
    torch.jit.save(torch.jit.script(function), saved)
    saved.seek(0)
    assert_same_at_other_sizes(torch.jit.load(saved), function)
