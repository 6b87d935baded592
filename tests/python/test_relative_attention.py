"""Attention with terms that go by the distance between two cells: the operator, and its packing."""

import itertools
import json
import math

import pytest
import torch
import transformers
from small_modules import Function, planned, stored_graph, worst_error
from test_fused_operators import Stored, assert_near, attended, framed, offsets_of, randn, runner
from test_packing import CUDA, TOKENS, attends, distances, for_target, heads, with_spares
from tiny_models import SIZES
from torch import nn

import lengthwise
from lengthwise.exporter.graph.findings import ObstacleError
from lengthwise.exporter.graph.runtime import open_graph
from lengthwise.exporter.graph.serializing import serialize
from lengthwise.exporter.passes.lowering import lowered
from lengthwise.exporter.samples import check
from lengthwise.exporter.tracing.trace import uncompiled

TABLES = ("relative_bias", "query_vectors", "key_vectors")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def terms_of(query, key, tables):
    """[1, heads, queries, keys], for 4 heads with 2 of keys."""
    ahead = distances(query)
    q, k = query[0].unflatten(1, (4, -1)), key[0].unflatten(1, (2, -1)).repeat_interleave(2, 1)
    total = 0
    for name, table in tables.items():
        reach = table.shape[1] // 2
        pairs = table.double().expand(4, *table.shape[1:])[:, ahead.clamp(-reach, reach) + reach]
        if name == "query_vectors":
            pairs = torch.einsum("ihw,hijw->hij", q.double(), pairs)
        elif name == "key_vectors":
            pairs = torch.einsum("jhw,hijw->hij", k.double(), pairs)
        total = total + pairs[None]
    return total


@pytest.mark.parametrize("window", [{}, {"after": 0}, {"before": 17, "after": 2}], ids=str)
@pytest.mark.parametrize("lengths", [(0,), (5, 0, 33, 1, 32, 0), (130, 2)], ids=str)
@pytest.mark.parametrize(
    "shapes",
    [
        {"relative_bias": (4, 41)},
        {"query_vectors": (1, 1, 9)},
        {"key_vectors": (4, 301, 9)},
        {"relative_bias": (1, 7), "query_vectors": (4, 67, 9), "key_vectors": (1, 19, 9)},
    ],
    ids=" ".join,
)
def test_the_operator_adds_its_tables_within_each_row(tmp_path, shapes, lengths, window):
    """A row of NaN and infinities comes first, and spare cells of NaN last."""
    offsets, tables = offsets_of(3, *lengths), {k: randn(*x) / 3 for k, x in shapes.items()}
    query, key, value = (randn(1, int(offsets[-1]) + 4, width) for width in (4 * 9, 2 * 9, 2 * 3))
    for x in (query, key, value):
        x[:, :2], x[:, 2], x[:, -4:] = math.nan, math.inf, math.nan
    value[:, -5] *= 100
    args, rows = {"heads": 4, "key_heads": 2, **window}, []
    for start, end in itertools.pairwise(offsets.tolist()):
        q, k, v = (x[:, start:end] for x in (query, key, value))
        rows.append(attended(q, k, v, mask=terms_of(q, k, tables), **args))
    args |= {"query": framed(query), "key": key, "value": value, "offsets": offsets}
    args |= {name: Stored(table) for name, table in tables.items()}
    for uses_kernels in (True, False):
        run = runner(tmp_path, uses_kernels=uses_kernels)
        assert_near(run("attention", scale=0.3, longest=130, **args)[:, :-4], torch.cat(rows, 1))


