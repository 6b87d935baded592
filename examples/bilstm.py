"""A bidirectional LSTM, written with no thought of padding, which it would read first."""

from pathlib import Path

import torch
from serving import compare, serve

import lengthwise


class Tagger(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = torch.nn.LSTM(6, 16, bidirectional=True, batch_first=True)

    def forward(self, frames: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        steps, (last, _) = self.lstm(frames)
        return steps, last


torch.manual_seed(0)
tagger, folder = Tagger().requires_grad_(False), Path("models/tagger")
lengthwise.export(
    tagger,
    folder,
    inputs={"frames": "(b, l_t, 6)"},
    lengths={"l_t": {"max": 400}},
    example={"frames": torch.randn(80, 6)},
    outputs=["steps", "last"],
)

items = [torch.randn(length, 6) for length in (3, 40, 17, 1)]
with serve(folder) as client:
    replies = client.map(items)
for frames, reply in zip(items, replies, strict=True):
    steps, last = tagger(frames)
    compare("steps", reply["steps"], steps)
    compare("last", reply["last"], last)
