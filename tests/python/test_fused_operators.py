"""Each fused operator, as its kernel and as its plain definition, against PyTorch in float64."""

import itertools
import math
from dataclasses import dataclass
from functools import partial

import pytest
import torch
from torch import Tensor
from torch.nn import functional

from harness.graphs import Graph
from lengthwise.exporter.graph.runtime import open_graph

ACTIVATIONS = {
    "none": lambda x: x,
    "relu": torch.relu,
    "relu6": functional.relu6,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
    "hardswish": functional.hardswish,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}
# The worst error, as a share of the largest magnitude. For 16 bits it is two roundings of the type.
LIMITS = {torch.float32: 1e-5, torch.float16: 2**-9, torch.bfloat16: 2**-6}
NARROW = (torch.float16, torch.bfloat16)


@dataclass
class Stored:
    """An argument that is a weight. Any other tensor is an input."""

    tensor: Tensor


def randn(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.randn(shape).to(dtype)


def matrix(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """A weight that keeps its input's magnitude."""
    return (torch.randn(shape) / math.sqrt(math.prod(shape[1:]))).to(dtype)


def scattered(x: Tensor) -> Tensor:
    """The same values, with the axes reversed in memory and a NaN between each two."""
    spread = x.new_full((*x.shape[::-1], 2), math.nan if x.is_floating_point() else 0)
    return spread[..., 0].permute(list(range(x.dim()))[::-1]).copy_(x)


def framed(x: Tensor) -> Tensor:
    """The same values, as a part of wider rows of NaN."""
    return functional.pad(x, (3, 2), value=math.nan)[..., 3:-2]


def offsets_of(*lengths: int) -> Tensor:
    return torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32)


def assert_near(actual: Tensor, expected: Tensor, limit: float = LIMITS[torch.float32]) -> None:
    largest = expected.nan_to_num(0, 0, 0).abs().max().item() if expected.numel() else 0
    torch.testing.assert_close(
        actual.double(), expected.double(), rtol=0, atol=limit * largest, equal_nan=True
    )


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def runner(folder, *, uses_kernels: bool):
    def run(op: str, results: int = 1, **args):
        graph = Graph()
        for name, value in args.items():
            if isinstance(value, Stored):
                args[name] = graph.weight(value.tensor)
            elif isinstance(value, Tensor):
                args[name] = graph.input(value)
        names = graph.call(op, results=results, **args)
        outputs = dict.fromkeys([names] if results == 1 else names, torch.float32)
        before = [x.clone() for x in graph.examples]
        answers = open_graph(graph.write(folder, outputs), uses_kernels=uses_kernels)(
            graph.examples
        )
        torch.testing.assert_close(graph.examples, before, rtol=0, atol=0, equal_nan=True)
        return answers[0] if results == 1 else answers

    return run


@pytest.fixture
def kernel(tmp_path):
    """Runs a graph of one call."""
    return runner(tmp_path, uses_kernels=True)


@pytest.fixture
def plain(tmp_path):
    return runner(tmp_path, uses_kernels=False)


@pytest.fixture
def check(kernel, plain):
    """Compares both with `expected`, and with each other."""

    def compare(expected, op: str, limit: float = LIMITS[torch.float32], **args) -> None:
        wanted = [expected] if isinstance(expected, Tensor) else expected
        answers = [run(op, results=len(wanted), **args) for run in (kernel, plain)]
        fast, slow = ([x] for x in answers) if len(wanted) == 1 else answers
        for by_kernel, by_definition, truth in zip(fast, slow, wanted, strict=True):
            assert_near(by_kernel, truth, limit)
            assert_near(by_definition, truth, limit)
            assert_near(by_kernel, by_definition, limit)

    return compare


@pytest.mark.parametrize("rows", [(), (0,), (1,), (3, 0), (2, 7), (300,)])
@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (17, 33), (530, 65)])
def test_linear_takes_any_sizes_and_strides(check, rows, inputs, outputs):
    x, weight = randn(*rows, inputs), matrix(outputs, inputs)
    for given in (x, scattered(x)):
        check(x.double() @ weight.double().T, "linear", input=given, weight=Stored(weight))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_linear_adds_then_activates_then_normalizes_then_cuts(check, activation):
    x, weight, bias, residual = 3 * randn(2, 5, 19), matrix(37, 19), randn(37), randn(2, 5, 37)
    scale, shift = randn(37), randn(37)
    x[0, 1, 4] = math.nan
    summed = ACTIVATIONS[activation](x.double() @ weight.double().T + bias + residual)
    args = {"input": x, "weight": Stored(weight), "bias": Stored(bias), "activation": activation}
    check(summed, "linear", residual=scattered(residual), **args)
    check(
        functional.layer_norm(summed, [37], scale.double(), shift.double(), 0.1).split(
            [1, 20, 16], -1
        ),
        "linear",
        residual=residual,
        norm_weight=Stored(scale),
        norm_bias=Stored(shift),
        norm_epsilon=0.1,
        widths=[1, 20, 16],
        **args,
    )


