"""Each way that model.yaml can describe a module, in batches of mixed lengths."""

import numpy as np
import pytest
import torch
from serving import Served, assert_close, fails_with, in_batches_of, write_model
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence
from toy_models import floats, noise

from harness.paths import program

torch.ops.load_library(str(program("lengthwise").parents[1] / "lib" / "liblengthwise_ops.so"))

MODELS = {}


def model(annotation: str):
    """Serves the function under its own name, in batches of exactly two rows."""

    def register(module):
        MODELS[module.__name__] = (module, annotation.rstrip() + in_batches_of(2))
        return module

    return register


def whole_row(axes: str = "l_t", *, of_input: str = "", length: str = "") -> str:
    """For a model that answers with its padded input, so that the test sees the padding."""
    return f"""
inputs: [{{name: x, dtype: float32, shape: [b, {axes}], {of_input}}}]
outputs: [{{name: y, dtype: float32, shape: [b, ..]}}]
lengths: {{l_t: {{max: 8, {length}}}}}
check: {{on_mismatch: allow}}
"""


def echo(x: Tensor) -> Tensor:
    return x.clone()


for name, annotation in {
    "pad_scalar": whole_row(of_input="pad: -7"),
    "pad_identity": whole_row("l_t, 2, 2", of_input="pad: [[1, 0], [0, 1]]"),
    "pad_before": whole_row(length="side: pre"),
    "pad_to": whole_row(length="pad_to: 9"),
    "pad_multiple": whole_row(length="pad_multiple: 4"),
}.items():
    MODELS[name] = (echo, annotation + in_batches_of(2))


@model("""
inputs:
  - {name: protein.xyz, dtype: float32, shape: [b, l_res, 3], wire_name: residues}
  - {name: protein.mask, dtype: bool, shape: [b, l_res], derive: mask}
  - {name: ligand.xyz, dtype: float32, shape: [b, l_atom, 3]}
  - {name: pairs, dtype: float32, shape: [b, l_res, l_atom], derive: mask}
outputs:
  - {name: total.score, dtype: float32, shape: [b], wire_name: score}
  - {name: each.by_atom, dtype: float32, shape: [b, l_atom, l_res]}
  - {name: each.by_residue, dtype: float32, shape: [b, l_res, l_res]}
lengths: {l_res: {max: 12}, l_atom: {max: 6}}
""")
def docking(protein: dict[str, Tensor], ligand: dict[str, Tensor], pairs: Tensor):
    xyz = protein["xyz"] * protein["mask"][:, :, None]
    contact = (xyz @ ligand["xyz"].transpose(1, 2)).exp() * pairs
    each = {"by_residue": xyz @ xyz.transpose(1, 2), "by_atom": contact.transpose(1, 2)}
    return {"each": each, "total": {"score": contact.sum([1, 2])}}


@model("""
inputs: [{name: x, dtype: float32, shape: "(l_t, b, 2)"}]
outputs: [{name: y, dtype: float32, shape: "(2, l_t, b)"}]
lengths: {l_t: {max: 8}}
""")
def time_major(x: Tensor) -> Tensor:
    return x.cumsum(0).permute(2, 0, 1)


@model("""
inputs: [{name: x, dtype: float32, shape: [b, l_t, m_width]}]
outputs: [{name: y, dtype: float32, shape: [b, m_width]}]
lengths: {l_t: {max: 8}}
""")
def any_width(x: Tensor) -> Tensor:
    return x.sum(1)


@model("""
inputs: [{name: x, dtype: float32, shape: [b, l_t, .rest.]}]
outputs: [{name: y, dtype: float32, shape: [b, .rest.]}]
lengths: {l_t: {max: 8}}
""")
def any_rank(x: Tensor) -> Tensor:
    return x.sum(1)


@model("""
inputs:
  - {name: x, dtype: float32, shape: [b, l_t]}
  - {name: scale, dtype: float32, shape: [], default: 1}
outputs: [{name: y, dtype: float32, shape: [b, l_t]}]
lengths: {l_t: {max: 8}}
""")
def scaled(x: Tensor, scale: Tensor) -> Tensor:
    return x * float(scale)


