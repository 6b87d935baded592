"""One compiled module for every bucket: it merges batch and time, and splits them again with no
length in its graph. Compiling takes about half a minute."""

import tempfile
from pathlib import Path

import torch
from serving import call_all, compare, serve

from harness.paths import program

torch.ops.load_library(program("lengthwise").parents[1] / "lib/liblengthwise_ops.so")


class PerPosition(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(4, 2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y: torch.Tensor = torch.ops.lengthwise.split_like(self.layer(x.flatten(0, 1)), x)
        return y


torch.manual_seed(0)
module = PerPosition().requires_grad_(False)
sizes = {0: torch.export.Dim("b", max=256), 1: torch.export.Dim("l_t", max=200)}
exported = torch.export.export(module, (torch.randn(2, 5, 4),), dynamic_shapes={"x": sizes})
items = [{"x": torch.randn(length, 4)} for length in (1, 9, 30, 45, 200)]
with tempfile.TemporaryDirectory() as scratch:
    package = Path(scratch, "model.pt2")
    # Without this setting, the compiled code would refuse a batch or a length of 1.
    settings = {"aot_inductor.check_lowerbound": False}
    torch._inductor.aoti_compile_and_package(
        exported, package_path=str(package), inductor_configs=settings
    )
    with serve(package, Path(__file__).with_suffix(".yaml")) as server:
        replies = call_all(server, items)
for item, reply in zip(items, replies, strict=True):
    compare("y", reply["y"], module.layer(item["x"]))