@pytest.mark.parametrize("dtype", NARROW)
def test_linear_takes_16_bits(check, dtype):
    x, weight, bias = randn(9, 67, dtype=dtype), matrix(21, 67, dtype=dtype), randn(21, dtype=dtype)
    expected = x.double() @ weight.double().T + bias
    check(expected, "linear", LIMITS[dtype], input=x, weight=Stored(weight), bias=Stored(bias))


def test_the_kernels_compute_a_small_float16_layer_in_float32(kernel):
    x, weight = randn(9, 67, dtype=torch.float16), matrix(21, 67, dtype=torch.float16)
    assert_near(kernel("linear", input=x, weight=Stored(weight)), x.double() @ weight.double().T)


def int8_layer(*shape: int, groups: int = 1) -> dict[str, Stored]:
    per_input = (groups, *shape[1:])
    return {
        "weight": Stored(torch.randint(-127, 128, shape, dtype=torch.int8)),
        "weight_scale": Stored(torch.rand(shape[0]) / 500 + 1e-3),
        "input_scale": Stored(torch.rand(per_input) + 0.5),
        "input_shift": Stored(randn(*per_input) / 4),
        "bias": Stored(randn(shape[0])),
    }


def assert_rounds_only_its_input(actual, patches: Tensor, layer: dict[str, Stored], *, rounds):
    """`patches` is [rows, inputs] of one group. The kernels give a row's range 254 steps."""
    weight, scale, times, plus, bias = (x.tensor.double() for x in layer.values())
    weight, smoothed = (
        weight.flatten(1) * scale[:, None],
        patches * times.flatten() + plus.flatten(),
    )
    expected = smoothed @ weight.T + bias
    if not rounds:
        assert_near(actual, expected)
        return
    step = (smoothed.amax(1).clamp(min=0) - smoothed.amin(1).clamp(max=0)) / 254
    deviation = step[:, None] * weight.norm(dim=1) / math.sqrt(12)
    assert ((actual - expected).abs() < 5 * deviation).all()


@pytest.mark.parametrize("inputs", [35, 2100])
def test_linear_in_int8(kernel, plain, inputs):
    x, layer = randn(11, inputs), int8_layer(19, inputs)
    together = kernel("linear", input=x, **layer)
    assert_rounds_only_its_input(together, x, layer, rounds=True)
    assert_rounds_only_its_input(plain("linear", input=x, **layer), x, layer, rounds=False)
    assert torch.equal(kernel("linear", input=x[4:5], **layer), together[4:5])
    x[3, 0] = math.nan
    beside_nan = kernel("linear", input=x, **layer)
    assert beside_nan[3].isnan().all()
    assert torch.equal(beside_nan[4:], together[4:])


