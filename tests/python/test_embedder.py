"""The exported module, uncompiled, against the real sentence-transformers on each row alone."""

import json
import shutil

import pytest
import safetensors.torch
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tiny_models import POSITIONS, VOCABULARY, WIDTH, edit_json, save_tiny_model

from lengthwise.exporter.checking import check
from lengthwise.exporter.checking.samples import collate, random_rows
from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.sources.huggingface.embedder import load_embedder
from lengthwise.exporter.sources.huggingface.encoder import FAMILIES
from lengthwise.exporter.sources.huggingface.files import ModelFiles
from lengthwise.exporter.target import Target
from lengthwise.exporter.tracing import trace as tracing


def load(folder):
    return load_embedder(ModelFiles(str(folder)))


def assert_matches_library(folder, *, traced=False):
    module, annotation = load(folder)
    if traced:
        module = tracing.trace(module, annotation, "cpu").module(check_guards=False).forward
    library = SentenceTransformer(str(folder), device="cpu").eval()
    names = [tensor.name for tensor in annotation.inputs]
    width = library.get_embedding_dimension()
    assert annotation.outputs[0].shape == ("b", width)

    for lengths in ([1], [7], [5, 1, annotation.lengths["l_tok"].max, 12]):
        rows = random_rows(annotation, lengths, "cpu")
        with torch.no_grad():
            batched = module(*collate(annotation, rows))
            alone = [library(dict(zip(names, row, strict=True))) for row in rows]
        expected = torch.cat([features["sentence_embedding"][:, :width] for features in alone])
        torch.testing.assert_close(batched, expected, rtol=0, atol=1e-5 * expected.abs().max())


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory):
    head = [modules.Dense(WIDTH, 8), modules.Normalize()]
    return save_tiny_model(tmp_path_factory.mktemp("tiny") / "model", head=head)


@pytest.fixture
def model(saved_model, tmp_path):
    """BERT, mean pooling, Dense and Normalize, in a folder that the test may change."""
    return shutil.copytree(saved_model, tmp_path / "model")


@pytest.mark.parametrize("family", FAMILIES)
def test_traced_family_matches_from_one_token_to_the_most(family, tmp_path):
    assert_matches_library(save_tiny_model(tmp_path / "model", family), traced=True)


@pytest.mark.parametrize(
    ("family", "pad", "longest", "has_types"),
    [
        ("bert", 0, POSITIONS, True),
        ("distilbert", 0, POSITIONS, False),
        ("roberta", 1, POSITIONS - 2, False),
        ("xlm-roberta", 1, POSITIONS - 2, False),
        ("mpnet", 1, POSITIONS - 2, False),
    ],
)
def test_annotation_follows_the_family(family, pad, longest, has_types, tmp_path):
    module, annotation = load(save_tiny_model(tmp_path / "model", family))
    ids, *others = annotation.inputs
    assert (ids.range, ids.pad) == ((0, VOCABULARY - 1), pad)
    assert [other.name for other in others] == ["attention_mask"] + ["token_type_ids"] * has_types
    assert annotation.lengths["l_tok"].max == longest

    too_long = torch.full((1, longest + 1), 5)
    with pytest.raises((IndexError, RuntimeError)):
        module(too_long, torch.ones_like(too_long))


@pytest.mark.parametrize(
    "pooling", [*modules.Pooling.POOLING_MODES, ("mean", "cls", "max")], ids=str
)
def test_pooling_mode_matches(pooling, tmp_path):
    assert_matches_library(save_tiny_model(tmp_path / "model", pooling=pooling))


def test_older_pooling_flags_are_joined_in_the_library_order(tmp_path):
    folder = save_tiny_model(tmp_path / "model")
    modes = ["lasttoken", "mean_tokens", "weightedmean_tokens", "cls_token", "max_tokens"]
    flags = {f"pooling_mode_{mode}": True for mode in [*modes, "mean_sqrt_len_tokens"]}
    settings = {"word_embedding_dimension": WIDTH, **flags}
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(settings))
    assert_matches_library(folder)


