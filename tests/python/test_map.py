"""`lengthwise.map`, beside the module on each item alone."""

import copy
import dataclasses
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch import nn

import lengthwise
from lengthwise import ExportError, InferenceError
from lengthwise.mapping import annotation
from lengthwise.mapping.eager import Eager, builder_of, identity_of
from lengthwise.mapping.items import Items

SCALE = 2.0


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(6, 8, bidirectional=True, batch_first=True)
        self.dropout = nn.Dropout(0.5)
        self.window = 3

    def forward(self, frames):
        steps, (last, _) = self.lstm(frames)
        return self.dropout(steps) * SCALE, {"last": last, "nothing": None}


class Pairs(nn.Module):
    def forward(self, protein, ligand):
        return (protein["features"] * protein["charge"][..., None]) @ ligand.mT


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(20, 4)

    def forward(self, ids, mask):
        return (self.table(ids) * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LENGTHWISE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


def frames(*lengths):
    return [torch.randn(length, 6, generator=torch.manual_seed(length)) for length in lengths]


@pytest.fixture(scope="module")
def tagger(cache):
    torch.manual_seed(0)
    module = Tagger()
    lengthwise.map(module, frames(3, 40, 17))
    return module


def assert_tagged(module, items, results):
    module = copy.deepcopy(module).eval().requires_grad_(False)
    for item, (steps, more) in zip(items, results, strict=True):
        expected, others = module(torch.as_tensor(item).float()[None])
        torch.testing.assert_close(steps, expected[0])
        torch.testing.assert_close(more["last"], others["last"][:, 0])
        assert more["nothing"] is None


def test_results_have_the_modules_form_and_the_export_is_used_again(tagger, capfd):
    items = frames(*range(1, 65))
    assert_tagged(tagger, items, lengthwise.map(tagger, iter(items), thresholds=[8, 32]))
    same = [x.numpy() for x in frames(5, 5)]
    assert_tagged(tagger, same, lengthwise.map(copy.deepcopy(tagger), same))
    assert lengthwise.map(tagger, []) == []
    assert capfd.readouterr().err == ""
    assert tagger.training


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (torch.ones(4, 7), "the module fails on it"),
        (torch.ones(6), "with 1 axes"),
        (torch.ones(0, 6), "l_1|empty"),
        ("text", "must hold real numbers"),
        ({"frame": torch.ones(4, 6)}, "and the others"),
    ],
)
def test_a_bad_item_costs_no_export_and_fails_alone(tagger, bad, message, capfd):
    good = frames(3, 9, 5)
    items = [*good[:2], bad, good[2]]
    with pytest.raises(InferenceError, match=message) as raised:
        lengthwise.map(tagger, items)
    assert raised.value.index == 2
    results = lengthwise.map(tagger, items, return_errors=True)
    assert results.pop(2).index == 2
    assert_tagged(tagger, good, results)
    assert capfd.readouterr().err == ""


def test_a_change_outside_the_module_and_longer_items_get_a_new_export(tagger, monkeypatch, capfd):
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    items = frames(100)
    assert_tagged(tagger, items, lengthwise.map(tagger, items))
    said = capfd.readouterr().err
    assert "inputs={'frames': '(b, l_1, 6)'}, lengths={'l_1': {'max': 128}}" in said


def test_an_export_under_autocast_is_used_only_there():
    torch.manual_seed(0)
    module, items = nn.Linear(6, 4).requires_grad_(False), frames(3, 9)
    with torch.autocast("cpu"):
        torch.testing.assert_close(lengthwise.map(module, items), [module(x) for x in items])
    torch.testing.assert_close(lengthwise.map(module, items), [module(x) for x in items])


def test_nested_items_with_two_lengths(capfd):
    items = [
        {
            "protein": {"features": torch.randn(n, 4), "charge": torch.randn(n)},
            "ligand": torch.randn(m, 4),
        }
        for n, m in [(10, 3), (20, 6), (12, 20), (1, 1)]
    ]
    for item, result in zip(items, lengthwise.map(Pairs(), items), strict=True):
        batch = torch.utils._pytree.tree_map(lambda x: x[None], item)
        torch.testing.assert_close(result, Pairs()(**batch)[0])
    assert "'protein.charge': '(b, l_1)', 'ligand': '(b, l_2, 4)'" in capfd.readouterr().err


def test_it_can_be_told_the_inputs_and_an_id_out_of_range_fails_alone():
    module = Masked().requires_grad_(False)
    inputs = {"ids": "(b, l_t)", "mask": {"shape": "(b, l_t)", "derive": "mask"}}
    items = [torch.tensor(x) for x in ([1], [2, 20], [2, 3], [4, 5, 6, 19])]
    results = lengthwise.map(module, items, inputs=inputs, return_errors=True)
    assert results.pop(1).index == 1
    for ids, result in zip([items[0], *items[2:]], results, strict=True):
        torch.testing.assert_close(result, module.table(ids).mean(0))


def fingerprint(module):
    choice = annotation.Choice({"frames": "(b, 3, 6)"}, {})
    return identity_of(module), Eager(module, choice, {"frames": frames(3)[0]}).run(module)[1]


def new_code(module):
    class Tagger(type(module)):
        def forward(self, frames):
            return super().forward(frames[:, : min(frames.size(1), 500)])

    module.__class__ = Tagger


@pytest.mark.parametrize(
    "change",
    [
        lambda module: module.lstm.bias_hh_l0.data.add_(1e-6),
        lambda module: setattr(module, "window", 4),
        lambda module: module.register_buffer("table", torch.ones(2), persistent=False),
        lambda module: module.dropout.register_forward_hook(lambda *given: given[2].clamp(max=99)),
        new_code,
    ],
)
def test_every_kind_of_change_is_noticed(change):
    module = Tagger()
    before = fingerprint(module)
    assert fingerprint(copy.deepcopy(module).eval()) == before
    change(module)
    assert fingerprint(module) != before


def test_a_dict_is_the_one_argument_unless_it_names_the_arguments():
    item = {"features": np.ones((2, 4)), "charge": np.ones(2)}
    assert list(Items(Tagger(), [item], None, False).dtypes) == ["frames.features", "frames.charge"]
    assert list(Items(Tagger(), [{"frames": np.ones(2)}], None, False).dtypes) == ["frames"]


def test_axes_that_vary_together_are_one_length():
    shapes = [((5, 5, 3), (5,), (2,), ()), ((7, 7, 3), (7,), (5,), ())]
    assert annotation.inferred_inputs("abcd", shapes) == {
        "a": "(b, l_1, l_1, 3)",
        "b": "(b, l_1)",
        "c": "(b, l_2)",
        "d": "(b)",
    }


def test_named_results_keep_their_class_and_a_python_number_is_refused():
    @dataclasses.dataclass
    class Result:
        top: NamedTuple

    x = torch.ones(2)
    built = builder_of(Result(torch.ones(1, 2).max(1)))({"top_0": x, "top_1": -x})
    assert (type(built), built.top.values is x) == (Result, True)
    with pytest.raises(ExportError, match="Python number as output_1"):
        builder_of((x, 3))
