"""What the runtime chooses at load to multiply less, against PyTorch in float64."""

import json
import math
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from small_modules import Function, planned
from torch.nn import functional

from harness.graphs import Graph
from lengthwise.exporter.graph.runtime import open_graph
from lengthwise.exporter.packaging import pipeline
from lengthwise.exporter.samples.check import relative_error
from lengthwise.exporter.target import Target


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def linear(folder, x, weight, **options):
    graph = Graph()
    y = graph.call("linear", input=graph.input(x), weight=graph.weight(weight))
    return open_graph(graph.write(folder, {y: torch.float32}), **options)([x])[0]


def test_float16_in_integers_is_closer_than_float16_can_store(tmp_path):
    x, weight = torch.randn(9, 301).half(), torch.randn(203, 301).half()
    x[3, 5], x[4, 0] = 200, math.nan
    exact = x.double() @ weight.double().T
    integers, floats = (linear(tmp_path, x, weight, uses_int16=on) for on in (True, False))
    assert relative_error(floats, exact) < 2e-6 < relative_error(integers, exact)
    assert max(map(relative_error, integers, exact)) < 2**-11


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_bank_of_filters_keeps_a_quiet_band_beside_a_loud_one(tmp_path, dtype):
    bank = torch.block_diag(*torch.rand(200, 1, 2)).to(dtype)
    power = (10 ** torch.linspace(4, -4, 400))[None].to(dtype)
    answer = linear(tmp_path, power, bank, uses_int16=True)
    torch.testing.assert_close(answer.double(), power.double() @ bank.double().T, rtol=1e-6, atol=0)


def test_a_tied_embedding_gets_its_rows_to_the_bit(tmp_path):
    graph, table, ids = Graph(), torch.randn(203, 801), torch.tensor([0, 202, 17])
    weight = graph.weight(table)
    rows = graph.call("embedding", weight=weight, ids=graph.input(ids), dtype="float32")
    scores = graph.call("linear", input=rows, weight=weight)
    path = graph.write(tmp_path, {rows: torch.float32, scores: torch.float32})
    looked_up, products = open_graph(path)([ids])
    assert torch.equal(looked_up, table[ids])
    assert relative_error(products, table[ids].double() @ table.double().T) < 2e-6


def test_a_graph_that_allows_no_pairs_gets_a_plain_products_bits(tmp_path):
    x, weight = torch.randn(7, 200), torch.randn(200, 200)
    chosen, path = linear(tmp_path, x, weight), tmp_path / "graph.json"
    path.write_text(json.dumps({**json.loads(path.read_bytes()), "allow_pairs": False}))
    [forbidden] = open_graph(path)([x])
    # A layer with so few outputs is never paired.
    assert torch.equal(forbidden[:, :16], linear(tmp_path, x, weight[:16]))
    if pairing := os.environ.get("LENGTHWISE_CPU_PAIRING"):
        assert torch.equal(chosen, forbidden) == (pairing == "off")


@pytest.mark.parametrize(("error", "allowed"), [(3e-5, True), (7e-5, False)])
def test_an_export_allows_pairs_only_with_half_of_the_limit_to_spare(tmp_path, error, allowed):
    plan = planned(Function(torch.sin))
    cases = [
        replace(case, expected=[[x * (1 + error) for x in row] for row in case.expected])
        for case in plan.cases
    ]
    pipeline.write(replace(plan, cases=cases), tmp_path, Target())
    assert json.loads((tmp_path / "graph.json").read_bytes()).get("allow_pairs", True) == allowed


@pytest.mark.parametrize("pairing", ["on", "off"])
def test_either_pairing_passes_on_any_processor(pairing):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    environment = {**os.environ, "LENGTHWISE_CPU_PAIRING": pairing}
    done = subprocess.run(
        [*command, "-k", "integers or bank or tied or plain_products"],
        env=environment,
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout


# Each layer's outputs, groups, taps, stride, dilation and padding.
CHAINS = {
    "inverted": [(96, 1, 1, 1, 1, 0), (96, 96, 3, 2, 1, 1), (24, 1, 1, 1, 1, 0)],
    "stem": [
        (64, 1, 3, 2, 1, 1),
        (64, 64, 5, 1, 1, 2),
        (128, 1, 1, 1, 1, 0),
        (128, 16, 3, 1, 1, 1),
    ],
    "dilated": [(40, 1, 3, 1, 2, 0), (40, 40, 3, 1, 3, 9), (17, 1, 2, 1, 1, 0)],
    "skipping lines": [(48, 1, 1, 1, 1, 0), (5, 1, 1, 3, 1, 4)],
    "around winograd": [(32, 1, 1, 1, 1, 0), (32, 1, 3, 1, 1, 1), (32, 32, 3, 1, 1, 1)],
}


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("name", CHAINS)
def test_convolutions_in_stripes_give_the_bits_that_they_give_apart(tmp_path, name, threads):
    x = torch.randn(2, 3, 119, 83)
    x[1, 0, 50, 40] = math.nan
    graph = Graph()
    results, exact = [graph.input(x)], x.double()
    for outputs, groups, taps, stride, dilation, padding in CHAINS[name]:
        weight = torch.randn(outputs, exact.shape[1] // groups, taps, taps) / taps
        exact = functional.conv2d(exact, weight.double(), None, stride, padding, dilation, groups)
        residual = torch.randn(exact.shape)
        exact = functional.silu(exact + residual)
        sweep = {"stride": stride, "dilation": dilation, "before": padding, "after": padding}
        layer = {"weight": graph.weight(weight), "groups": groups, "activation": "silu"}
        layer |= {key: [number, number] for key, number in sweep.items()}
        results += [
            graph.call("convolution", input=results[-1], residual=graph.input(residual), **layer)
        ]

    def last_of(outputs):
        run = open_graph(graph.write(tmp_path, dict.fromkeys(outputs, torch.float32)))
        return run(graph.examples)[-1]

    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        # A result that is an output has to be written whole.
        together, apart = last_of(results[-1:]), last_of(results[1:])
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(together, apart, rtol=0, atol=0, equal_nan=True)
    assert relative_error(together, exact) < 1e-5
