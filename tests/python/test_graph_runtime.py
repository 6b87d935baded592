"""The graph runtime's numbers, blocks and memory, and what it will not let ATen do."""

import json
import math
import operator
import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.nn import functional

from harness.graphs import Graph
from harness.paths import REPOSITORY
from lengthwise.exporter.graph.runtime import load_graph
from lengthwise.exporter.graph.serializing import Serialized

BINARY = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod", "pow")},
    **{name: getattr(operator, name) for name in ("truediv", "eq", "ne", "lt", "le", "gt", "ge")},
    "min": torch.sym_min,
    "max": torch.sym_max,
}
BITWISE = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
UNARY = {
    **{name: getattr(math, name) for name in ("ceil", "floor", "trunc", "sqrt", "log2")},
    **{"round": round, "float": float, "not": operator.not_},
}
WHOLE = (0, 1, -1, 2, -2, 3, 7, -7, 39, 63, 320, 16000, 2**31, 2**53)
REAL = (0.0, 0.1, 0.5, 1.0, 1.5, 2.5, -2.5, -0.3, 1e18, 1e19)


def loaded(graph: Graph, *outputs: str, dtype: torch.dtype = torch.float32):
    return load_graph(graph.serialized(dict.fromkeys(outputs, dtype)))


def computed(name: str, *numbers):
    graph = Graph()
    number = graph.call(f"number.{name}", **dict(zip("ab", numbers, strict=False)))
    exact = graph.call("aten::full", size=[], fill_value=number, dtype="float64")
    # The sum is a tensor of integers unless the number is real, and only then can it hold a half.
    summed = graph.call("aten::add.Scalar", self=graph.weight(torch.tensor(0)), other=number)
    filled = graph.call("aten::fill.Scalar", self=summed, value=0.5)
    forms = {exact: torch.float64, filled: torch.float64, summed: torch.int64}
    real, half, whole = load_graph(graph.serialized(forms))([])
    return real.item() if half else whole.item()


def assert_as_in_python(name: str, function, *numbers) -> None:
    try:
        expected = function(*numbers)
    except ZeroDivisionError:
        with pytest.raises(RuntimeError, match="division by zero"):
            computed(name, *numbers)
        return
    if isinstance(expected, int) and not -(2**63) <= expected < 2**63:
        with pytest.raises(RuntimeError, match="does not fit 64 bits"):
            computed(name, *numbers)
        return
    actual = computed(name, *numbers)
    assert (actual, isinstance(actual, float)) == (expected, isinstance(expected, float)), numbers


@pytest.mark.parametrize("name", BINARY)
def test_arithmetic_is_pythons(name):
    rng = random.Random(name)
    pairs = [(1, 0.1), (3, 39), (-2, 63), (2, 63), (-7, 2), (7, -2), (5, 0), (0, -1)]
    pairs += [(rng.choice(WHOLE + REAL), rng.choice(WHOLE + REAL)) for _ in range(80)]
    for a, b in pairs:
        is_real_power = abs(b) < 64 and (isinstance(b, int) or a >= 0) and abs(a) < 20000
        if name != "pow" or is_real_power:
            assert_as_in_python(name, BINARY[name], a, b)


@pytest.mark.parametrize("name", ["floordiv", "mod", "sub", "mul"])
def test_the_least_integer_does_not_wrap_or_trap(name):
    assert_as_in_python(name, BINARY[name], -(2**63), -1)
    assert_as_in_python(name, BINARY[name], -(2**63), 1)


@pytest.mark.parametrize("name", BITWISE)
def test_bitwise_operators_are_pythons(name):
    for a, b in [(True, False), (True, True), (False, False), (12, 10), (-3, 6), (True, 6)]:
        assert_as_in_python(name, BITWISE[name], a, b)


@pytest.mark.parametrize("name", UNARY)
def test_rounding_and_roots_are_pythons(name):
    for a in WHOLE + REAL:
        if a > 0 or name not in ("sqrt", "log2"):
            assert_as_in_python(name, UNARY[name], a)


def test_the_manuals_example_runs():
    page = (REPOSITORY / "docs/graph-format.md").read_text()
    x, weights = torch.randn(2, 5, 3), {"weight": torch.randn(4, 3), "bias": torch.randn(4)}
    run = load_graph(Serialized(json.loads(re.findall(r"```json([^`]*)", page)[0]), weights))
    torch.testing.assert_close(run([x])[0], functional.linear(x, **weights).relu().mean(1))


def test_a_size_is_a_number_that_can_be_required_and_chosen_by():
    graph = Graph()
    x = graph.input(torch.ones(2, 3))
    size = graph.call("size", input=x, axis=1)
    graph.call("require", 0, condition=graph.call("number.lt", a=size, b=9), message="too long")
    count = graph.call("number.where", condition=graph.call("number.gt", a=size, b=4), a=4, b=size)
    run = loaded(graph, graph.call("aten::arange", end=count))
    assert [len(run([torch.ones(2, length)])[0]) for length in (0, 3, 8)] == [0, 3, 4]
    with pytest.raises(RuntimeError, match="call 3, of 'require': too long"):
        run([torch.ones(2, 9)])


