"""The package that a GPU's export adds. With no GPU at hand, the same steps compile for the CPU."""

import math
import struct
import zipfile

import pytest
import torch
from small_modules import Function, planned
from torch import nn
from torch.nn import functional as F  # noqa: N812

from lengthwise import ExportError
from lengthwise.exporter.graph.operators import expert_linear
from lengthwise.exporter.packaging import compiler, recompile, saved_program
from lengthwise.exporter.packaging.hardware import Hardware, hardware_of
from lengthwise.exporter.passes.cuda import lowering
from lengthwise.exporter.passes.cuda.pooling import remove_ceil_mode
from lengthwise.exporter.samples import check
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


def compiled(package):
    """Of a pooling that the compiler would fit to its traced size. Returns the worst error."""
    module = Function(lambda x: F.avg_pool1d(x, 12, 6, ceil_mode=True).sum(2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lengthwise.exporter.tracing.trace._TRACED_LENGTH", 54)
        plan = planned(module, longest=67, l_t={"min": 12})
    # The usual lengths can all happen to meet the guard.
    usual = [x for case in plan.cases for x in case.alone() if x.lengths[0]["l_t"] % 6 == 0]

    def verify(run):
        more = plan.original.cases_for_guards(plan.program, plan.annotation, usual)
        return check.verify(run, plan.annotation, [*usual, *more], 1e-4)

    return compiler.build(plan.program, package, Target(), verify)[0]


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    path = tmp_path_factory.mktemp("package") / "model.pt2"
    assert compiled(path) < 1e-5
    return path


def test_a_length_at_which_a_guard_of_the_compiler_fails_is_checked(monkeypatch, tmp_path):
    monkeypatch.setattr(lowering, "remove_ceil_mode", lambda _: None)
    with pytest.raises(ExportError, match=r"differs from the original model.* l_t=(13|67)"):
        compiled(tmp_path / "model.pt2")


def test_it_names_its_pytorch_and_needs_no_more_than_avx2(package):
    metadata = torch._C._aoti.AOTIModelPackageLoader.load_metadata_from_package(
        str(package), "model"
    )
    assert metadata["LENGTHWISE_TORCH_VERSION"] == torch.__version__
    assert hardware_of(package).instructions.split()[0] == "AVX2"


def test_package_asks_for_no_executable_stack(package):
    with zipfile.ZipFile(package) as archive:
        [library] = [archive.read(name) for name in archive.namelist() if name.endswith(".so")]
    start, size, count = struct.unpack_from("<32xQ14xHH", library)
    flags = dict(struct.unpack_from("<II", library, start + size * n) for n in range(count))
    gnu_stack, readable_and_writable = 0x6474E551, 6
    assert flags[gnu_stack] == readable_and_writable


def test_experts_are_written_out_for_the_compiler():
    weight, bias = torch.randn(3, 5, 4), torch.randn(3, 5)
    module = Function(lambda x, experts: expert_linear(x, weight, bias, experts))
    given = torch.randn(2, 6, 4), torch.randint(-1, 4, (2, 6))
    written = lowering.lowered(torch.export.export(module, given))
    assert "lengthwise_export.expert_linear" not in written.code
    torch.testing.assert_close(written.forward(*given), module(*given))


def test_a_program_that_rounds_a_size_can_be_saved(tmp_path):
    module = Function(lambda x: F.pad(x, (0, math.ceil(x.shape[2] / 3) * 3 - x.shape[2])))
    program = planned(module).program
    assert program.graph.find_nodes(op="call_function", target=math.ceil)
    record = {"annotation": {"lengths": {}}}
    saved_program.save(program, record, tmp_path / "program.pt2")
    loaded, kept = saved_program.load(tmp_path / "program.pt2")
    [padded] = uncompiled(loaded)((torch.ones(1, 4, 7), torch.tensor([7])))
    assert (padded[0, 0].tolist(), kept) == ([1] * 7 + [0] * 2, record)


@pytest.mark.parametrize(
    ("compiled", "here", "fits"),
    [
        ("90", (9, 0), True),
        ("80", (8, 9), True),
        ("89", (8, 0), False),
        ("80", (9, 0), False),
        ("100", (10, 3), False),
        ("", (9, 0), False),
    ],
)
def test_a_package_fits_the_gpus_that_the_server_runs_it_on(monkeypatch, compiled, here, fits):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: here)
    assert Hardware("x86_64", "", compiled).fits("cuda") == fits
    assert Hardware("x86_64", "AVX2", compiled).fits("cpu") == (not compiled)
    assert not Hardware("x86_64", "AVX2 AVX4096", "").fits("cpu")


def test_module_list_puts_the_most_demanding_package_first():
    avx2, avx512 = (Hardware("x86_64", instructions, "") for instructions in ("AVX2", "AVX512"))
    listed = {"model.pt2": avx2, "old.pt": None}
    assert recompile.place(avx2, listed) == ("model.pt2", ["model.pt2", "old.pt"])
    name, names = recompile.place(Hardware("x86_64", "", "90"), {**listed, "wide.pt2": avx512})
    assert names == [name, "wide.pt2", "model.pt2", "old.pt"]
    assert name == "model-x86_64-cuda90.pt2"