@pytest.mark.parametrize("dtype", LIMITS)
@pytest.mark.parametrize("cells", [(0,), (1,), (3, 11)])
def test_expert_linear_gives_zeros_to_a_cell_with_no_expert(check, cells, dtype):
    x, bias = randn(*cells, 19, dtype=dtype), randn(4, 17, dtype=dtype)
    weight, experts = (randn(4, 17, 19) / 4).to(dtype), torch.randint(-1, 5, cells)
    chosen, has_one = experts.clamp(0, 3), ((experts >= 0) & (experts < 4))[..., None]
    expected = (weight[chosen].double() @ x.double()[..., None])[..., 0] + bias[chosen]
    check(
        expected * has_one,
        "expert_linear",
        LIMITS[dtype],
        input=scattered(x.where(has_one, math.nan)),
        experts=scattered(experts),
        weight=Stored(weight),
        bias=Stored(bias),
    )


@pytest.mark.parametrize("dtype", LIMITS)
@pytest.mark.parametrize("cells", [(), (0,), (3, 5)])
def test_embedding(check, cells, dtype):
    table, ids, residual = randn(23, 7, dtype=dtype), torch.randint(23, cells), randn(*cells, 7)
    args = {"weight": Stored(table), "dtype": "float32"}
    check(table[ids], "embedding", 0, ids=scattered(ids.int()), **args)
    check(table[ids].float() + residual, "embedding", 0, ids=ids, residual=framed(residual), **args)


@pytest.mark.parametrize("id_", [-1, 23, 2**40])
def test_embedding_refuses_an_id_outside_its_table(kernel, plain, id_):
    for run in (kernel, plain):
        with pytest.raises(RuntimeError, match="index out of range"):
            run("embedding", weight=Stored(randn(23, 7)), ids=torch.tensor([id_]), dtype="float32")


@pytest.mark.parametrize("dtype", LIMITS)
@pytest.mark.parametrize("width", [7, 1031])
def test_an_embedding_reads_the_weight_of_the_layer_that_it_is_tied_to(tmp_path, width, dtype):
    table, ids, graph = matrix(35, width, dtype=dtype), torch.randperm(35), Graph()
    tied, name = graph.weight(table), str(dtype).removeprefix("torch.")
    rows = graph.call("embedding", weight=tied, ids=graph.input(ids), dtype=name)
    scores = graph.call("linear", input=rows, weight=tied)
    path = graph.write(tmp_path, dict.fromkeys([rows, scores], torch.float32))
    for uses_kernels in (True, False):
        looked_up, scored = open_graph(path, uses_kernels=uses_kernels)([ids])
        assert torch.equal(looked_up, table[ids].float())
        assert_near(scored, table[ids].double() @ table.double().T, LIMITS[dtype])


def attended(query, key, value, heads, key_heads=None, mask=0, before=math.inf, after=math.inf):
    """With a scale of 0.3. A query that sees no key gets zeros."""
    key_heads = key_heads or heads
    q = query.double().unflatten(2, (heads, -1)).transpose(1, 2)
    k, v = (
        x.double().unflatten(2, (key_heads, -1)).repeat_interleave(heads // key_heads, 2)
        for x in (key, value)
    )
    ahead = torch.arange(key.size(1)) - torch.arange(query.size(1))[:, None]
    scores = 0.3 * q @ k.permute(0, 2, 3, 1) + mask
    scores = scores.masked_fill((ahead < -before) | (ahead > after), -math.inf)
    weights = scores.softmax(-1).masked_fill(scores.isneginf(), 0)
    return (weights @ v.transpose(1, 2)).transpose(1, 2).flatten(2)


WINDOWS = [{}, {"after": 0}, {"before": 3, "after": 0}, {"before": 17, "after": 2}, {"before": 0}]


@pytest.mark.parametrize("window", WINDOWS, ids=str)
@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (0, 4), (3, 0), (29, 29), (50, 7), (5, 290)])
def test_attention_in_padded_rows(check, queries, keys, window):
    query, key, value = randn(2, queries, 6 * 5), randn(2, keys, 2 * 5), randn(2, keys, 2 * 19)
    args = {"heads": 6, "key_heads": 2, **window}
    check(
        attended(query, key, value, **args),
        "attention",
        query=framed(query),
        key=scattered(key),
        value=framed(value),
        scale=0.3,
        **args,
    )


