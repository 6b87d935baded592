"""Embedders and rerankers, against what sentence-transformers makes of texts."""

import json
import shutil

import pytest
import safetensors.torch
import torch
import yaml
from sentence_transformers import (
    CrossEncoder,
    MultiVectorEncoder,
    SentenceTransformer,
    SparseEncoder,
)
from sentence_transformers.sentence_transformer import modules
from small_modules import worst_error
from tiny_models import (
    FAMILIES,
    POSITIONS,
    TEXTS,
    VOCABULARY,
    WIDTH,
    assert_near,
    described,
    edit_json,
    in_one_batch,
    planned,
    save_pretrained,
    save_tiny_model,
    tokenizer,
)

from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.target import TOLERANCES

PAIRS = [("what bus ?", text) for text in TEXTS]


def assert_matches(library, plan, **how):
    answers = in_one_batch(plan, list(map(tokenizer(), TEXTS)), **how)
    for text, (embedding,) in zip(TEXTS, answers, strict=True):
        assert_near(embedding, torch.as_tensor(library.encode(text)).to_dense())


def assert_matches_library(folder, layout=None):
    plan = planned(folder, layout=layout)
    assert_matches(SentenceTransformer(str(folder), device="cpu"), plan)
    return plan


def settings_of(folder, **choices):
    return yaml.safe_load(described(folder, **choices).annotation.to_yaml("model.pt2"))


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory):
    head = [modules.Dense(WIDTH, 8), modules.Normalize()]
    return save_tiny_model(tmp_path_factory.mktemp("tiny") / "model", head=head)


@pytest.fixture
def model(saved_model, tmp_path):
    """BERT, mean pooling, Dense and Normalize, in a folder that the test may change."""
    return shutil.copytree(saved_model, tmp_path / "model")


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_matches_and_runs_packed(family, tmp_path):
    pooling = "lasttoken" if family == "qwen3" else "mean"
    plan = assert_matches_library(save_tiny_model(tmp_path / "model", family, pooling))
    assert plan.annotation.layout == "packed", plan.unpacked


def test_windows_grouped_heads_and_rotary_positions_are_served_packed(tmp_path):
    folder = save_tiny_model(tmp_path / "model", "gemma3_text")
    library = SentenceTransformer(str(folder), device="cpu")
    assert_matches(library, planned(folder, layout="packed"), serve=True)


@pytest.mark.parametrize(
    ("family", "pad", "longest", "has_types"),
    [
        ("bert", 0, POSITIONS, True),
        ("distilbert", 0, POSITIONS, False),
        ("roberta", 1, POSITIONS - 2, False),
        ("mpnet", 1, POSITIONS - 2, False),
    ],
)
def test_annotation_follows_the_model(family, pad, longest, has_types, tmp_path):
    description = described(save_tiny_model(tmp_path / "model", family))
    ids, *others = description.annotation.inputs
    assert (ids.range, ids.pad) == ((0, VOCABULARY - 1), pad)
    assert [other.name for other in others] == ["attention_mask"] + ["token_type_ids"] * has_types
    assert description.annotation.lengths["l_tok"].max == longest

    too_long = torch.full((1, longest + 1), 5)
    with pytest.raises((IndexError, RuntimeError)):
        description.module(input_ids=too_long, attention_mask=torch.ones_like(too_long))


@pytest.mark.parametrize("layout", ["packed", "padded"])
def test_every_pooling_mode_and_the_layers_after_it_match(layout, tmp_path):
    modes = modules.Pooling.POOLING_MODES
    head = [
        modules.Dense(
            len(modes) * WIDTH, 12, activation_function=torch.nn.GELU(), use_residual=True
        ),
        modules.Dropout(0.5),
        modules.Normalize(),
        modules.LayerNorm(12),
        modules.Dense(12, 10),
    ]
    folder = save_tiny_model(tmp_path / "model", pooling=modes, head=head, truncate_dim=6)
    assert assert_matches_library(folder, layout).annotation.outputs[0].shape == ("b", 6)


