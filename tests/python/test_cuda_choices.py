"""The rewrites for CUDA and the choice among them, with the CPU's operators and a given clock."""

import pytest
import torch
from small_modules import Function, planned
from torch import nn
from torch.nn import functional

from lengthwise import ExportError
from lengthwise.exporter.checking import precision
from lengthwise.exporter.graph import editing
from lengthwise.exporter.packaging import compiler
from lengthwise.exporter.passes.cuda.choices import Alternative, Choice, plain
from lengthwise.exporter.passes.cuda.products import product_choices
from lengthwise.exporter.passes.cuda.tuning import Tuner
from lengthwise.exporter.samples import check
from lengthwise.exporter.samples.check import relative_error
from lengthwise.exporter.target import TOLERANCES, Target
from lengthwise.exporter.tracing.trace import uncompiled


def block(x, query, key, value, up, down):
    q, k, v = (layer(x).view(*x.shape[:2], -1, 4) for layer in (query, key, value))
    mixed = (q * k.sigmoid()).view(-1, 8) + v.sum(2).repeat(1, 1, 2).view(-1, 8)
    return down(functional.gelu(up(mixed.view(x.shape)))).relu()


def block_layers():
    sizes = [(8, 8, True), (8, 8, False), (8, 12, True), (8, 32, True), (32, 8, False)]
    return [nn.Linear(*size) for size in sizes]


def rewritten(module, dtype, choose=lambda choice: choice.alternatives[0]):
    """The operators that then run. Also checks the answers, at another size than was traced."""
    module = module.to(getattr(torch, dtype))
    x, other = (torch.randn(b, n, 8).to(getattr(torch, dtype)) for b, n in ((2, 5), (3, 7)))
    sizes = ({0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC},)
    graph = editing.editable(torch.export.export(module, (x,), dynamic_shapes=(sizes,)))
    for choice in product_choices(graph):
        choose(choice).apply()
    graph.graph.eliminate_dead_code()
    graph.recompile()
    with torch.no_grad():
        assert relative_error(graph(other), module(other)) <= TOLERANCES[dtype]
    names = [getattr(node.target, "__name__", "") for node in graph.graph.nodes]
    return {name: names.count(name) for name in ("linear.default", "_activated", "gelu.default")}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_block_in_16_bits_becomes_three_products(dtype):
    counts = rewritten(Function(block, *block_layers()), dtype)
    assert counts == {"linear.default": 1, "_activated": 2, "gelu.default": 0}


def test_in_float32_gelu_stays_exact():
    counts = rewritten(Function(block, *block_layers()), "float32")
    assert counts == {"linear.default": 2, "_activated": 1, "gelu.default": 1}


def test_the_plain_choices_change_nothing():
    counts = rewritten(Function(block, *block_layers()), "float16", plain)
    assert counts == {"linear.default": 5, "_activated": 0, "gelu.default": 1}


def test_a_result_that_is_read_twice_keeps_its_activation_apart():
    def twice(x, layer):
        y = layer(x)
        return functional.gelu(y) + y

    assert rewritten(Function(twice, nn.Linear(8, 8)), "float16")["_activated"] == 0


def test_the_alternatives_that_are_timed_do_the_same_work():
    program = torch.export.export(Function(block, *block_layers()), (torch.randn(2, 5, 8),))
    choices = list(product_choices(editing.editable(program)))
    assert len(choices) == 2
    for choice in choices:
        for workload in choice.workloads():
            fused, apart = (alternative.run(*workload) for alternative in choice.alternatives)
            apart = torch.cat(apart, dim=1) if isinstance(apart, list) else apart
            assert relative_error(fused, apart) < 1e-6


def timed(subject="attention", **milliseconds):
    """Each alternative returns its time on each of two workloads, or raises it."""

    def run(times, workload):
        if isinstance(times, Exception):
            raise times
        return times[workload]

    alternatives = [
        Alternative(name, lambda workload, times=times: run(times, workload), lambda: None)
        for name, times in milliseconds.items()
    ]
    return Choice(subject, alternatives, lambda: [(0,), (1,)])


def tuner():
    return Tuner(timer=lambda work: work())


def test_the_fastest_is_kept_and_named_and_a_large_workload_does_not_decide_alone(capsys):
    chooser = tuner()
    assert chooser.choose(timed(a=(0.9, 0.03), b=(1, 0.01), own=(1, 0.02))).name == "b"
    said = "attention runs b (a 900.0/30.0 µs; b 1000.0/10.0 µs; own 1000.0/20.0 µs)"
    assert (chooser.notes, chooser.departed) == ([said], True)
    assert said in capsys.readouterr().err


def test_a_subject_is_timed_once():
    chooser = tuner()
    assert chooser.choose(timed(a=(2, 2), own=(1, 1))).name == "own"
    assert chooser.choose(timed(a=(1, 1), own=(2, 2))).name == "own"
    assert (len(chooser.notes), chooser.departed) == (1, False)
    assert chooser.choose(timed("another", a=(1, 1), own=(2, 2))).name == "a"


def test_an_alternative_that_cannot_run_loses_and_if_none_can_pytorchs_own_stays():
    chooser = tuner()
    assert chooser.choose(timed(a=RuntimeError("no shared memory"), own=(9, 9))).name == "own"
    assert "a fails: no shared memory" in chooser.notes[0]
    assert tuner().choose(timed(a=RuntimeError("x"), own=RuntimeError("y"))).name == "own"


@pytest.mark.parametrize("errors", [{"fast": 0}, {"fast": 1, "own": 0}, {"fast": 1, "own": 1}])
def test_if_the_faster_kernels_fail_the_check_pytorchs_own_are_tried(monkeypatch, tmp_path, errors):
    plan, compiled = planned(Function(torch.sin)), []

    def compile_package(program, path, target, choose):
        compiled.append(choose(timed(fast=(1, 1), own=(2, 2))).name)
        path.write_text(compiled[-1])

    def load_package(path, target):
        return lambda batch: [batch[0].sin() + errors[path.read_text()]]

    monkeypatch.setattr(compiler, "Tuner", tuner)
    monkeypatch.setattr(compiler, "compile_package", compile_package)
    monkeypatch.setattr(compiler, "load_package", load_package)

    def build():
        def verify(run):
            return check.verify(run, plan.annotation, plan.cases, 1e-4)

        return compiler.build(plan.program, tmp_path / "model.pt2", Target(), verify)

    if all(errors.values()):
        with pytest.raises(ExportError, match=r"differs from the original.*nothing was written"):
            build()
    else:
        _, [note] = build()
        assert (tmp_path / "model.pt2").read_text() == compiled[-1]
        assert ("own kernels" if "own" in errors else "runs fast") in note
        assert "nothing was written" not in note
    assert compiled == list(errors)


def test_a_precision_that_is_too_coarse_fails_a_gpu_export_before_it_compiles():
    plan = planned(Function(lambda x: (x + 4096) - 4096), dtype="float16")
    with pytest.raises(ExportError, match=r"in float16, even before it is compiled.*float32"):
        precision.require_fit(plan, uncompiled(plan.program), Target("cuda", "float16"))


def test_a_gpu_that_lacks_bfloat16_is_told_so(monkeypatch):
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    Target("cuda", "float16").require_device()
    with pytest.raises(ExportError, match=r"bfloat16 needs .* 8\.0.*in float16"):
        Target("cuda", "bfloat16").require_device()