@pytest.mark.parametrize("window", WINDOWS[:3], ids=str)
@pytest.mark.parametrize("shape", [(3, 2, 21, 18), (3, 1, 1, 18), (1, 2, 21, 18), (1, 1, 21, 18)])
def test_attention_adds_a_mask_that_it_broadcasts(check, shape, window):
    query, key, value, mask = randn(3, 21, 16), randn(1, 18, 16), randn(1, 18, 16), randn(*shape)
    mask[torch.rand(shape) < 0.3] = -math.inf
    mask[0, 0, 0] = -math.inf
    expected = attended(query, key, value, 2, mask=mask, **window)
    args = {"query": query, "key": key, "value": value, "heads": 2, "scale": 0.3, **window}
    for given in (framed(mask), scattered(mask)):
        check(expected, "attention", mask=given, **args)


@pytest.mark.parametrize("window", WINDOWS, ids=str)
@pytest.mark.parametrize("lengths", [(1,), (0,), (5, 0, 33, 1, 0), (300, 2, 250)], ids=str)
def test_attention_keeps_packed_rows_apart(kernel, plain, lengths, window):
    """A row of NaN comes first, and spare cells of NaN last."""
    offsets = offsets_of(3, *lengths)
    query, key, value = (randn(1, int(offsets[-1]) + 4, width) for width in (4 * 9, 2 * 9, 2 * 3))
    for x in (query, key, value):
        x[:, :3], x[:, -4:] = math.nan, math.nan
    args = {"heads": 4, "key_heads": 2, **window}
    rows = [
        attended(*(x[:, start:end] for x in (query, key, value)), **args)
        for start, end in itertools.pairwise(offsets.tolist())
    ]
    args |= {"query": framed(query), "key": key, "value": scattered(value), "offsets": offsets}
    fast, slow = (run("attention", scale=0.3, longest=300, **args) for run in (kernel, plain))
    assert_near(fast, functional.pad(torch.cat(rows, 1), (0, 0, 0, 4)))
    assert_near(slow[:, :-4], torch.cat(rows, 1))


@pytest.mark.parametrize("dtype", NARROW)
def test_attention_takes_16_bits(check, dtype):
    query, key, value = (randn(2, 13, 16, dtype=dtype) for _ in range(3))
    args = {"query": query, "key": key, "value": value, "heads": 2}
    check(attended(**args), "attention", LIMITS[dtype], scale=0.3, **args)


def padded(x: Tensor, window, fill: float = 0) -> Tensor:
    pairs = list(zip(window["before"], window["after"], strict=True))
    return functional.pad(x.double(), [side for pair in pairs[::-1] for side in pair], value=fill)


def convolved(x, weight, bias, window, groups=1):
    convolve = functional.conv1d if x.dim() == 3 else functional.conv2d
    steps = {"stride": window["stride"], "dilation": window["dilation"], "groups": groups}
    return convolve(padded(x, window), weight.double(), bias.double(), **steps)


def sliding(size, taps, stride=None, dilation=None, before=None, after=None):
    ones, zeros = [1] * len(size), [0] * len(size)
    window = {"stride": stride or ones, "dilation": dilation or ones, "before": before or zeros}
    return pytest.param(
        size, taps, window | {"after": after or before or zeros}, id=f"{size}{taps}"
    )


SLIDINGS = [
    sliding([1], [1]),
    sliding([37], [3], before=[1]),
    sliding([40], [8], before=[7], after=[0]),
    sliding([23], [4], stride=[3], dilation=[2], before=[2], after=[9]),
    sliding([5, 6], [1, 1]),
    sliding([7, 10], [3, 3], before=[1, 0], after=[1, 2]),
    sliding([6, 5], [1, 1], stride=[2, 2]),
    sliding([9, 17], [3, 3], stride=[2, 2], before=[0, 0], after=[1, 1]),
    sliding([2, 3], [7, 5], dilation=[1, 2], before=[3, 4]),
]


