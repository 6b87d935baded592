"""How model.yaml's inputs and outputs meet a TorchScript module's arguments and results."""

from typing import NamedTuple

import numpy as np
import pytest
from serving import Served, assert_close, check_folders, write_model
from torch import Tensor, nn
from toy_models import floats, noise

X, Z = noise(5), noise(5, seed=1)


class Parts(NamedTuple):
    total: Tensor
    difference: Tensor


def subtract(x: Tensor, z: Tensor) -> Tensor:
    return x - z


def named_results(x: Tensor, z: Tensor) -> Parts:
    return Parts(x + z, x - z)


class SkipsADefault(nn.Module):
    def forward(self, x: Tensor, scale: float = 3.0, z: Tensor | None = None) -> Tensor:
        assert z is not None
        return scale * x - z


def numbers(x: Tensor, scale: float, power: int, negate: bool) -> Tensor:
    return (-scale if negate else scale) * x**power


def list_of_numbers(x: Tensor, weights: list[float]) -> Tensor:
    return weights[0] * x + weights[1]


def pair(both: tuple[Tensor, Tensor]) -> Tensor:
    return both[0] - both[1]


def several(both: list[Tensor]) -> Tensor:
    return both[0] - both[1]


def named_pair(both: Parts) -> Tensor:
    return both.total - both.difference


def row(name: str) -> str:
    return f"{{name: {name}, dtype: float32, shape: [b, l_t]}}"


def scalar(name: str, dtype: str, shape: str = "") -> str:
    bounds = ", range: [0, 4]" if dtype == "int64" else ""
    return f"{{name: {name}, dtype: {dtype}, shape: [{shape}]{bounds}}}"


def write(folder, function, inputs, outputs=("y",)):
    annotation = f"inputs: [{', '.join(inputs)}]\noutputs: [{', '.join(map(row, outputs))}]\n"
    return write_model(folder, function, annotation + "lengths: {l_t: {max: 8}}")


NUMBERS = [row("x"), scalar("scale", "float32"), scalar("power", "int64"), scalar("negate", "bool")]
PAIR = {"both.0": X, "both.1": Z}

# The function, its inputs in model.yaml, a request, and the right `y`.
CASES = {
    "another_order": (subtract, [row("z"), row("x")], {"x": X, "z": Z}, X - Z),
    "other_names": (subtract, [row("p"), row("q")], {"p": X, "q": Z}, X - Z),
    "one_name": (subtract, [row("z"), row("p")], {"p": X, "z": Z}, X - Z),
    "default": (SkipsADefault(), [row("x"), row("z")], {"x": X, "z": Z}, 3 * X - Z),
    "numbers": (
        numbers,
        NUMBERS,
        {"x": X, "scale": floats(0.5), "power": np.array([2]), "negate": np.array([True])},
        -0.5 * X**2,
    ),
    "list_of_numbers": (
        list_of_numbers,
        [row("x"), scalar("weights", "float32", "2")],
        {"x": X, "weights": floats(2, 7)},
        2 * X + 7,
    ),
    "tuple": (pair, [row("both.1"), row("both.0")], PAIR, X - Z),
    "list": (several, [row("both.1"), row("both.0")], PAIR, X - Z),
    "named_tuple": (
        named_pair,
        [row("both.difference"), row("both.total")],
        {"both.total": X, "both.difference": Z},
        X - Z,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_each_argument_gets_its_own_input(tmp_path, case):
    function, inputs, request, expected = CASES[case]
    with Served(write(tmp_path / case, function, inputs)) as server:
        assert_close(server.infer(case, request)["y"], expected)


def test_named_results_go_to_the_outputs_of_their_names(tmp_path):
    folder = write(tmp_path / "named", named_results, [row("x"), row("z")], ["difference", "total"])
    with Served(folder) as server:
        outputs = server.infer("named", {"x": X, "z": Z})
    assert_close(outputs["total"], X + Z)
    assert_close(outputs["difference"], X - Z)


def test_concurrent_callers_each_get_their_own_number(tmp_path):
    scales = [1, 2, 1, 3, 2] * 10
    with Served(write(tmp_path / "numbers", numbers, NUMBERS)) as server:
        request = {"x": X, "power": np.array([1]), "negate": np.array([False])}
        answers = server.infer_all("numbers", [request | {"scale": floats(s)} for s in scales])
    for scale, outputs in zip(scales, answers, strict=True):
        assert_close(outputs["y"], scale * X)


def test_an_input_that_does_not_suit_its_argument_gets_the_way_to_declare_it(tmp_path):
    misfits = {
        "whole": (pair, [row("both")], "named both.0, both.1"),
        "short": (pair, [row("both.0")], "must be named both.0 to both.1"),
        "batched": (numbers, [row("x"), row("scale"), *NUMBERS[2:]], "its shape must be []"),
        "fraction": (
            numbers,
            [*NUMBERS[:2], scalar("power", "float32"), NUMBERS[3]],
            "its dtype must be an integer",
        ),
        "missing": (subtract, [row("z")], "none is 'x'"),
    }
    for name, (function, inputs, _) in misfits.items():
        write(tmp_path / name, function, inputs)
    verdicts = check_folders(tmp_path)
    for name, (_, _, advice) in misfits.items():
        assert advice in verdicts[name]
