"""`batching: {mixing: ...}` limits which rows share a batch, whatever the check is told to do."""

import numpy as np
import pytest
import torch
from serving import Served, assert_close, check_folders, run_program, write_model
from torch import Tensor
from toy_models import floats, noise


def annotation(mixing: str, on_mismatch: str = "isolate") -> str:
    return f"""
inputs:
  - {{name: x, dtype: float32, shape: [b, l_t]}}
  - {{name: mask, dtype: bool, shape: [b, l_t], derive: mask}}
outputs: [{{name: y, dtype: float32, shape: [b]}}]
lengths: {{l_t: {{max: 24}}}}
batching: {{mixing: {mixing}, grouper: fifo, max_rows: 2, max_wait: 1h}}
check: {{on_mismatch: {on_mismatch}}}
"""


def sound(x: Tensor, mask: Tensor) -> Tensor:
    return x.sum(1) / mask.sum(1)


def leaks(x: Tensor, mask: Tensor) -> Tensor:
    return x.mean(1)


def interacts(x: Tensor, mask: Tensor) -> Tensor:
    return x.mean().expand(x.size(0))


def refuses_padding(x: Tensor, mask: Tensor) -> Tensor:
    if not bool(mask.all()):
        raise ValueError("padding")
    return x.mean(1)


def takes_one_row(x: Tensor, mask: Tensor) -> Tensor:
    return x.mean().reshape(1)


def is_random(x: Tensor, mask: Tensor) -> Tensor:
    return torch.rand(x.size(0))


# The module, its annotation, and the mixing that results.
COVERED = {
    "cautious": (sound, annotation("alone"), "alone"),
    "leaks": (leaks, annotation("equal_lengths", "refuse"), "equal_lengths"),
    "leaks_allowed": (leaks, annotation("equal_lengths", "allow"), "equal_lengths"),
    "interacts": (interacts, annotation("alone", "refuse"), "alone"),
    "refuses_padding": (refuses_padding, annotation("equal_lengths"), "equal_lengths"),
    "takes_one_row": (takes_one_row, annotation("alone"), "alone"),
}
UNCOVERED = {
    "too_loose": (interacts, annotation("equal_lengths"), "alone"),
    "too_loose_allowed": (interacts, annotation("equal_lengths", "allow"), "equal_lengths"),
    "random": (is_random, annotation("alone"), "alone"),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for name, (module, text, _) in (COVERED | UNCOVERED).items():
        write_model(root / name, module, text)
    return root


@pytest.fixture(scope="module")
def server(models):
    with Served(models) as server:
        yield server


def assert_means(server: Served, model: str, batches: int) -> None:
    rows = [floats(1, 1), noise(4), floats(3, 5), noise(4, seed=1)]
    answers = server.infer_all(model, [{"x": x} for x in rows])
    assert_close(np.array([outputs["y"] for outputs in answers]), [x.mean() for x in rows])
    assert server.count("batches_total", model) == batches


def test_only_a_finding_that_is_not_covered_fails_the_check(models):
    verdicts = check_folders(models)
    for name, (_, _, mixing) in COVERED.items():
        assert verdicts[name].startswith("ok"), verdicts[name]
        assert f"as mixing: {mixing} asks" in verdicts[name]
    for name in UNCOVERED:
        assert verdicts[name].startswith("FAIL"), verdicts[name]


@pytest.mark.parametrize("model", COVERED | UNCOVERED)
def test_the_stricter_mixing_is_shown(server, model):
    mixing = (COVERED | UNCOVERED)[model][2]
    assert server.properties(model)["mixing"] == mixing
    assert server.count("mixing", model, mode=mixing) == 1
    words = "each row runs alone" if mixing == "alone" else "only equal lengths share a batch"
    server.wait_for_log(rf"'{model}'.*{words}")


@pytest.mark.parametrize("model", COVERED)
def test_batches_keep_to_it(server, model):
    assert_means(server, model, batches=4 if COVERED[model][2] == "alone" else 2)


def test_it_holds_with_the_check_off(models):
    with Served(models / "leaks", "--check", "off") as server:
        assert_means(server, "leaks", batches=2)
        assert server.properties("leaks")["mixing"] == "equal_lengths"
        server.wait_for_log("only equal lengths share a batch")


def test_refuse_stops_what_is_not_covered(tmp_path):
    folder = write_model(tmp_path / "strict", interacts, annotation("equal_lengths", "refuse"))
    finished = run_program("serve", folder, "--grpc", "127.0.0.1:0", "--metrics", "off")
    assert finished.returncode == 1
    assert "rows of a batch affect each other" in finished.stderr