@pytest.mark.parametrize(("size", "taps", "window"), SLIDINGS)
@pytest.mark.parametrize(
    ("channels", "outputs", "groups"),
    [
        (1, 5, 1),
        (19, 17, 1),
        (25, 27, 1),
        (6, 9, 3),
        (21, 21, 21),
        (3, 6, 3),
        (20, 20, 5),
        (32, 32, 2),
    ],
)
def test_convolution(check, size, taps, window, channels, outputs, groups):
    x, bias = randn(3, channels, *size), randn(outputs)
    weight = matrix(outputs, channels // groups, *taps)
    x[1] = math.nan
    expected = convolved(x, weight, bias, window, groups)
    args = {"weight": Stored(weight), "groups": groups, **window}
    check(convolved(x, weight, 0 * bias, window, groups), "convolution", input=x, **args)
    check(expected[:0], "convolution", input=x[:0], **args)
    residual, last = randn(*expected.shape), x.movedim(1, -1).contiguous().movedim(-1, 1)
    for given, activation in ((last, "relu6"), (scattered(x), "silu")):
        check(
            ACTIVATIONS[activation](expected + residual),
            "convolution",
            input=given,
            bias=Stored(bias),
            residual=scattered(residual),
            activation=activation,
            **args,
        )


SAME = {"stride": [1, 1], "dilation": [1, 1], "before": [1, 1], "after": [1, 1]}


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("groups", [1, 6])
def test_convolution_takes_16_bits(check, dtype, groups):
    x, bias = randn(2, 6, 5, 7, dtype=dtype), randn(6, dtype=dtype)
    weight = matrix(6, 6 // groups, 3, 3, dtype=dtype)
    args = {"input": x, "weight": Stored(weight), "bias": Stored(bias), "groups": groups, **SAME}
    check(convolved(x, weight, bias, SAME, groups), "convolution", LIMITS[dtype], **args)


@pytest.mark.parametrize("groups", [1, 2])
def test_convolution_in_int8(kernel, plain, groups):
    x, layer = randn(2, 5 * groups, 4, 6), int8_layer(7 * groups, 5, 3, 3, groups=groups)
    for run in (kernel, plain):
        answer = run("convolution", input=x, groups=groups, **layer, **SAME)
        for group in range(groups):
            patches = functional.unfold(x.chunk(groups, 1)[group].double(), 3, padding=1)
            assert_rounds_only_its_input(
                answer.chunk(groups, 1)[group].movedim(1, -1).flatten(0, 2),
                patches.mT.flatten(0, 1),
                {name: Stored(own.tensor.chunk(groups)[group]) for name, own in layer.items()},
                rounds=run is kernel,
            )


@pytest.mark.parametrize(("size", "taps", "window"), SLIDINGS)
def test_max_pool_ignores_its_padding_and_keeps_a_nan(check, size, taps, window):
    x = randn(2, 19, *size) - 5
    x[1, 2].view(-1)[0] = math.nan
    windows = padded(x, window, -math.inf)
    for axis, count in enumerate(taps):
        gap = window["dilation"][axis]
        spans = windows.unfold(2 + axis, gap * (count - 1) + 1, window["stride"][axis])
        windows = spans[..., ::gap].amax(-1)
    for given in (x, scattered(x), x[:0]):
        check(windows[: len(given)], "max_pool", 0, input=given, taps=taps, **window)


@pytest.mark.parametrize("cell", ["lstm", "gru", "tanh", "relu"])
@pytest.mark.parametrize(("steps", "rows", "width"), [(1, 1, 1), (6, 3, 19), (2, 100, 5)])
def test_recurrent_is_pytorchs_layer(check, cell, steps, rows, width):
    make = {"lstm": torch.nn.LSTMCell, "gru": torch.nn.GRUCell}.get(cell)
    layer = (make or partial(torch.nn.RNNCell, nonlinearity=cell))(4, width).requires_grad_(False)
    x, first = randn(steps, rows, 4), [randn(rows, width) for _ in range(1 + (cell == "lstm"))]
    x[-1, 1:2] = math.nan
    args = {
        "gates": functional.linear(x, layer.weight_ih, layer.bias_ih),
        "weight": Stored(layer.weight_hh.clone()),
        "bias": Stored(layer.bias_hh.clone()),
        **dict(zip(("hidden", "memory"), map(scattered, first), strict=False)),
    }
    states, history = [state.double() for state in first], []
    for step in x.double():
        after = layer.double()(step, tuple(states) if cell == "lstm" else states[0])
        history.append(states := list(after) if cell == "lstm" else [after])
    expected = [torch.stack(all_steps) for all_steps in zip(*history, strict=True)]
    gates = args.pop("gates")
    for given in (scattered(gates), framed(gates.transpose(0, 1)).transpose(0, 1), gates[:0]):
        check([x[: len(given)] for x in expected], "recurrent", cell=cell, gates=given, **args)


@pytest.mark.parametrize("dtype", NARROW)
def test_recurrent_takes_16_bits(check, dtype):
    gates, hidden = randn(2, 3, 19, dtype=dtype), randn(3, 19, dtype=dtype)
    weight = matrix(19, 19, dtype=dtype)
    first = (gates[0] + hidden.double() @ weight.double().T).tanh()
    expected = torch.stack([first, (gates[1] + first @ weight.double().T).tanh()])
    args = {"cell": "tanh", "gates": gates, "hidden": hidden, "weight": Stored(weight)}
    check(expected, "recurrent", LIMITS[dtype], **args)


@pytest.mark.parametrize("dtype", LIMITS)
@pytest.mark.parametrize("kind", ["layer", "rms"])
@pytest.mark.parametrize("shape", [(3,), (0, 5), (2, 7, 33), (5, 1000)])
def test_norm(check, shape, kind, dtype):
    x, residual = randn(*shape, dtype=dtype) + 1, randn(*shape, dtype=dtype)
    weight, bias = randn(shape[-1], dtype=dtype), randn(shape[-1], dtype=dtype)
    x.view(-1, shape[-1])[1:2, 0] = math.nan

    def normalized(y):
        y = y - y.mean(-1, keepdim=True) if kind == "layer" else y
        return y / (y.square().mean(-1, keepdim=True) + 0.01).sqrt()

    args = {"kind": kind, "epsilon": 0.01}
    check(normalized(x.double()), "norm", LIMITS[dtype], input=x, **args)
    args |= {"input": framed(x), "weight": Stored(weight), "bias": Stored(bias)}
    expected = normalized(x.double() + residual) * weight + bias
    check(expected, "norm", LIMITS[dtype], residual=scattered(residual), **args)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 5, 7), (2, 601)])