def test_scan_carries_its_states_and_stacks_its_outputs():
    body = Graph()
    state, step, decay = body.input(), body.input(), body.input()
    summed = body.call("aten::addcmul", self=step, tensor1=state, tensor2=decay)
    state = body.call("activation", input=summed, activation="tanh")
    graph, steps, first = Graph(), torch.randn(7, 2, 3), torch.randn(2, 3)
    results = graph.call(
        "scan",
        results=2,
        blocks=[body.block(state, state)],
        steps=[graph.input(steps)],
        states=[graph.input(first)],
        operands=[graph.weight(torch.tensor(0.5))],
    )
    last, history = loaded(graph, *results)(graph.examples)
    expected = [first := (x + 0.5 * first).tanh() for x in steps]
    torch.testing.assert_close([last, history], [first, torch.stack(expected)])


def branch(op: str, inputs: int = 1):
    block = Graph()
    x, *_ = [block.input() for _ in range(inputs)]
    return block.block(block.call(op, self=x))


def test_cond_runs_one_branch():
    graph = Graph()
    condition, x = graph.input(torch.tensor(True)), graph.input(torch.ones(1))
    blocks = [branch("aten::neg"), branch("aten::square")]
    run = loaded(graph, graph.call("cond", blocks=blocks, condition=condition, operands=[x]))
    answers = [run([torch.tensor(holds), torch.tensor([3.0])])[0] for holds in (True, False)]
    assert torch.cat(answers).tolist() == [-3, 9]


@pytest.mark.parametrize(
    ("op", "blocks", "cause"),
    [
        ("cond", [branch("aten::neg")], "must have 2 blocks"),
        ("cond", [branch("aten::neg"), branch("aten::neg", 2)], "block 2 must have 1 inputs"),
        ("cond", [branch("aten::neg"), branch("aten::neg_")], "no graph may call that operator"),
        ("aten::neg", [branch("aten::neg")], "takes no blocks"),
    ],
)
def test_a_wrong_block_fails_the_load_though_it_would_never_run(op, blocks, cause):
    graph = Graph()
    x = graph.input(torch.ones(1))
    args = {"condition": True, "operands": [x]} if op == "cond" else {"self": x}
    with pytest.raises(RuntimeError, match=cause):
        loaded(graph, graph.call(op, blocks=blocks, **args))


def counting_to(limit: int):
    test, body, graph = Graph(), Graph(), Graph()
    goes_on = test.call("number.lt", a=test.input(), b=test.input())
    count, _ = body.input(), body.input()
    blocks = [test.block(goes_on), body.block(body.call("number.add", a=count, b=2))]
    count = graph.call("while", blocks=blocks, states=[0], operands=[limit])
    return loaded(graph, graph.call("aten::scalar_tensor", s=count))([])[0].item()


def test_while_runs_until_its_condition_fails_or_for_too_long():
    assert [counting_to(limit) for limit in (0, 1, 7)] == [0, 2, 8]
    with pytest.raises(RuntimeError, match="has not ended after 1048576 rounds"):
        counting_to(2**62)


def layers():
    """Each fused call could overwrite its input, but for one that is read again or is an output."""
    graph, weight = Graph(), torch.randn(24, 24) / 5
    x = graph.input(torch.ones(1, 24))
    product = graph.call("linear", input=x, weight=graph.weight(weight))
    view = graph.call("aten::slice.Tensor", self=product, dim=1, end=5)
    gated = graph.call("activation", input=product, activation="tanh")
    normed = graph.call("norm", input=gated, epsilon=1e-5)
    squared = graph.call("activation", input=normed, times=normed)
    masked = graph.call("mask", input=squared, keep=graph.weight(weight[0] > 0), fill=-1)
    again = graph.call("activation", input=masked, activation="relu")
    last = graph.call("activation", input=again, activation="sigmoid")

    def expected(rows):
        kept = torch.layer_norm((rows @ weight.T).tanh(), [24]).square().where(weight[0] > 0, -1)
        return [rows @ weight[:5].T, kept, kept.relu().sigmoid()]

    return loaded(graph, view, masked, last), expected


def test_an_output_stays_intact_while_later_batches_run():
    run, expected = layers()
    batches = [torch.randn(rows, 24) for rows in (1, 9, 9, 300, 2, 0, 9) * 50]
    answers = [run([x]) for x in batches]
    torch.testing.assert_close(answers, list(map(expected, batches)), rtol=0, atol=1e-4)


def test_an_output_that_is_fed_back_is_not_overwritten():
    graph = Graph()
    x = graph.input(torch.ones(1))
    run = loaded(graph, graph.call("activation", input=x, activation="sigmoid"))
    first = run([torch.zeros(99)])
    assert (run(first)[0] > 0.6).all()
    assert (first[0] == 0.5).all()


def test_a_small_output_does_not_hold_a_large_block():
    graph = Graph()
    wide = graph.call("activation", input=graph.input(torch.ones(1, 1)), activation="relu")
    run = loaded(graph, graph.call("aten::select.int", self=wide, dim=0, index=0))
    [row] = run([torch.ones(1000, 8)])
    assert row.untyped_storage().nbytes() == row.nbytes


