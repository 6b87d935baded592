"""Modules as users write them with torch.nn, with no thought of padding or of tracing."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from census.subject import Catalogue, Subject, floats

_STEPS = "(b, l_t, 8)"
_LENGTHS = {"derive": "lengths"}


class _Written(nn.Module):
    """Calls `function(*inputs, *layers)`."""

    def __init__(self, function: Callable[..., Any], *layers: nn.Module) -> None:
        super().__init__()
        self.function = function
        self.layers = nn.ModuleList(layers)

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs, *self.layers)


def _steps(function: Callable[..., Any], *layers: nn.Module, **more: Any) -> Subject:
    subject = floats(_Written(function, *layers), "x", _STEPS)
    return replace(subject, inputs={**subject.inputs, **more})


def _ids(function: Callable[..., Any], *layers: nn.Module, **keys: Any) -> Subject:
    inputs, example = {"ids": {"shape": "(b, l_t)", **keys}}, {"ids": list(range(3, 27))}
    return Subject(_Written(function, *layers), inputs, example, {"l_t": {"max": 96}})


def _encoder(**settings: Any) -> nn.Module:
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, **settings), 2)


def _fills_gaps(x: Tensor, gru: nn.GRU) -> Any:
    return gru(torch.where(x.isnan(), x.nanmean(1, keepdim=True), x))[0]


def _packs(x: Tensor, lengths: Tensor, lstm: nn.LSTM) -> Any:
    steps, (last, _) = lstm(pack_padded_sequence(x, lengths.cpu(), True, enforce_sorted=False))
    return pad_packed_sequence(steps, batch_first=True)[0], last.transpose(0, 1)


def _makes_its_mask(x: Tensor, lengths: Tensor) -> Tensor:
    mask = torch.arange(int(lengths.max())) < lengths[:, None]
    return (x * mask[..., None]).sum(1) / lengths[:, None]


def _is_causal(x: Tensor, encoder: nn.Module) -> Any:
    return encoder(x, nn.Transformer.generate_square_subsequent_mask(x.shape[1]))[:, -1]


def _attends_by_hand(x: Tensor, project: nn.Linear, score: nn.Linear) -> Tensor:
    query, key, value = project(x).unflatten(2, (3, 2, 4)).permute(2, 0, 3, 1, 4)
    hidden = ((query @ key.mT / 2).softmax(-1) @ value).transpose(1, 2).flatten(2)
    pooled: Tensor = (score(hidden).softmax(1) * hidden).sum(1)
    return pooled


def _in_autocast(ids: Tensor, table: nn.Embedding) -> Any:
    with torch.autocast("cpu", enabled=False):
        return table(ids).mean(1)


def _text_cnn(ids: Tensor, table: nn.Embedding, *convolutions: nn.Conv1d) -> Tensor:
    maps = [conv(table(ids).mT).relu() for conv in convolutions]
    return torch.cat([functional.max_pool1d(x, x.shape[2]).squeeze(2) for x in maps], 1)


def _messages(nodes: Tensor, edges: Tensor, layer: nn.Linear) -> Tensor:
    """A graph network, which joins a batch into one graph."""
    rows, count, width = nodes.shape
    source, target = (edges + torch.arange(rows)[:, None, None] * count).unbind(1)
    flat = layer(nodes).reshape(rows * count, width)
    places = target.reshape(-1, 1).expand(-1, width)
    summed = torch.zeros_like(flat).scatter_add(0, places, flat[source.reshape(-1)])
    return summed.view(rows, count, width).relu().mean(1)


def _gathers(nodes: Tensor, edges: Tensor, layer: nn.Linear) -> Tensor:
    source, target = edges[..., None].expand(-1, -1, -1, nodes.shape[2]).unbind(1)
    return nodes.scatter_add(1, target, layer(nodes).gather(1, source))


def _graph(function: Callable[..., Tensor], **keys: Any) -> Subject:
    return Subject(
        _Written(function, nn.Linear(8, 8)),
        {"nodes": "(b, l_n, 8)", "edges": {"shape": "(b, 2, l_e)", **keys}},
        {"nodes": torch.randn(12, 8), "edges": torch.randint(12, (2, 30))},
        {"l_n": {"max": 70}, "l_e": {"max": 96}},
    )


def _u_net(x: Tensor, down: nn.Module, up: nn.Module, last: nn.Module) -> Any:
    return last(torch.cat([x, up(down(functional.max_pool2d(x, 2)).relu())], 1))


class _KeepsSizes(nn.Module):
    heads: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("heads", torch.tensor(2))

    def forward(self, x: Tensor) -> Tensor:
        return x.view(len(x), -1, int(self.heads), 8 // int(self.heads)).softmax(3).amax(1)


class _GrowsItsTable(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table = torch.zeros(0, 8)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1] > len(self.table):
            self.table = (torch.arange(x.shape[1])[:, None] / torch.arange(1, 9)).sin()
        return (x + self.table[: x.shape[1]]).tanh().mean(1)


class _Fuses(nn.Module):
    def forward(self, views: list[Tensor]) -> Tensor:
        return torch.stack([view.mean(1) for view in views]).amax(0)


def _translates() -> Subject:
    model = nn.Transformer(8, 2, 1, 1, 16, batch_first=True)
    example = {"src": torch.randn(20, 8), "tgt": torch.randn(9, 8)}
    lengths = {"l_s": {"max": 96}, "l_t": {"max": 70}}
    return Subject(model, {"src": "(b, l_s, 8)", "tgt": _STEPS}, example, lengths)


def _fuses() -> Subject:
    inputs = {"views.0": "(b, l_s, 8)", "views.1": _STEPS}
    example = {name: torch.randn(20, 8) for name in inputs}
    return Subject(_Fuses(), inputs, example, {"l_s": {"max": 96}, "l_t": {"max": 70}})


CATALOGUE: Catalogue = {
    "Gaps filled with the mean, then a GRU": lambda: _steps(
        _fills_gaps, nn.GRU(8, 6, batch_first=True)
    ),
    "Bidirectional LSTM": lambda: _steps(
        lambda x, lstm: lstm(x)[0][:, -1], nn.LSTM(8, 6, 2, batch_first=True, bidirectional=True)
    ),
    "LSTM on a PackedSequence": lambda: _steps(
        _packs, nn.LSTM(8, 6, bidirectional=True), lengths=_LENGTHS
    ),
    "A mask from int(lengths.max())": lambda: _steps(_makes_its_mask, lengths=_LENGTHS),
    "Sizes kept in buffers": lambda: floats(_KeepsSizes(), "x", _STEPS),
    "A table that grows": lambda: floats(_GrowsItsTable(), "x", _STEPS),
    "A list of views": _fuses,
    "TransformerEncoder with a padding mask": lambda: _steps(
        lambda x, mask, encoder: encoder(x, src_key_padding_mask=mask),
        _encoder(batch_first=True),
        mask={"shape": "(b, l_t)", "derive": "padding_mask"},
    ),
    "TransformerEncoder with a causal mask": lambda: _steps(_is_causal, _encoder(batch_first=True)),
    "Transformer": _translates,
    "MultiheadAttention": lambda: _steps(
        lambda x, attend: attend(x, x, x)[0].mean(1), nn.MultiheadAttention(8, 2, batch_first=True)
    ),
    "Attention by hand": lambda: _steps(_attends_by_hand, nn.Linear(8, 24), nn.Linear(8, 1)),
    "Text CNN": lambda: _ids(
        _text_cnn, nn.Embedding(50, 8), nn.Conv1d(8, 4, 2), nn.Conv1d(8, 4, 4)
    ),
    "EmbeddingBag": lambda: _ids(lambda ids, bag: bag(ids), nn.EmbeddingBag(50, 8)),
    "Embedding inside autocast": lambda: _ids(_in_autocast, nn.Embedding(50, 8)),
    "Embedding inside cond": lambda: _ids(
        lambda ids, table: torch.cond(ids.max() > 20, table, lambda x: -table(x), (ids,)),
        nn.Embedding(50, 8),
        range=(0, 49),
    ),
    "Graph network on flat indices": lambda: _graph(_messages, range=(0, "l_n")),
    "Graph network with gather": lambda: _graph(_gathers),
    "U-Net": lambda: floats(
        _Written(
            _u_net, nn.Conv2d(3, 4, 3, 1, 1), nn.ConvTranspose2d(4, 4, 2, 2), nn.Conv2d(7, 2, 1)
        ),
        "x",
        "(b, 3, l_h, l_w)",
        multiple_of=2,
    ),
    "Median filter": lambda: _steps(lambda x: x - x.median(1, keepdim=True).values),
}
