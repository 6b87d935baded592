"""The packed embedder, uncompiled, against the padded one on each row alone."""

import pytest
import torch
import yaml
from tiny_models import edit_json, save_tiny_model
from torch._subclasses import FakeTensorMode

from lengthwise.exporter.checking import check
from lengthwise.exporter.checking.samples import pack, random_rows
from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.sources.huggingface import packed
from lengthwise.exporter.sources.huggingface.embedder import load_embedder
from lengthwise.exporter.sources.huggingface.encoder import FAMILIES
from lengthwise.exporter.sources.huggingface.files import ModelFiles
from lengthwise.exporter.sources.huggingface.pooling import REDUCTIONS, pool_packed
from lengthwise.exporter.target import Target
from lengthwise.exporter.tracing import trace as tracing

CUDA = Target("cuda", "float16")


@pytest.fixture(autouse=True)
def recent_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))


def load(tmp_path, family="bert"):
    """With every pooling mode at once."""
    folder = save_tiny_model(tmp_path / "model", family, pooling=tuple(REDUCTIONS))
    return load_embedder(ModelFiles(str(folder)))


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "mpnet"])
def test_traced_family_matches_with_and_without_spare_rows(family, tmp_path):
    embedder, padded = load(tmp_path, family)
    module, annotation = packed.pack_embedder(embedder, padded, CUDA)
    traced = tracing.uncompiled(tracing.trace(module, annotation, "cpu"))
    cases = check.reference_cases(embedder, annotation, "cpu")
    # RoBERTa's positions skip the pad id, so some row must hold it.
    assert any((row[0] == padded.inputs[0].pad).any() for case in cases for row in case.rows)
    with torch.no_grad():
        assert check.verify(traced, annotation, cases, 1e-5) < 1e-5


def test_bfloat16_is_within_its_tolerance(tmp_path):
    embedder, padded = load(tmp_path)
    target = Target(dtype="bfloat16")
    module, annotation = packed.pack_embedder(embedder, padded, target)
    cases = check.reference_cases(embedder, annotation, "cpu")
    module.bfloat16().requires_grad_(False)
    assert check.verify(lambda batch: [module(*batch)], annotation, cases, target.tolerance) > 1e-4


def test_spare_cells_and_rows_are_laid_out_as_the_server_does(tmp_path):
    _, annotation = packed.pack_embedder(*load(tmp_path, "roberta"), CUDA)
    rows = random_rows(annotation, [2, 3], "cpu")
    positions, offsets, ids, mask = pack(annotation, rows, spare_rows=2, spare_cells=2)
    assert positions.tolist() == [0, 1, 0, 1, 2, 0, 0]
    assert (offsets.tolist(), offsets.dtype) == ([0, 2, 5, 5, 5], torch.int32)
    assert ids.tolist() == [*rows[0][0][0].tolist(), *rows[1][0][0].tolist(), 1, 1]
    assert mask.tolist() == [1, 1, 1, 1, 1, 0, 0]


def test_nan_past_the_last_offset_reaches_no_real_row():
    """Flash attention leaves those cells unwritten."""
    tokens, positions = torch.randn(7, 4), torch.tensor([0, 1, 0, 1, 2, 0, 0])
    tokens[5:] = torch.nan
    offsets = torch.tensor([0, 2, 5, 5], dtype=torch.int32)
    exact = pool_packed(list(REDUCTIONS), tokens[:5], positions[:5], offsets[:3])
    assert torch.equal(pool_packed(list(REDUCTIONS), tokens, positions, offsets)[:2], exact)


def test_check_catches_a_package_that_spare_cells_disturb(tmp_path):
    embedder, padded = load(tmp_path)
    module, annotation = packed.pack_embedder(embedder, padded, CUDA)
    cases = check.reference_cases(embedder, annotation, "cpu")
    with torch.no_grad(), pytest.raises(ExportError, match="differs"):
        check.verify(lambda batch: [module(*batch) / batch[3].min()], annotation, cases, 1e-4)


def test_only_cuda_asks_for_spare_rows(tmp_path):
    embedder, padded = load(tmp_path)
    for target, batching in [(CUDA, {"spare_rows": True}), (Target(), {"max_elements": 512})]:
        written = yaml.safe_load(packed.pack_embedder(embedder, padded, target)[1].to_yaml("m"))
        assert (written["layout"], written["batching"]) == ("packed", batching)


def test_cuda_tensors_go_to_flash_attention():
    class Attend(torch.nn.Module):
        def forward(self, heads, offsets):
            options = {"row_offsets": offsets, "longest_row": 512, "scaling": 0.125}
            return packed._attend(self, heads, heads, heads, None, **options)[0]

    with FakeTensorMode():
        heads = torch.empty(1, 12, 700, 64, dtype=torch.float16, device="cuda")
        offsets = torch.empty(9, dtype=torch.int32, device="cuda")
    sizes = ({2: torch.export.Dim("total")}, {0: torch.export.Dim("rows") + 1})
    program = torch.export.export(Attend(), (heads, offsets), dynamic_shapes=sizes)
    flash = torch.ops.aten._flash_attention_forward.default
    assert len(program.graph.find_nodes(op="call_function", target=flash)) == 1
    [output] = program.graph.output_node().args[0]
    assert output.meta["val"].shape[2:] == (12, 64)


def test_what_cannot_run_packed_is_refused_with_the_reason(tmp_path, monkeypatch):
    def assert_refused(model, target, reason):
        with pytest.raises(ExportError, match=f"{reason}.*--layout padded"):
            packed.pack_embedder(*model, target)

    assert_refused(load(tmp_path / "mpnet", "mpnet"), Target(), "MPNet")
    bert = load(tmp_path)
    assert_refused(bert, Target("cuda", "float32"), "float16 or bfloat16")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
    assert_refused(bert, CUDA, "capability 8.0")
    for change, target, reason in [
        ({"num_attention_heads": 4}, CUDA, "multiple of 8"),
        ({"is_decoder": True}, Target(), "causal"),
    ]:
        edit_json(tmp_path / "model" / "config.json", **change)
        assert_refused(load_embedder(ModelFiles(str(tmp_path / "model"))), target, reason)
