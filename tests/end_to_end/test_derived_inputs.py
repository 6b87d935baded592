"""What a module is given beside its callers' inputs, when padded and when packed."""

import numpy as np
import pytest
import torch
from serving import Served, assert_close, fails_with, in_batches_of, write_model
from torch import Tensor
from toy_models import noise

MASKED = """
inputs:
  - {name: x, dtype: float32, shape: [b, l_t]}
  - {name: padding, dtype: bool, shape: [b, l_t], derive: padding_mask}
  - {name: bias, dtype: float32, shape: [b, 1, l_t], derive: additive_mask}
outputs:
  - {name: peak, dtype: float32, shape: [b]}
  - {name: weights, dtype: float32, shape: [b, l_t]}
lengths:
  l_t: {max: 16, side: SIDE}
"""

PACKED = """
layout: packed
inputs:
  - {name: x, dtype: float32, shape: [b, l_t]}
  - {name: gain, dtype: float32, shape: [b]}
  - {name: style, dtype: float32, shape: [b, 4]}
  - {name: shift, dtype: float32, shape: []}
  - {name: positions, dtype: int64, shape: [b, l_t], derive: positions}
  - {name: offsets, dtype: int32, derive: offsets}
  - {name: lengths, dtype: int64, derive: lengths}
  - {name: mask, dtype: bool, shape: [b, l_t], derive: mask}
outputs:
  - {name: cells, dtype: float32, shape: [b, l_t, 3]}
  - {name: rows, dtype: float32, shape: [b, 4]}
lengths:
  l_t: {max: 16}
batching: {grouper: fifo, max_rows: 3, max_wait: 1h, spare_rows: SPARE}
"""


def masked(x: Tensor, padding: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    return x.masked_fill(padding, -1e9).amax(1), (x + bias[:, 0]).softmax(1)


def packed(
    x: Tensor,
    gain: Tensor,
    style: Tensor,
    shift: Tensor,
    positions: Tensor,
    offsets: Tensor,
    lengths: Tensor,
    mask: Tensor,
) -> tuple[Tensor, Tensor]:
    rows, total = lengths.size(0), x.size(0)
    for tensor, shape in [
        (x, [total]),
        (gain, [rows]),
        (style, [rows, 4]),
        (shift[None], [1]),
        (positions, [total]),
        (offsets, [rows + 1]),
        (mask, [total]),
    ]:
        if list(tensor.shape) != shape:
            raise ValueError("an input has another shape")
    row = torch.bucketize(torch.arange(total), offsets[1:], right=True).clamp(max=rows - 1)
    cells = torch.stack([x * gain[row] + shift, positions.float(), lengths[row].float()], 1)
    return cells, torch.zeros(rows).index_add(0, row, x * mask)[:, None] * style


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for side in ("post", "pre"):
        write_model(root / side, masked, MASKED.replace("SIDE", side) + in_batches_of(2))
    for name, spare in (("packed", "false"), ("spare", "true")):
        write_model(root / name, packed, PACKED.replace("SPARE", spare))
    with Served(root) as server:
        yield server


@pytest.mark.parametrize("model", ["post", "pre"])
def test_padding_and_additive_masks_hide_the_padding(server, model):
    rows = [noise(2) - 9, noise(7)]
    for x, outputs in zip(rows, server.infer_all(model, [{"x": x} for x in rows]), strict=True):
        assert_close(outputs["peak"], x.max())
        assert_close(outputs["weights"], np.exp(x) / np.exp(x).sum())
    assert server.count("batches_total", model) == 1


def test_callers_cannot_send_those_masks(server):
    assert [entry.name for entry in server.client.get_model_metadata("post").inputs] == ["x"]
    for name, mask in (("padding", np.zeros(2, bool)), ("bias", np.zeros((1, 2), np.float32))):
        with fails_with("INVALID_ARGUMENT", f"input '{name}'", "leave it out"):
            server.infer("post", {"x": noise(2), name: mask})


@pytest.mark.parametrize("model", ["packed", "spare"])
def test_a_packed_module_gets_and_gives_every_kind_of_tensor(server, model):
    shift = np.array(0.5, np.float32)
    items = [
        {"x": noise(n), "gain": np.array(n, np.float32), "style": noise(4, seed=n), "shift": shift}
        for n in (5, 1, 16)
    ]
    for item, outputs in zip(items, server.infer_all(model, items), strict=True):
        x, n = item["x"], len(item["x"])
        assert_close(outputs["cells"], np.stack([x * n + 0.5, np.arange(n), np.full(n, n)], 1))
        assert_close(outputs["rows"], x.sum() * item["style"])
    assert server.count("batches_total", model) == 1
    assert server.properties(model)["mixing"] == "padded"
