"""The wide comparison: its method on runtimes whose figures are known, and our own path in it."""

import math
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch

import architectures
import profile_row
from comparison import workloads
from comparison.contender import UnavailableError
from comparison.wide import forms, items, method, report, row
from comparison.wide.items import Item, Together
from comparison.wide.method import Contender, Effort, Result, Setting

ITEMS = [Item(*pair) for pair in enumerate([5, 9, 2, 5, 9, 2, 5])]
ONCE = Effort(trial_passes=2, rounds=1, seconds=0)


def setting(title, seconds_each, error=0.0):
    return Setting(title, lambda chosen: seconds_each * len(chosen), lambda _: error)


def broken(_):
    raise UnavailableError("it cannot load")


def measure(*settings, effort=ONCE):
    return method.measure({"peer": Contender(settings, 1e-3)}, ITEMS, effort)["peer"]


def tiny(width=8):
    torch.manual_seed(0)
    return replace(architectures._text(architectures._BiLstm(width).eval(), masks=False), copies=2)


def test_together_joins_only_equal_sizes():
    assert items.indices(Together(2), ITEMS) == [[2, 5], [0, 3], [6], [1, 4]]


def test_a_trial_has_the_longest_items_and_all_copies_of_each():
    assert list(map(len, items.trial(ITEMS))) == [9, 2, 9, 2]


def test_texts_have_the_mean_length_of_their_workload():
    mean = np.mean(list(map(len, items.turn(tiny()))))
    assert mean == pytest.approx(np.mean(workloads.lengths("text", 4000)), rel=0.01)


def test_the_fastest_setting_that_is_right_is_timed_and_the_others_are_named():
    result = measure(
        setting("slow", 0.5),
        setting("wrong", 0.1, error=0.01),
        Setting("broken", broken, broken),
        setting("right", 0.25, error=1e-6),
    )
    assert (result.setting, result.error, result.rates) == ("right", 1e-6, [4])
    assert result.refused == {"broken": "it cannot load", "wrong": "its answers are off by 1.0e-02"}


def test_a_contender_with_no_right_setting_fails_the_row():
    with pytest.raises(UnavailableError, match=r"peer failed: with wrong.*off by inf"):
        measure(setting("wrong", 0.1, error=math.inf))


@pytest.mark.parametrize(("seconds_each", "rounds"), [(10, 3), (1, 5)])
def test_a_cheap_model_gets_more_rounds(seconds_each, rounds):
    assert len(measure(setting("only", seconds_each), effort=Effort(1, 3, 30)).rates) == rounds


def test_errors_are_over_the_largest_element_and_shapes_must_agree():
    expected = [torch.tensor([0.0]), torch.tensor([4.0])]
    assert row.worst_error([np.array([1.0]), np.array([4.0])], expected) == 0.25
    assert row.worst_error([np.array([0.0, 4.0])], expected) == math.inf


def figures(name, *rates, is_tuned=True):
    results = [Result("only", 0, {}, {}, list(each)) for each in rates]
    return report.Row(name, is_tuned, dict(zip((forms.OURS, *forms.PEERS), results, strict=True)))


def test_the_lead_is_over_the_better_peer_within_each_round():
    drifting = figures("a", [100, 50, 30], [25, 10, 5], [50, 25, 10])
    assert (drifting.rival, drifting.leads, drifting.lead) == ("OpenVINO", [2, 2, 3], 2)


def test_the_report_and_the_plot_give_the_mean_and_mark_what_is_untuned():
    rows = [figures("a", [8], [1], [1]), figures("b", [1], [2], [1], is_tuned=False)]
    text = report.format_report(rows, "a core")
    assert "mean of 2 is 2.00. The worst is b at 0.50, and the best is a at 8.00" in text
    assert "| b (untuned) |" in text
    words = set(ElementTree.fromstring(report.draw(rows)).itertext())
    assert {"b (untuned)", "8.00", "over ONNX Runtime", "geometric mean, 2.00"} <= words


def test_a_fingerprint_follows_the_weights():
    changed = tiny()
    changed.module.tags.bias.data += 1
    assert forms.fingerprint(tiny()) == forms.fingerprint(tiny()) != forms.fingerprint(changed)


def test_our_export_is_timed_and_checked_against_the_module(tmp_path):
    architecture = tiny()
    folder = forms.export("tiny", architecture, tmp_path)
    batchings = items.our_batchings(architecture, folder)
    entry = forms.Entry(forms.OURS, Path(sys.executable), "lengthwise", {"": folder}, batchings)
    result = row.measure(architecture, [entry], ONCE)[forms.OURS]
    assert result.error < 1e-5
    assert not result.refused
    alone = profile_row.turns(architecture, folder)
    assert alone.keys() == result.trials.keys()
    assert all(rate() > 0 for rate in alone.values())

    architecture.module.tags.bias.data += 1
    with pytest.raises(UnavailableError, match="its answers are off"):
        row.measure(architecture, [entry], ONCE)