def test_activation_with_and_without_a_gate(check, shape, activation):
    x, times = 4 * randn(*shape), randn(*shape)
    x.view(-1)[1:2] = math.nan
    expected = ACTIVATIONS[activation](x.double())
    for given in (x, scattered(x)):
        check(expected, "activation", input=given, activation=activation)
        check(expected * times, "activation", input=given, times=times, activation=activation)


@pytest.mark.parametrize("fill", [0, -math.inf, 2.5])
@pytest.mark.parametrize("shape", [(), (3, 1, 1), (3, 1, 19), (5, 1), (3, 5, 19)])
def test_mask_broadcasts_what_it_keeps(check, shape, fill):
    keep = torch.rand(shape) < 0.5
    x = randn(3, 5, 19).where(keep, math.nan)
    for given in (x, scattered(x), framed(x), x.mT.contiguous().mT):
        check(x.where(keep, fill), "mask", 0, input=given, keep=keep, fill=fill)


@pytest.mark.parametrize("width", [2, 6, 70])
@pytest.mark.parametrize("positions", [0, 1, 9])
def test_rotary(check, positions, width):
    x, cosines, sines = randn(2, positions, 3, width), *randn(2, positions, 1, width)
    a, b = x.double().chunk(2, -1)
    expected = x.double() * cosines + torch.cat([-b, a], -1) * sines
    for given in (x, scattered(x), framed(x), x.transpose(1, 2).contiguous().transpose(1, 2)):
        check(expected, "rotary", input=given, cosines=scattered(cosines), sines=framed(sines))