@model("""
inputs: [{name: x, dtype: float32, shape: [b, l_t]}]
outputs:
  - {name: frames, dtype: float32, shape: [b, l_frame]}
  - {name: pooled, dtype: float32, shape: [b, 8]}
lengths:
  l_t: {min: 3, max: 8, pad_to: 8}
  l_frame: {formula: "(l_t - 3) // 2 + 1"}
""")
def strided(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.unfold(1, 3, 2).sum(2), x.sum(1, keepdim=True) * torch.arange(8)


@model("""
inputs: [{name: x, dtype: float32, shape: [b, l_t]}]
outputs:
  - {name: kept, dtype: float32, shape: [b, l_kept]}
  - {name: count, dtype: int64, shape: [b]}
lengths: {l_t: {max: 8}, l_kept: {from_output: count}}
""")
def positives(x: Tensor) -> tuple[Tensor, Tensor]:
    order = (x <= 0).long().sort(dim=1, stable=True)[1]
    return x.gather(1, order), (x > 0).sum(1)


@model("""
inputs:
  - {name: x, dtype: float32, shape: [b, l_t]}
  - {name: positions, dtype: int64, shape: [b, l_t], derive: positions}
outputs:
  - {name: y, dtype: float32, shape: [b, l_t]}
  - {name: last, dtype: float32, shape: [b]}
lengths: {l_t: {max: 8, side: pre}}
""")
def left_padded(x: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
    y = x + 10 * positions
    return y, y[:, -1]


@model("""
inputs:
  - {name: x, dtype: float32, shape: [b, l_t]}
  - {name: lengths, dtype: int64, derive: lengths, of: l_t}
outputs: [{name: y, dtype: float32, shape: [b, l_t]}]
lengths: {l_t: {max: 8, pad_to: 8}}
""")
def drops_empty_columns(x: Tensor, lengths: Tensor) -> Tensor:
    return (x * lengths[:, None])[:, : int(lengths.max())]


@model("""
inputs:
  - {name: x, dtype: float32, shape: [b, l_t]}
  - {name: lengths, dtype: int64, derive: lengths, of: l_t}
outputs: [{name: y, dtype: float32, shape: [b, l_t]}]
lengths: {l_t: {max: 8}}
""")
def calls_operators(x: Tensor, lengths: Tensor) -> Tensor:
    framed = torch.ops.lengthwise.pad_to_length(x, lengths, x.size(1) + 1, 100.0)
    return torch.ops.lengthwise.local(framed, 2).sum(2)


@model("""
layout: packed
inputs:
  - {name: x, dtype: float32, shape: [b, l_t, 2]}
  - {name: offsets, dtype: int32, derive: offsets, of: l_t}
outputs:
  - {name: centred, dtype: float32, shape: [b, l_t, 2]}
  - {name: mean, dtype: float32, shape: [b, 2]}
lengths: {l_t: {max: 8}}
""")
def packed(x: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    counts: list[int] = offsets.diff().long().tolist()
    mean = torch.stack([row.mean(0) for row in x.split(counts)])
    return x - mean.repeat_interleave(offsets.diff(), 0), mean


class Recurrent(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = torch.nn.LSTM(2, 3, bidirectional=True)

    def forward(self, x: Tensor, batch_sizes: Tensor) -> tuple[Tensor, Tensor]:
        steps, (final, _) = self.lstm(PackedSequence(x, batch_sizes, None, None))
        return steps.data, final


RECURRENT = Recurrent().requires_grad_(False)
MODELS["recurrent"] = (
    RECURRENT,
    """
layout: packed_steps
inputs:
  - {name: x, dtype: float32, shape: [b, l_t, 2]}
  - {name: batch_sizes, dtype: int64, derive: batch_sizes, of: l_t}
outputs:
  - {name: steps, dtype: float32, shape: [b, l_t, 6]}
  - {name: final, dtype: float32, shape: [2, b, 3]}
lengths: {l_t: {max: 8}}
"""
    + in_batches_of(2),
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for name, (module, annotation) in MODELS.items():
        write_model(root / name, module, annotation)
    with Served(root) as server:
        yield server


def together(server, model, *rows):
    return server.infer_all(model, [{"x": x} for x in rows])


def test_every_model_passes_the_load_time_check(server):
    assert {name: server.properties(name)["mixing"] for name in MODELS} == dict.fromkeys(
        MODELS, "padded"
    )


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("pad_scalar", [1, 2, -7, -7, -7]),
        ("pad_before", [0, 0, 0, 1, 2]),
        ("pad_to", [1, 2, 0, 0, 0, 0, 0, 0, 0]),
        ("pad_multiple", [1, 2, 0, 0, 0, 0, 0, 0]),
    ],
)
def test_the_module_sees_the_padding_that_was_asked_for(server, model, expected):
    short, _ = together(server, model, floats(1, 2), noise(5))
    assert short["y"].tolist() == expected


def test_a_nested_list_pads_each_missing_cell(server):
    short, _ = together(server, "pad_identity", noise(1, 2, 2), noise(3, 2, 2))
    assert_close(short["y"], [noise(1, 2, 2)[0], np.eye(2), np.eye(2)])


def test_nested_dicts_with_two_lengths_and_wire_names(server):
    pairs = [(noise(3, 3), noise(6, 3)), (noise(12, 3), noise(1, 3))]
    requests = [{"residues": residues, "ligand.xyz": atoms} for residues, atoms in pairs]
    for (residues, atoms), outputs in zip(
        pairs, server.infer_all("docking", requests), strict=True
    ):
        assert_close(outputs["each.by_atom"], np.exp(atoms @ residues.T))
        assert_close(outputs["each.by_residue"], residues @ residues.T)
        assert_close(outputs["score"], np.exp(atoms @ residues.T).sum())
    with fails_with("INVALID_ARGUMENT", "'protein.xyz'", "residues"):
        server.infer("docking", {"protein.xyz": noise(3, 3), "ligand.xyz": noise(6, 3)})


def test_a_mask_over_two_lengths_strips_both(server):
    residues, atoms = noise(2, 4, 3), noise(2, 5, 3)
    pairs = np.zeros((2, 4, 5), np.float32)
    pairs[0, :2, 1:], pairs[1, 1:, :3] = 1, 1
    outputs = server.infer("docking", {"residues": residues, "ligand.xyz": atoms, "pairs": pairs})
    contact = np.exp(residues @ atoms.transpose(0, 2, 1)) * pairs
    assert_close(outputs["each.by_atom"], contact.transpose(0, 2, 1))


def test_callers_put_the_batch_axis_first_wherever_the_module_has_it(server):
    lone, listed = together(server, "time_major", noise(3, 2), noise(1, 7, 2))
    assert_close(lone["y"], noise(3, 2).cumsum(0).T)
    assert_close(listed["y"], noise(1, 7, 2).cumsum(1).transpose(0, 2, 1))


def test_only_rows_of_one_model_size_share_a_batch(server):
    rows = [noise(2, 3), noise(5, 7), noise(6, 3), noise(1, 7)]
    for x, outputs in zip(rows, together(server, "any_width", *rows), strict=True):
        assert_close(outputs["y"], x.sum(0))
    assert server.count("batches_total", "any_width") == 2


def test_a_run_of_axes_may_have_any_rank(server):
    rows = [noise(1, 2), noise(1, 5, 2, 3), noise(1, 4, 6), noise(1, 1, 2, 3), noise(1, 7)]
    rows.append(noise(1, 8, 6))
    for x, outputs in zip(rows, together(server, "any_rank", *rows), strict=True):
        assert_close(outputs["y"], x.sum(1))


def test_only_rows_with_one_value_of_an_unbatched_input_share_a_batch(server):
    scales = [{"scale": floats(3)}, {}, {"scale": np.array(3, np.float32)}, {"scale": floats(1)}]
    requests = [{"x": floats(1, 2), **scale} for scale in scales]
    answers = [outputs["y"].tolist() for outputs in server.infer_all("scaled", requests)]
    assert answers == [[3, 6], [1, 2], [3, 6], [1, 2]]


def test_a_formula_cuts_its_output_and_a_fixed_axis_of_that_size_stays_whole(server):
    five, eight = together(server, "strided", floats(1, 2, 3, 4, 5), np.ones(8, np.float32))
    assert (five["frames"].tolist(), eight["frames"].tolist()) == ([6, 12], [3, 3, 3])
    assert_close(five["pooled"], 15 * np.arange(8))


def test_padding_does_not_make_a_row_below_min_valid(server):
    with fails_with("INVALID_ARGUMENT", "at least 3, got 2"):
        server.infer("strided", {"x": floats(1, 2)})


def test_a_length_may_come_from_an_output_and_may_be_zero(server):
    some, none = together(server, "positives", floats(-1, 2, -3, 4, 5), floats(-1))
    assert (some["kept"].tolist(), none["kept"].shape) == ([2, 4, 5], (0,))


def test_rows_of_one_request_that_differ_in_length_are_padded_with_zeros(server):
    outputs = server.infer("positives", {"x": floats([1, -2, 3], [-4, 5, -6])})
    assert (outputs["kept"].tolist(), outputs["count"].tolist()) == ([[1, 3], [5, 0]], [2, 1])


def test_left_padding_keeps_positions_and_the_last_column(server):
    short, _ = together(server, "left_padded", floats(5, 6, 7), noise(4))
    assert (short["y"].tolist(), short["last"]) == ([5, 16, 27], 27)


def test_an_output_may_be_narrower_than_the_padded_input(server):
    three, five = together(server, "drops_empty_columns", noise(3), noise(5))
    assert_close(three["y"], 3 * noise(3))
    assert_close(five["y"], 5 * noise(5))


def test_a_model_may_call_the_lengthwise_operators(server):
    short, _ = together(server, "calls_operators", floats(1, 2, 4), noise(7))
    assert short["y"].tolist() == [3, 6, 104]


def test_packed_rows_have_no_padding(server):
    rows = [noise(2, 2), noise(7, 2)]
    for x, outputs in zip(rows, together(server, "packed", *rows), strict=True):
        assert_close(outputs["centred"], x - x.mean(0))
        assert_close(outputs["mean"], x.mean(0))
    assert server.count("elements_total", "packed", kind="padding") == 0


def test_packed_steps_run_a_bidirectional_lstm(server):
    rows = [noise(3, 2), noise(6, 2)]
    for x, outputs in zip(rows, together(server, "recurrent", *rows), strict=True):
        steps, (final, _) = RECURRENT.lstm(torch.from_numpy(x))
        assert_close(outputs["steps"], steps.numpy())
        assert_close(outputs["final"], final.numpy())
