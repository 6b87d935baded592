"""Exports the folders that lie beside this file: `python make.py NAME...`.

They stand for what users have stored, so one that exists is never made again. A new operator or
argument gets a new folder.
"""

import sys
from pathlib import Path

import torch
from torch import Tensor, nn
from torch._higher_order_ops import scan
from torch.nn import functional

import lengthwise
from lengthwise.exporter.graph.operators import expert_linear

WIDTH = 16


class Text(nn.Module):
    """A layer in Llama's manner and one in BERT's, and the mean over a row."""

    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Embedding(30, WIDTH)
        self.rms, self.norm = nn.RMSNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.query, self.output = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.key, self.value = nn.Linear(WIDTH, WIDTH // 2), nn.Linear(WIDTH, WIDTH // 2)
        self.gate, self.up = nn.Linear(WIDTH, 24, bias=False), nn.Linear(WIDTH, 24, bias=False)
        self.down = nn.Linear(24, WIDTH)
        self.register_buffer("speeds", 0.3 ** torch.arange(4.0).repeat(2))

    def forward(self, ids: Tensor) -> Tensor:
        x = self.table(ids)
        angles = torch.arange(ids.size(1))[:, None] * self.speeds

        def rotated(y: Tensor) -> Tensor:
            return y * angles.cos() + torch.cat([-y[..., 4:], y[..., :4]], -1) * angles.sin()

        normed = self.rms(x)
        query, key, value = (
            layer(normed).unflatten(2, (-1, 8)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        mixed = functional.scaled_dot_product_attention(
            rotated(query), rotated(key), value, is_causal=True, enable_gqa=True
        )
        x = self.norm(x + self.output(mixed.transpose(1, 2).flatten(2)))
        return (x + self.down(functional.silu(self.gate(x)) * self.up(x))).mean(1)


class Frames(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv1d(3, WIDTH, 3, padding=2, dilation=2),
            nn.GELU(),
            nn.Conv1d(WIDTH, WIDTH, 5, padding=2, groups=WIDTH),
            nn.MaxPool1d(3, 2, padding=1),
            nn.Conv1d(WIDTH, 32, 1, groups=2),
        )
        self.lstm, self.gru = nn.LSTM(32, 6, batch_first=True), nn.GRU(6, 4, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        features = self.layers(x).mT
        return torch.cat([features[..., ::8], self.gru(self.lstm(features)[0])[0]], -1)


class Control(nn.Module):
    """Attention under a mask, experts, and each kind of block."""

    def __init__(self) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(3, 4, 3)), nn.Parameter(torch.ones(3, 4))

    def forward(self, x: Tensor) -> Tensor:
        def step(state: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
            return (state + y).sin(), state * y

        def grow(count: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
            return count + 1, y + y.cos()

        cells = expert_linear(x.mT, self.weight, self.bias, x.argmax(1))
        places = torch.arange(x.size(2))
        nearness = -(places - places[:, None]).abs() / 2
        cells = functional.scaled_dot_product_attention(*[cells[:, None]] * 3, nearness)[:, 0]
        last, _ = scan(step, x.new_zeros(x.size(0), 4), cells.transpose(0, 1).contiguous())
        last = torch.while_loop(lambda count, _: count < 2, grow, (torch.tensor(0), last))[1]
        return torch.cond(x.sum() > 0, lambda y: -y, lambda y: 2 * y, (last,))


FOLDERS = {
    "text": (Text, "float32"),
    "text_bfloat16": (Text, "bfloat16"),
    "text_int8": (Text, "int8"),
    "text_prefixes": (Text, "float32"),
    "frames": (Frames, "float32"),
    "frames_float16": (Frames, "float16"),
    "frames_int8": (Frames, "int8"),
    "control": (Control, "float32"),
}


def make(name: str) -> None:
    folder, (kind, dtype) = Path(__file__).with_name(name), FOLDERS[name]
    if folder.exists():
        sys.exit(f"{folder} exists, and must stay as it is")
    torch.manual_seed(0)
    module = kind().requires_grad_(False)
    # With the default weights, a layer changes the answer by less than int8 may.
    for weight in module.parameters():
        if weight.dim() > 1:
            weight.normal_(0, weight[0].numel() ** -0.5)
        else:
            weight += torch.randn_like(weight) / 5
    if kind is Text:
        inputs = {"ids": {"shape": "(b, l_t)", "range": [0, 29]}}
        example = {"ids": torch.randint(30, (9,))}
    else:
        inputs, example = {"x": "(b, 3, l_t)"}, {"x": torch.randn(3, 9)}
    lengths = {"l_t": {"max": 24}}
    lengthwise.export(
        module, folder, inputs=inputs, example=example, lengths=lengths, outputs=["y"], dtype=dtype
    )


if __name__ == "__main__":
    for chosen in sys.argv[1:]:
        make(chosen)
