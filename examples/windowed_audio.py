"""Ten minutes of audio in one request, through a strided convolution, beside two short clips."""

from pathlib import Path

import torch
from serving import compare, serve

import lengthwise

RATE = 16_000


class Framer(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convolution = torch.nn.Conv1d(1, 8, kernel_size=400, stride=320)

    def forward(self, wave: torch.Tensor) -> torch.Tensor:
        return torch.tanh(self.convolution(wave[:, None]))


torch.manual_seed(0)
framer, folder = Framer().requires_grad_(False), Path("models/framer")
# Audio of over ten seconds is cut into windows of that size. `align` is the model's stride.
window = {"overlap": RATE, "align": 320, "max_total": 600 * RATE}
lengthwise.export(
    framer,
    folder,
    inputs={"wave": "(b, l_wave)"},
    lengths={"l_wave": {"max": 10 * RATE, "overflow": "windows", "window": window}},
    example={"wave": torch.randn(RATE)},
    outputs=["frames"],
)

items = [{"wave": torch.randn(int(seconds * RATE))} for seconds in (600, 0.5, 7.3)]
with serve(folder) as client:
    replies = client.map(items)
# This model sees less than half the overlap to each side, so its windows join into one long run.
# A model that sees further, such as a transformer, gives the answer of windowed inference.
for item, reply in zip(items, replies, strict=True):
    compare("frames", reply["frames"], framer(item["wave"][None])[0])
