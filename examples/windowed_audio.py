"""Ten minutes of audio in one request, through a strided convolution, beside two short clips."""

from pathlib import Path

import torch
from serving import call_all, compare, serve


class Framer(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convolution = torch.nn.Conv1d(1, 8, kernel_size=400, stride=320)

    def forward(self, wave: torch.Tensor) -> torch.Tensor:
        return torch.tanh(self.convolution(wave[:, None]))


torch.manual_seed(0)
framer = Framer().requires_grad_(False)
items = [{"wave": torch.randn(int(seconds * 16_000))} for seconds in (600, 0.5, 7.3)]
with serve(framer, Path(__file__).with_suffix(".yaml")) as server:
    replies = call_all(server, items)
# This model sees less than half the overlap to each side, so its windows join into one long run.
# A model that sees further, such as a transformer, gives the answer of windowed inference.
for item, reply in zip(items, replies, strict=True):
    compare("frames", reply["frames"], framer(item["wave"][None])[0])