def test_threads_run_one_graph_at_once():
    run, expected = layers()
    batches = [torch.randn(1 + index % 40, 24) for index in range(600)]
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda x: run([x]), batches))
    torch.testing.assert_close(answers, list(map(expected, batches)), rtol=0, atol=1e-4)


def test_no_view_reaches_what_an_earlier_batch_left():
    graph = Graph()
    x = graph.call("activation", input=graph.input(torch.ones(1)))
    run = loaded(graph, graph.call("aten::as_strided", self=x, size=[100], stride=[1]))
    assert run([torch.ones(100)])[0].sum() == 100
    with pytest.raises(RuntimeError, match="out of bounds"):
        run([torch.ones(99)])


def test_a_kernel_sees_the_sign_of_a_conjugates_imaginary_part():
    graph = Graph()
    x = graph.input(torch.tensor([1.0, -2.0]))
    conjugate = graph.call("aten::conj", self=graph.call("aten::complex", real=x, imag=x))
    imaginary = graph.call("aten::imag", self=conjugate)
    run = loaded(graph, graph.call("activation", input=imaginary, activation="relu"))
    assert run(graph.examples)[0].tolist() == [0, 2]


def test_a_product_of_integers_takes_an_expanded_matrix():
    graph = Graph()
    x = graph.input(torch.ones(1, 3, dtype=torch.int8).expand(3, 3))
    run = loaded(graph, graph.call("aten::_int_mm", self=x, mat2=x))
    assert (run(graph.examples)[0] == 3).all()


def unchecked_by_aten():
    x, two, least = torch.ones(2, 2, 2, 2), torch.ones(2), torch.tensor([-(2**63)])
    norm = {"input": x, "running_mean": two, "running_var": two, "momentum": 0.5, "eps": 1.0}
    norm["cudnn_enabled"] = False
    bags = {"weight": x[0, 0], "indices": torch.tensor([0, 1]), "offsets": torch.tensor([0, 1])}
    grid = {"input": x, "grid": x, "padding_mode": 0, "align_corners": False}
    return [
        ("batch_norm", {**norm, "training": True}, "would write to its running statistics"),
        ("instance_norm", {**norm, "use_input_stats": True}, "would write to its running"),
        ("embedding_bag", {**bags, "mode": 2, "indices": least}, "index out of range"),
        ("embedding_bag", {**bags, "offsets": torch.tensor([0, 9, 1])}, "offsets must rise"),
        ("embedding_bag", {**bags, "offsets": least[:0]}, "needs a table"),
        ("grid_sampler_2d", {**grid, "interpolation_mode": 3}, "must be 0, 1 or 2"),
        ("scaled_dot_product_attention", {"query": x, "key": x, "value": x[:, :, 1:]}, "not fit"),
        ("pad", {"self": x, "pad": [1, 1, -2, 1], "mode": "circular"}, "cannot be negative"),
        ("max_pool1d", {"self": x[0], "kernel_size": [2**63 - 1]}, "of a window can be over"),
        ("div.Scalar_mode", {"self": least, "other": -1, "rounding_mode": "trunc"}, "the least"),
        ("linalg_eigvals", {"self": x * math.nan}, "must be finite"),
        ("tensor_split.sections", {"self": x, "sections": 2**40}, "over 1048576 results"),
        ("add.out", {"self": x, "other": x, "out": x}, "no graph may call"),
        ("empty_like", {"self": x}, "no graph may call"),
        ("_unsafe_index.Tensor", {"self": x, "indices": []}, "no graph may call"),
        ("zeros_like", {"self": x, "device": "cuda"}, "takes no argument 'device'"),
    ]


@pytest.mark.parametrize(("op", "args", "cause"), unchecked_by_aten())
def test_aten_is_not_called_where_it_would_crash_or_write(op, args, cause):
    graph = Graph()
    named = {k: graph.input(v) if isinstance(v, torch.Tensor) else v for k, v in args.items()}
    graph.call(f"aten::{op}", **named)
    with pytest.raises(RuntimeError, match=cause):
        loaded(graph)(graph.examples)


def test_wrong_graphs_fail_with_exceptions_alone():
    folders = sorted((REPOSITORY / "tests/compatibility/format_2").glob("*/graph.json"))
    operators = (
        "as_strided batch_norm convolution embedding_bag gather grid_sampler_2d im2col"
        " index.Tensor index_put max_pool1d pad scatter.src"
    )
    subjects = [*(str(x.parent) for x in folders), *(f"aten::{x}" for x in operators.split())]
    command = [sys.executable, REPOSITORY / "tests/fuzz/mutating.py", "--trials", "120", *subjects]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert finished.returncode == 0, finished.stdout + finished.stderr[-2000:]
    ran, refused = map(int, re.findall(r"(\d+) ran, (\d+) were refused", finished.stdout)[0])
    assert len(folders) >= 3
    assert min(ran, refused) > 300
