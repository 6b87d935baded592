"""Small TorchScript models, which need no compiling."""

import warnings
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

LONGEST = 256

_ANNOTATION = """\
format: 1
inputs: [{{name: x, dtype: float32, shape: [b, l_t]}}]
outputs: [{{name: y, dtype: float32, shape: [{output}]}}]
lengths: {{l_t: {{max: {longest}}}}}
batching: {{{batching}}}
"""
_TEXT_ANNOTATION = f"""\
format: 1
source: {{task: embedding}}
text: {{tokenizer: tokenizer.json}}
inputs: [{{name: input_ids, dtype: int64, shape: [b, l_t], range: any}}]
outputs: [{{name: embedding, dtype: float32, shape: [b, 3]}}]
lengths: {{l_t: {{max: {LONGEST}}}}}
"""


class Neighbours(torch.nn.Module):
    """Adds each value to its neighbours, and throws on the poison of tests/soaking/traffic.cc.

    It convolves because convolutions keep a cache for each shape, which could grow without end.
    """

    def forward(self, x: Tensor) -> Tensor:
        if bool((x == 2000).any()):
            raise ValueError("poison")
        return torch.conv1d(x[:, None], torch.ones(1, 1, 3), padding=1)[:, 0]


class Heavy(torch.nn.Module):
    """Costs in proportion to length, and far more than a call's trip through gRPC."""

    def __init__(self, width: int = 1024) -> None:
        super().__init__()
        self.widen = torch.nn.Linear(1, width)
        self.mix = torch.nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        cells: Tensor = self.mix(self.mix(self.widen(x[:, :, None])).relu())
        return cells.mean(2)


class First(torch.nn.Module):
    """Answers a request of any size with its first value."""

    def forward(self, x: Tensor) -> Tensor:
        return x[:, 0].clone()


class Wide(torch.nn.Module):
    """Answers with 1,024 times what it is sent."""

    def forward(self, x: Tensor) -> Tensor:
        return x[:, :, None].expand(-1, -1, 1024)


class Checksums(torch.nn.Module):
    """Its embedding is whole numbers, which change with any token or its place."""

    def forward(self, input_ids: Tensor) -> Tensor:
        weighted = (input_ids * torch.arange(1, input_ids.shape[1] + 1)).sum(1)
        return torch.stack([input_ids.sum(1), weighted % 65521, weighted // 65521], 1).float()

    @staticmethod
    def of(ids: list[int]) -> NDArray[np.float32]:
        weighted = sum(place * token for place, token in enumerate(ids, 1))
        return np.array([sum(ids), weighted % 65521, weighted // 65521], np.float32)


def write_text_model(folder: Path, module: torch.nn.Module, tokenizer_json: str) -> Path:
    write_model(folder, module)
    (folder / "model.yaml").write_text(_TEXT_ANNOTATION)
    (folder / "tokenizer.json").write_text(tokenizer_json, encoding="utf-8")
    return folder


def write_model(
    folder: Path,
    module: torch.nn.Module,
    *,
    output: str = "b, l_t",
    longest: int = LONGEST,
    batching: str = "",
) -> Path:
    folder.mkdir()
    with warnings.catch_warnings(action="ignore"):  # TorchScript is deprecated.
        torch.jit.save(torch.jit.script(module), folder / "model.pt")
    annotation = _ANNOTATION.format(output=output, longest=longest, batching=batching)
    (folder / "model.yaml").write_text(annotation)
    return folder
