"""A bidirectional LSTM. Padded, it would read the padding first; packed, it is exact."""

from pathlib import Path

import torch
from serving import call_all, compare, serve
from torch.nn.utils.rnn import PackedSequence


class Tagger(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = torch.nn.LSTM(6, 16, bidirectional=True)

    def forward(
        self, frames: torch.Tensor, batch_sizes: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        steps, (last, _) = self.lstm(PackedSequence(frames, batch_sizes, None, None))
        return steps.data, last


torch.manual_seed(0)
tagger = Tagger().requires_grad_(False)
items = [{"frames": torch.randn(length, 6)} for length in (3, 40, 17, 1)]
with serve(tagger, Path(__file__).with_suffix(".yaml")) as server:
    replies = call_all(server, items)
for item, reply in zip(items, replies, strict=True):
    steps, (last, _) = tagger.lstm(item["frames"])
    compare("steps", reply["steps"], steps)
    compare("last", reply["last"], last)
