"""Hugging Face models by task: tiny random ones, planned but not compiled."""

import json

import pytest
import torch
import transformers
from small_modules import worst_error

from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.packaging import reference
from lengthwise.exporter.sources.huggingface.catalog import detect_task
from lengthwise.exporter.sources.huggingface.files import ModelFiles
from lengthwise.exporter.sources.huggingface.loading import load
from lengthwise.exporter.target import Target

TRANSFORMER = {
    "vocab_size": 50,
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "initializer_range": 0.3,
}
TEXT = {**TRANSFORMER, "max_position_embeddings": 42}
SPEECH = {
    **TRANSFORMER,
    "conv_dim": (8, 8),
    "conv_kernel": (10, 3),
    "conv_stride": (5, 2),
    "num_conv_pos_embeddings": 4,
    "num_conv_pos_embedding_groups": 2,
}
IMAGE = {"embedding_size": 4, "hidden_sizes": [8, 8], "depths": [1, 1]}


def saved(folder, name, **settings):
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    kind(kind.config_class(**settings)).save_pretrained(folder)
    return ModelFiles(str(folder))


def planned(files, longest=None):
    return load(files, detect_task(files), Target(), None, longest)()


def shapes(plan):
    return {output.name: output.shape for output in plan.annotation.outputs}


@pytest.mark.parametrize(
    ("name", "labels", "task", "outputs", "longest"),
    [
        ("BertForSequenceClassification", 1, "reranking", {"logits": ("b", 1)}, 42),
        ("RobertaForSequenceClassification", 3, "classification", {"logits": ("b", 3)}, 40),
        ("ElectraForTokenClassification", 5, "tagging", {"logits": ("b", "l_tok", 5)}, 42),
        (
            "DistilBertForQuestionAnswering",
            2,
            "question-answering",
            {"start_logits": ("b", "l_tok"), "end_logits": ("b", "l_tok")},
            42,
        ),
    ],
)
def test_text_model_keeps_its_own_mask(name, labels, task, outputs, longest, tmp_path):
    files = saved(tmp_path, name, **TEXT, num_labels=labels)
    plan = planned(files)
    assert (detect_task(files), shapes(plan)) == (task, outputs)
    assert (plan.masked, plan.mixing) == (False, "padded")
    assert plan.annotation.lengths["l_tok"].max == longest
    assert worst_error(plan) <= 1e-5


@pytest.mark.parametrize("name", ["GPT2LMHeadModel", "LlamaForCausalLM"])
def test_next_token_reads_each_rows_last_position(name, tmp_path):
    plan = planned(saved(tmp_path, name, **TEXT, bos_token_id=1, eos_token_id=2))
    assert (plan.masked, shapes(plan)) == (True, {"logits": ("b", 50)})
    assert worst_error(plan) <= 1e-5


def test_speech_is_normalised_as_the_feature_extractor_does(tmp_path):
    extractor = transformers.Wav2Vec2FeatureExtractor()
    extractor.save_pretrained(tmp_path)
    plan = planned(saved(tmp_path, "Wav2Vec2ForCTC", **SPEECH), longest=300)
    assert (plan.masked, plan.annotation.lengths["l_wave"].min) == (True, 20)
    assert plan.annotation.output_lengths["l_logits"].formula == "(l_wave - 10) // 10"
    assert worst_error(plan) <= 1e-5

    case = plan.cases[-1]
    features = extractor(case.rows[0][0][0].numpy(), sampling_rate=16_000, return_tensors="pt")
    logits = transformers.AutoModelForCTC.from_pretrained(tmp_path)(**features).logits
    torch.testing.assert_close(case.expected[0][0], logits[0], rtol=0, atol=1e-4)


def test_image_of_any_size_is_scaled_as_the_processor_says(tmp_path):
    scaling = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.5, 0.4, 0.3]}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(scaling))
    plan = planned(saved(tmp_path, "ResNetForImageClassification", **IMAGE), longest=70)
    assert plan.masked
    assert worst_error(plan) <= 1e-5

    case = plan.cases[-1]
    image = reference.example_of(plan.annotation, case.rows[0])["image"]
    pixels = (image / 255 - torch.tensor(scaling["image_mean"])) / torch.tensor(
        scaling["image_std"]
    )
    model = transformers.AutoModelForImageClassification.from_pretrained(tmp_path)
    torch.testing.assert_close(case.expected[0][0], model(pixels.permute(2, 0, 1)[None]).logits[0])


def test_vision_transformer_takes_its_one_size(tmp_path):
    settings = {**TRANSFORMER, "image_size": 8, "patch_size": 4}
    plan = planned(saved(tmp_path, "ViTForImageClassification", **settings))
    assert (plan.annotation.shapes, plan.annotation.lengths) == ([("b", 8, 8, 3)], {})
    assert worst_error(plan) <= 1e-5


def test_choices_that_do_not_fit_the_model_are_refused(tmp_path):
    files = saved(tmp_path, "BertModel", **TEXT)
    with pytest.raises(ExportError, match="is a BertModel, which does not say what it is for"):
        detect_task(files)
    with pytest.raises(ExportError, match=r"lacks 2 weights .* classifier\.bias"):
        load(files, "tagging", Target(), None, None)
    files = saved(tmp_path, "BertForTokenClassification", **TEXT)
    with pytest.raises(ExportError, match="has 42 positions"):
        load(files, "tagging", Target(), None, 43)
    with pytest.raises(ExportError, match="cannot run packed"):
        load(files, "tagging", Target(), "packed", None)