@pytest.mark.parametrize("kind", ["sum", "max", "min"])
@pytest.mark.parametrize("cell", [(), (19,), (2, 3)])
def test_segment_reduce_skips_spare_cells_and_fills_empty_rows(check, cell, kind):
    lengths, x = (0, 4, 1, 0, 40, 0), randn(45 + 3, *cell)
    x[2], x[45:] = math.nan, math.nan
    reduce, empty = {
        "sum": (torch.sum, 0),
        "max": (torch.amax, -math.inf),
        "min": (torch.amin, math.inf),
    }[kind]
    rows = [torch.cat([row, torch.full((1, *cell), empty)]) for row in x[:45].split(lengths)]
    expected = torch.stack([reduce(row.double(), 0) for row in rows])
    check(expected, "segment_reduce", input=scattered(x), offsets=offsets_of(*lengths), kind=kind)


def refusals():
    x, weight = torch.ones(2, 4, 6), Stored(torch.ones(3, 6))
    heads = {"query": x, "key": x, "value": x, "heads": 2, "scale": 1}
    packed = {**heads, "query": x[:1], "key": x[:1], "value": x[:1], "longest": 4}
    window = {"stride": [1], "dilation": [1], "before": [0], "after": [0]}
    taps = Stored(torch.ones(4, 1, 3))
    cell = {"cell": "gru", "gates": x, "hidden": x[0, :, :2], "weight": Stored(torch.ones(6, 2))}
    return [
        ("linear", {"input": x.mT, "weight": weight}, "must end with 6 features"),
        ("linear", {"input": x, "weight": weight, "residual": x[:1, :, :3]}, "`residual` must"),
        ("linear", {"input": x, "weight": weight, "bias": weight}, "`bias` must"),
        ("linear", {"input": x, "weight": weight, "widths": [4]}, "must add up to 3"),
        ("linear", {"input": x, "weight": Stored(torch.ones(0, 6))}, "cannot have the shape"),
        ("linear", {"input": x, "weight": Stored(weight.tensor.char())}, "lacks the argument"),
        ("norm", {"input": x, "weight": Stored(torch.ones(5)), "epsilon": 1}, "`weight` must"),
        ("attention", {**heads, "value": x[:, :3]}, "do not fit 2 heads"),
        ("attention", {**heads, "mask": torch.ones(2, 1, 4, 1)}, "`mask` cannot"),
        ("attention", {**packed, "offsets": offsets_of(2, 3)}, "offsets must rise"),
        ("attention", {**packed, "offsets": offsets_of(3, -1)}, "offsets must rise"),
        ("segment_reduce", {"input": x, "offsets": offsets_of(3)}, "offsets must rise"),
        ("segment_reduce", {"input": x, "offsets": offsets_of(1).long()}, "vector of int32"),
        ("convolution", {"input": x, "weight": taps, **window}, "must have 1 channels"),
        ("convolution", {"input": x.mT, "weight": taps, "groups": 4, **window}, "must have 4"),
        ("max_pool", {"input": x, "taps": [7], **window}, "smaller than the kernel"),
        ("recurrent", {**cell, "hidden": x[0, :3, :2]}, "`hidden` must"),
        ("recurrent", {**cell, "weight": weight}, "`weight` does not fit"),
        ("activation", {"input": x, "times": x[:1]}, "`times` must"),
        ("mask", {"input": x[:1], "keep": x > 0, "fill": 0}, "broadcast shape"),
        ("rotary", {"input": x, "cosines": x, "sines": x[..., :4]}, "one even width"),
        ("rotary", {"input": x[:1], "cosines": x, "sines": x}, "broadcast shape"),
    ]


@pytest.mark.parametrize(("op", "args", "cause"), refusals())
def test_no_kernel_gets_shapes_that_do_not_fit(kernel, op, args, cause):
    with pytest.raises(RuntimeError, match=f"call 1, of '{op}': .*{cause}"):
        kernel(op, **args)


def test_a_plain_int8_layer_refuses_a_weight_with_no_axes(plain):
    layer = int8_layer(3, 6) | {"weight": Stored(torch.tensor(1, dtype=torch.int8))}
    with pytest.raises(RuntimeError, match="`weight` cannot have the shape"):
        plain("linear", input=randn(6), **layer)