BIAS = Stored(torch.ones(2, 3))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"relative_bias": Stored(torch.ones(2, 4))}, "an odd number of distances"),
        ({"relative_bias": Stored(torch.ones(3, 3))}, "of 1 or 2 heads"),
        ({"relative_bias": Stored(torch.ones(2, 3).long())}, "must be a floating-point table"),
        ({"key_vectors": BIAS}, "with 3 axes"),
        ({"query_vectors": Stored(torch.ones(2, 3, 4))}, "as wide as a head"),
        ({"relative_bias": BIAS, "longest": 3}, "for rows of up to 3, not 4"),
        ({"relative_bias": BIAS, "offsets": None, "longest": None}, "only packed rows"),
    ],
)
def test_the_operator_refuses_tables_that_do_not_fit(tmp_path, changes, cause):
    x = torch.ones(1, 4, 6)
    args = {"query": x, "key": x, "value": x, "offsets": offsets_of(4), "longest": 4} | changes
    given = {name: value for name, value in args.items() if value is not None}
    with pytest.raises(RuntimeError, match=cause):
        runner(tmp_path, uses_kernels=True)("attention", heads=2, scale=1, **given)


def mixed(scores, x):
    return (scores.softmax(-1) @ heads(x)).transpose(1, 2).flatten(2)


def bucketed(x, table):
    bias = table(distances(x).clamp(-6, 9) // 3 + 2).permute(2, 0, 1)
    return mixed((heads(x) @ heads(x).mT + bias) / 4, x)


def alibi(x):
    """As BLOOM has it: by the key's place, which is its distance plus the query's place."""
    bias = torch.tensor([0.5, 0.125])[:, None, None] * torch.arange(x.shape[1])
    return mixed((heads(x) @ heads(x).mT / 4 + bias).masked_fill(distances(x) > 0, -math.inf), x)


def shaw(x, table):
    query, vectors = heads(x), table(distances(x).clamp(-5, 2) + 5)
    return mixed((query @ heads(-x).mT + torch.einsum("bhid,ijd->bhij", query, vectors)) / 4, x)


def disentangled(x, table, reads=lambda cells: cells):
    query, key = heads(x), heads(x.roll(1, 2))
    places = (distances(x).clamp(-4, 3) + 4).expand(x.shape[0], 2, -1, -1)
    of_queries = (reads(query) @ table.weight.T).gather(3, places)
    of_keys = (key @ table.weight.flip(0).T).gather(3, places).mT
    return mixed(query @ (key / 3).mT + (of_queries + of_keys / 2) / 3, x)


PACKED = {
    "a mask by distance": (attends(lambda x: -distances(x).abs().float()), ["relative_bias"]),
    "buckets": (Function(bucketed, nn.Embedding(6, 2)), ["relative_bias"]),
    "ALiBi": (alibi, ["relative_bias"]),
    "Shaw's vectors": (Function(shaw, nn.Embedding(8, 8)), ["query_vectors"]),
    "disentangled": (Function(disentangled, nn.Embedding(8, 8)), ["query_vectors", "key_vectors"]),
}


def module_of(case):
    return case if isinstance(case, nn.Module) else Function(case)


@pytest.mark.parametrize("name", PACKED)
def test_terms_by_distance_become_tables(name):
    case, tables = PACKED[name]
    plan = planned(module_of(case), TOKENS, layout="packed")
    for run in (uncompiled(plan.program), stored_graph(plan)):
        assert check.compare(run, with_spares(plan), plan.cases, math.inf).error <= 1e-5
    calls = serialize(lowered(plan.program), "float32").members["calls"]
    [args] = [call["args"] for call in calls if call["op"] == "attention"]
    assert [table for table in TABLES if table in args] == tables


PADDED = {
    "by a key's place": attends(lambda x: torch.arange(x.shape[1])[None].sqrt()),
    "by the row's length": attends(lambda x: distances(x) / x.shape[1]),
    "of other cells": Function(
        lambda x, table: disentangled(x, table, reads=torch.tanh), nn.Embedding(8, 8)
    ),
}


@pytest.mark.parametrize("name", PADDED)
def test_other_terms_stay_padded(name):
    plan = planned(module_of(PADDED[name]), TOKENS, layout=None)
    assert plan.annotation.layout == "padded"
    assert any(x in str(plan.unpacked) for x in ("more than the distance", "neither its queries"))
    assert worst_error(plan) <= 1e-5


def test_a_bias_is_checked_far_into_a_long_row():
    def bias(x):
        return -distances(x).abs() / 9 + (torch.arange(x.shape[1]) > 700)

    plan = planned(Function(attends(bias)), TOKENS, layout=None, longest=900)
    assert "more than the distance" in str(plan.unpacked)


def test_a_package_for_a_gpu_stays_padded(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    with pytest.raises(ObstacleError, match="flash attention cannot"):
        for_target(CUDA, alibi)


_DEBERTA = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]}
_DEBERTA_V3 = {"position_buckets": 8, "share_att_key": True, "norm_rel_ebd": "layer_norm"}
MODELS = {
    "DeBERTa-v2": ("DebertaV2Model", {**_DEBERTA, "max_relative_positions": 20}),
    "DeBERTa-v3": ("DebertaV2Model", {**_DEBERTA, **_DEBERTA_V3, "position_biased_input": False}),
    "T5": ("T5EncoderModel", {"d_kv": 8, "d_ff": 32, "relative_attention_max_distance": 20}),
    "MPNet": ("MPNetModel", {}),
    "BLOOM": ("BloomModel", {"use_cache": False}),
    "MPT": ("MptModel", {"use_cache": False}),
}