def test_older_pooling_flags_and_weight_files_are_read(model):
    flags = {"word_embedding_dimension": WIDTH, "pooling_mode_cls_token": True}
    (model / "1_Pooling" / "config.json").write_text(json.dumps(flags))
    weights = model / "2_Dense" / "model.safetensors"
    torch.save(safetensors.torch.load_file(weights), weights.with_name("pytorch_model.bin"))
    weights.unlink()
    assert_matches_library(model)


def test_another_output_of_the_model_is_followed(tmp_path):
    text = {"text": {"method": "forward", "method_output_name": "pooler_output"}}
    encoder = modules.Transformer(
        str(save_pretrained(tmp_path / "encoder")),
        modality_config=text,
        module_output_name="sentence_embedding",
    )
    SentenceTransformer(modules=[encoder]).save(str(tmp_path / "model"), create_model_card=False)
    assert_matches_library(tmp_path / "model")


def test_a_plain_encoder_needs_its_pooling_named(tmp_path, model):
    folder = save_pretrained(tmp_path / "plain", kind="AutoModelForMaskedLM")
    stages = [modules.Transformer(str(folder)), modules.Pooling(WIDTH, "cls")]
    assert_matches(SentenceTransformer(modules=stages), planned(folder, pooling="cls"))
    with pytest.raises(ExportError, match="Pass --pooling"):
        described(folder, "embedding")
    with pytest.raises(ExportError, match="says how it pools"):
        described(model, pooling="cls")


def test_sparse_vectors_match(tmp_path):
    library = SparseEncoder(str(save_pretrained(tmp_path / "mlm", kind="AutoModelForMaskedLM")))
    library.save(str(tmp_path / "splade"), create_model_card=False)
    plan = planned(tmp_path / "splade")
    assert (plan.annotation.source["task"], plan.annotation.layout) == (
        "sparse-embedding",
        "packed",
    )
    assert_matches(library, plan)


@pytest.mark.parametrize("expands", [False, True])
def test_vectors_for_each_token_match(expands, tmp_path):
    library = MultiVectorEncoder(str(save_pretrained(tmp_path / "encoder")))
    library[2].skiplist_words = [",", "."]
    library[0].query_expansion = {"strategy": "fixed", "length": 12} if expands else None
    library.save(str(tmp_path / "colbert"), create_model_card=False)
    library, plan = MultiVectorEncoder(str(tmp_path / "colbert")), planned(tmp_path / "colbert")
    assert plan.annotation.layout == ("padded" if expands else "packed")
    assert (
        ("tokenizer.json" in plan.files) == ("unavailable" not in plan.annotation.text) != expands
    )

    query = {k: v[0] for k, v in library.preprocess(["last bus"], task="query").items() if "_" in k}
    query["expansion"] = 1 - query["attention_mask"]
    *documents, (vectors, _) = in_one_batch(plan, [*map(tokenizer(), TEXTS), query])
    assert_near(vectors, library.encode_query("last bus"))
    for text, (vectors, kept) in zip(TEXTS, documents, strict=True):
        assert_near(vectors[kept], library.encode_document(text))
    assert not documents[1][1].all()


def assert_scores_match(folder, task=None):
    library, plan = CrossEncoder(str(folder), device="cpu"), planned(folder, task)
    assert plan.annotation.layout == "packed", plan.unpacked
    answers = in_one_batch(plan, [tokenizer()(*pair) for pair in PAIRS])
    scores = torch.cat([logits for (logits,) in answers])
    assert_near(scores, library.predict(PAIRS, batch_size=1, activation_fn=torch.nn.Identity()))
    return plan.annotation.outputs[0]


