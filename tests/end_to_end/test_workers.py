"""Batches that run at once on the CPU."""

import pytest
import torch
from serving import Served, write_model
from torch import Tensor
from toy_models import HOLD, SUMS, Gate, assert_sums, floats, noise, sums


def test_by_default_a_lone_request_has_the_cpu_and_a_queue_divides_it(tmp_path):
    gate = Gate(tmp_path / "gated", "batching: {max_rows: 1}")
    with Served(tmp_path, "--threads", "2") as server:
        assert "cpu with 2 threads in up to 2 batches" in server.log()
        with gate.closed(server):
            held = server.send("gated", {"x": floats(HOLD)})
            server.wait_for_queue("gated", 1)
            others = [server.send("gated", {"x": noise(5, seed=seed)}) for seed in range(3)]
            server.wait_for_queue("gated", 4)
        gate.wait()
        try:
            for seed, call in enumerate(others):
                assert_sums(call.result(), noise(5, seed=seed))
        finally:
            gate.release()
        assert held.result()


class WritesABuffer(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("scratch", torch.zeros(256, 32))

    def forward(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        return sums(self.scratch[: x.shape[0], : x.shape[1]].copy_(x), mask)


class SetsAnAttribute(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.length = 0

    def forward(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        self.length = x.shape[1]
        return sums(x[:, : self.length], mask)


@pytest.mark.parametrize("module", [WritesABuffer, SetsAnAttribute])
@pytest.mark.parametrize(("workers", "layout"), [("auto", "up to 1 batch"), ("4", "4 x 1 threads")])
def test_a_module_that_changes_itself_is_never_shared(tmp_path, module, workers, layout):
    write_model(tmp_path / "sums", module(), SUMS + "batching: {max_rows: 1}")
    rows = [9 + noise(1 + seed % 32, seed=seed) for seed in range(400)]
    with Served(tmp_path, "--threads", "4", "--workers", workers) as server:
        assert "changes its own state" in server.log()
        assert layout in server.log()
        answers = server.infer_all("sums", [{"x": x} for x in rows])
    for x, outputs in zip(rows, answers, strict=True):
        assert_sums(outputs, x)