def exported(name, folder, **options):
    kind = getattr(transformers, MODELS[name][0])
    model = kind(kind.config_class(**SIZES, **MODELS[name][1])).eval()
    mask = {"shape": "(b, l_t)", "derive": "mask", "dtype": "int64"}
    report = lengthwise.export(
        model,
        folder,
        example={"input_ids": torch.randint(5, 50, (20,))},
        inputs={"input_ids": "(b, l_t)", "attention_mask": mask},
        outputs=["last_hidden_state"],
        lengths={"l_t": {"max": 40}},
        **options,
    )
    assert report.layout == "packed", report.why_padded
    return model


def members_of(folder):
    return json.loads((folder / "graph.json").read_text())


def in_one_batch(folder, rows, *, uses_kernels=True):
    lengths, ids = list(map(len, rows)), torch.cat(rows)
    batch = [torch.cat(list(map(torch.arange, lengths))), offsets_of(*lengths), ids, ids * 0 + 1]
    if len(members_of(folder)["inputs"]) > len(batch):
        # A causal model is told how many cells each row shares with the one before.
        batch.append(torch.zeros(len(rows), dtype=torch.int32))
    return open_graph(folder / "graph.json", uses_kernels=uses_kernels)(batch)[0].split(lengths)


def some_rows():
    return [torch.randint(5, 50, (length,)) for length in (7, 40, 1, 33)]


@pytest.mark.parametrize(
    ("name", "dtype", "limit"),
    [*((name, "float32", 1e-5) for name in MODELS), ("DeBERTa-v3", "float16", 1e-2)],
)
def test_a_model_answers_as_its_library_does_in_a_mixed_batch(tmp_path, name, dtype, limit):
    model, rows = exported(name, tmp_path / "model", dtype=dtype), some_rows()
    for uses_kernels in (True, False):
        answers = in_one_batch(tmp_path / "model", rows, uses_kernels=uses_kernels)
        for row, answer in zip(rows, answers, strict=True):
            assert_near(answer, model(row[None]).last_hidden_state[0].detach(), limit)


def test_deberta_in_int8_has_five_calls_a_layer_and_the_same_bits_in_any_batch(tmp_path):
    folder, rows = tmp_path / "model", some_rows()
    samples = [{"input_ids": row} for row in rows * 2]
    exported("DeBERTa-v3", folder, dtype="int8", max_loss=1, samples=samples)
    ops = [call["op"] for call in members_of(folder)["calls"]]
    first = ops.index("attention") - 1
    assert ops[first : first + 10] == ["linear", "attention", "linear", "linear", "linear"] * 2
    for row, answer in zip(rows, in_one_batch(folder, rows), strict=True):
        assert torch.equal(answer, *in_one_batch(folder, [row]))
