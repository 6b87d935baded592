"""A package that is compiled and annotated by hand, in place of lengthwise.export.

The module merges batch and time, and splits them again with no length in its graph.
"""

import shutil
from pathlib import Path

import torch
from serving import compare, serve

program = Path(shutil.which("lengthwise") or "lengthwise").resolve()
torch.ops.load_library(program.parents[1] / "lib/liblengthwise_ops.so")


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

folder = Path("models/per_position")
folder.mkdir(parents=True, exist_ok=True)
shutil.copy(Path(__file__).with_suffix(".yaml"), folder / "model.yaml")
torch._inductor.aoti_compile_and_package(
    exported,
    package_path=str(folder / "model.pt2"),
    # Without this setting, the compiled code would refuse a batch or a length of 1.
    inductor_configs={"aot_inductor.check_lowerbound": False},
)

items = [{"x": torch.randn(length, 4)} for length in (1, 9, 30, 45, 200)]
with serve(folder) as client:
    replies = client.map(items)
for item, reply in zip(items, replies, strict=True):
    compare("y", reply["y"], module.layer(item["x"]))