def test_layers_after_pooling_match(tmp_path):
    head = [
        modules.Dense(WIDTH, 12, activation_function=torch.nn.GELU(), use_residual=True),
        modules.Dropout(0.5),
        modules.Normalize(),
        modules.Dense(12, 12, bias=False, activation_function=None, use_residual=True),
        modules.Dense(12, 10),
    ]
    folder = save_tiny_model(tmp_path / "model", head=head, truncate_dim=6)
    assert_matches_library(folder, traced=True)


def test_dense_weights_in_the_older_format_load(model):
    weights = model / "2_Dense" / "model.safetensors"
    torch.save(safetensors.torch.load_file(weights), weights.with_name("pytorch_model.bin"))
    weights.unlink()
    assert_matches_library(model)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_returns_float32_within_its_tolerance(dtype, model):
    module, annotation = load(model)
    cases = check.reference_cases(module, annotation, "cpu")
    module.to(getattr(torch, dtype)).requires_grad_(False)
    assert module(*cases[0].rows[0]).dtype == torch.float32
    tolerance = Target(dtype=dtype).tolerance
    assert check.verify(lambda batch: [module(*batch)], annotation, cases, tolerance) > 0


def test_remarks_name_an_earlier_truncation_and_a_prompt(model):
    assert len(load(model)[1].remarks) == 1
    edit_json(model / "sentence_bert_config.json", max_seq_length=20)
    edit_json(model / "config_sentence_transformers.json", default_prompt_name="query")
    text = load(model)[1].to_yaml("model.pt2")
    assert f"allows {POSITIONS} tokens, but sentence-transformers truncates at 20" in text
    assert "prompt 'query'" in text


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("config.json", {"model_type": "gpt2"}, "is a 'gpt2' model. Choose one of: bert"),
        ("config.json", {"num_hidden_layers": 3}, "lacks 16 weights"),
        ("config.json", {"intermediate_size": 8}, "cannot load"),
        ("sentence_bert_config.json", {"transformer_task": "fill-mask"}, "for 'fill-mask'"),
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "pooling mode 'median'"),
        ("1_Pooling/config.json", {"pooling_mode": ["cls", "max"]}, "takes vectors of 16.*32"),
        ("1_Pooling/config.json", {"include_prompt": False}, "prompt out of the pooling"),
        ("2_Dense/config.json", {"activation_function": "mine.Tanh"}, "activation 'mine.Tanh'"),
        ("2_Dense/config.json", {"module_input_name": "token_embeddings"}, "'token_embeddings'"),
    ],
)
def test_unsupported_setting_is_named(model, file, changes, message):
    edit_json(model / file, **changes)
    with pytest.raises(ExportError, match=message):
        load(model)


@pytest.mark.parametrize("kind", ["sentence_transformers.models.LSTM", "custom.Normalize"])
def test_unsupported_module_is_named(model, kind):
    entries = json.loads((model / "modules.json").read_text())
    entries[-1]["type"] = kind
    (model / "modules.json").write_text(json.dumps(entries))
    with pytest.raises(ExportError, match=r"\[Transformer, Pooling, Dense, (LSTM|custom\.Norm)"):
        load(model)


FILES = [
    "modules.json",
    "config.json",
    "model.safetensors",
    "1_Pooling/config.json",
    "2_Dense/config.json",
    "2_Dense/model.safetensors",
]


@pytest.mark.parametrize("file", FILES)
def test_missing_file_is_named(model, file):
    (model / file).unlink()
    with pytest.raises(ExportError, match=file.rpartition("/")[2]):
        load(model)


@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize("content", ["{", "[3]"])
def test_damaged_file_is_an_export_error(model, file, content):
    (model / file).write_text(content)
    with pytest.raises(ExportError, match=str(model)):
        load(model)