@pytest.mark.parametrize("family", ["bert", "qwen3"])
def test_a_classifier_reranks_even_with_no_pad_id(family, tmp_path):
    kind = "AutoModelForSequenceClassification"
    output = assert_scores_match(save_pretrained(tmp_path, family, kind, num_labels=1))
    assert (output.name, output.shape, output.activation) == ("logits", ("b", 1), "sigmoid")


def test_a_language_model_reranks_by_yes_and_no(tmp_path):
    assert_scores_match(save_pretrained(tmp_path, "qwen3", "AutoModelForCausalLM"), "reranking")


def test_a_reranker_of_modules_keeps_its_activation(tmp_path):
    same = torch.nn.Identity()
    stages = [
        modules.Transformer(str(save_pretrained(tmp_path / "encoder"))),
        modules.Pooling(WIDTH, "cls"),
        modules.Dense(WIDTH, 1, activation_function=same, module_output_name="scores"),
    ]
    CrossEncoder(modules=stages, activation_fn=torch.nn.Tanh()).save(str(tmp_path / "model"))
    assert assert_scores_match(tmp_path / "model").activation == "tanh"


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_returns_float32_within_its_tolerance(dtype, model):
    plan = planned(model, dtype=dtype)
    assert (plan.annotation.layout, plan.annotation.outputs[0].dtype) == ("packed", "float32")
    assert 1e-4 < worst_error(plan) <= TOLERANCES[dtype]


def test_what_the_library_does_to_text_is_stored(model):
    prompts = {"query": "query: \n", "passage": "é"}
    edit_json(model / "sentence_bert_config.json", max_seq_length=20, do_lower_case=True)
    edit_json(
        model / "config_sentence_transformers.json", prompts=prompts, default_prompt_name="query"
    )
    settings = settings_of(model, overflow="keep_head")
    assert settings["source"] == {"name": str(model), "task": "embedding", "pooling": "mean"}
    assert settings["text"] == {
        "tokenizer": "tokenizer.json",
        "probes": "probes.jsonl",
        "max_tokens": 20,
        "lower_case": True,
        "prompts": {"document": "", **prompts},
        "default_prompt": "query",
        # This tokenizer gives the model none.
        "type_ids": False,
    }
    assert settings["lengths"]["l_tok"] == {"max": 42, "overflow": "keep_head", "keep_ends": [1, 1]}


def test_pooling_that_leaves_out_a_prompt_is_refused_only_if_there_is_one(model):
    edit_json(model / "1_Pooling" / "config.json", include_prompt=False)
    described(model)
    edit_json(model / "config_sentence_transformers.json", prompts={"query": "query : "})
    with pytest.raises(ExportError, match="prompt out of the pooling"):
        described(model)


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("config.json", {"num_hidden_layers": 3}, "lacks 16 weights"),
        ("config.json", {"num_hidden_layers": 1}, "has 16 weights that transformers .* not use"),
        ("config.json", {"intermediate_size": 8}, "cannot load"),
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "median"),
        ("1_Pooling/config.json", {"pooling_mode": ["cls", "max"]}, "cannot run"),
    ],
)
def test_a_setting_that_does_not_fit_is_named(model, file, changes, message):
    edit_json(model / file, **changes)
    with pytest.raises(ExportError, match=message):
        described(model)


@pytest.mark.parametrize("task", ["sparse-embedding", "token-embedding", "reranking"])
def test_no_untrained_layer_is_added_for_another_task(tmp_path, task):
    with pytest.raises(ExportError, match="--task"):
        described(save_tiny_model(tmp_path / "model"), task)


FILES = ["config.json", "model.safetensors", "1_Pooling/config.json", "2_Dense/model.safetensors"]


@pytest.mark.parametrize("file", ["modules.json", *FILES])
@pytest.mark.parametrize("content", [None, "{", "[3]"])
def test_a_missing_or_damaged_file_is_an_export_error(model, file, content):
    (model / file).unlink()
    if content:
        (model / file).write_text(content)
    with pytest.raises(ExportError, match=str(model)):
        described(model)
