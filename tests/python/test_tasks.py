"""Hugging Face models by task: tiny random ones, planned but not compiled."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from small_modules import worst_error
from tiny_models import SIZES, assert_near, described, edit_json, in_one_batch, planned
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from lengthwise.exporter.errors import ExportError

TRANSFORMER = {key: size for key, size in SIZES.items() if key != "max_position_embeddings"}
SPEECH = {
    **TRANSFORMER,
    "conv_dim": (8, 8),
    "conv_kernel": (10, 3),
    "conv_stride": (5, 2),
    "num_conv_pos_embeddings": 4,
    "num_conv_pos_embedding_groups": 2,
}
IMAGE = {"embedding_size": 4, "hidden_sizes": [8, 8], "depths": [1, 1]}
PATCHES = {**TRANSFORMER, "image_size": 8, "patch_size": 4}
SCALING = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.5, 0.4, 0.3]}
RANDOM = np.random.default_rng(0)


def saved(folder, name, **settings):
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**settings)).eval()
    model.save_pretrained(folder)
    return model


def save_processor(folder, kind, file="preprocessor_config.json", **settings):
    settings = {"image_processor_type": kind, "size": {"shortest_edge": 8}, **settings}
    is_nested = file == "processor_config.json"
    (folder / file).write_text(json.dumps({"image_processor": settings} if is_nested else settings))


def pixels_of(folder, image):
    processor = AutoImageProcessor.from_pretrained(folder)
    return processor(image, do_resize=False, do_center_crop=False, return_tensors="pt").pixel_values


def shapes(plan):
    return {output.name: output.shape for output in plan.annotation.outputs}


@pytest.mark.parametrize(
    ("name", "labels", "task", "outputs", "longest"),
    [
        ("BertForSequenceClassification", 1, "reranking", {"logits": ("b", 1)}, 42),
        ("RobertaForSequenceClassification", 3, "classification", {"logits": ("b", 3)}, 40),
        ("BertForTokenClassification", 5, "tagging", {"logits": ("b", "l_tok", 5)}, 42),
        (
            "DistilBertForQuestionAnswering",
            2,
            "question-answering",
            {"start_logits": ("b", "l_tok"), "end_logits": ("b", "l_tok")},
            42,
        ),
        ("GPT2LMHeadModel", 2, "next-token", {"logits": ("b", 50)}, 42),
        ("LlamaForCausalLM", 2, "next-token", {"logits": ("b", 50)}, 42),
    ],
)
def test_each_text_task_runs_packed(name, labels, task, outputs, longest, tmp_path):
    saved(tmp_path, name, **SIZES, num_labels=labels)
    plan = planned(tmp_path)
    assert (plan.annotation.source["task"], shapes(plan)) == (task, outputs)
    assert plan.annotation.layout == "packed", plan.unpacked
    assert plan.annotation.lengths["l_tok"].max == longest
    assert worst_error(plan) <= 1e-5


@pytest.mark.parametrize(
    ("kind", "activation"), [(None, "softmax"), ("multi_label_classification", "sigmoid")]
)
def test_labels_and_their_activation_are_stored(kind, activation, tmp_path):
    labels = {"id2label": {0: "no", 1: "1.0"}, "problem_type": kind}
    saved(tmp_path, "BertForSequenceClassification", **SIZES, **labels)
    assert described(tmp_path).outputs["logits"] == {
        "activation": activation,
        "labels": ["no", "1.0"],
    }


def test_speech_is_normalised_as_the_feature_extractor_does(tmp_path):
    extractor = transformers.Wav2Vec2FeatureExtractor()
    extractor.save_pretrained(tmp_path)
    model = saved(tmp_path, "Wav2Vec2ForCTC", **SPEECH)
    plan = planned(tmp_path, longest=300, overflow="windows")
    length = plan.annotation.lengths["l_wave"]
    assert (plan.masked, length.min, length.window["align"]) == (True, 20, 10)
    assert plan.annotation.output_lengths["l_logits"].formula == "(l_wave - 10) // 10"
    clips = [RANDOM.standard_normal(size, np.float32) + 2 for size in (20, 300, 77)]
    answers = in_one_batch(plan, [{"waveform": clip} for clip in clips])
    for clip, (logits,) in zip(clips, answers, strict=True):
        features = extractor(clip, sampling_rate=16_000, return_tensors="pt")
        assert_near(logits, model(**features).logits[0])


def test_whispers_encoder_takes_samples(tmp_path):
    extractor = transformers.WhisperFeatureExtractor(feature_size=8, chunk_length=1)
    extractor.save_pretrained(tmp_path)
    sizes = {"d_model": 16, "encoder_attention_heads": 2, "decoder_attention_heads": 2}
    sizes |= {"encoder_layers": 1, "decoder_layers": 1, "max_source_positions": 50}
    model = saved(tmp_path, "WhisperForConditionalGeneration", num_mel_bins=8, **sizes)
    for task in (None, "speech"):
        with pytest.raises(ExportError, match="--task speech-encoding"):
            described(tmp_path, task)
    plan = planned(tmp_path, "speech-encoding")
    clips = [RANDOM.standard_normal(n, np.float32) * n / 16_000 for n in (1, 16_000, 5000)]
    answers = in_one_batch(plan, [{"waveform": clip} for clip in clips])
    for clip, (states,) in zip(clips, answers, strict=True):
        features = extractor(clip, sampling_rate=16_000, return_tensors="pt")
        assert_near(states, model.get_encoder()(features.input_features)[0][0])


@pytest.mark.parametrize(
    ("kind", "file", "settings"),
    [
        ("ConvNextImageProcessor", "preprocessor_config.json", {}),
        ("ConvNextImageProcessor", "processor_config.json", SCALING),
        ("MobileViTImageProcessor", "preprocessor_config.json", {"do_flip_channel_order": True}),
    ],
)
def test_an_image_of_any_size_is_prepared_as_the_processor_does(kind, file, settings, tmp_path):
    save_processor(tmp_path, kind, file, **settings)
    model = saved(tmp_path, "ResNetForImageClassification", **IMAGE)
    plan = planned(tmp_path, longest=70, resizes=False)
    images = [
        (RANDOM.random((*s, 3)) * [255, 90, 20]).astype(np.uint8) for s in [(32, 70), (51, 33)]
    ]
    answers = in_one_batch(plan, [{"image": image} for image in images])
    for image, (logits,) in zip(images, answers, strict=True):
        assert_near(logits, model(pixels_of(tmp_path, image)).logits[0])


def test_an_images_scaling_is_never_guessed(tmp_path):
    saved(tmp_path, "ResNetForImageClassification", **IMAGE)
    with pytest.raises(ExportError, match=r"Copy in the preprocessor_config\.json"):
        described(tmp_path)


def test_a_processor_that_does_more_than_scale_is_refused(tmp_path):
    save_processor(tmp_path, "Swin2SRImageProcessor", do_pad=True)
    saved(tmp_path, "ResNetForImageClassification", **IMAGE)
    with pytest.raises(ExportError, match="prepares inputs in a way that the export cannot match"):
        planned(tmp_path, longest=70, resizes=False)


def test_vision_transformer_takes_its_one_size(tmp_path):
    save_processor(tmp_path, "ViTImageProcessor", size={"height": 8, "width": 8})
    saved(tmp_path, "ViTForImageClassification", **PATCHES)
    plan = planned(tmp_path)
    assert (plan.annotation.shapes, plan.annotation.lengths) == ([("b", 8, 8, 3)], {})
    assert worst_error(plan) <= 1e-5


def test_each_of_clips_towers_embeds(tmp_path):
    save_processor(tmp_path, "CLIPImageProcessor", crop_size={"height": 8, "width": 8})
    text = {**SIZES, "bos_token_id": 48, "eos_token_id": 49}
    model = saved(tmp_path, "CLIPModel", text_config=text, vision_config=PATCHES, projection_dim=6)
    with pytest.raises(ExportError, match=r"--task embedding .* --task image-embedding"):
        described(tmp_path)
    texts = [torch.tensor(ids) for ids in ([48, 5, 49], [48, 7, 8, 9, 49, 49], [48, 49])]
    image = RANDOM.integers(0, 256, (8, 8, 3), np.uint8)
    pixels = pixels_of(tmp_path, image)

    plan = planned(tmp_path, "embedding")
    assert plan.annotation.layout == "packed", plan.unpacked
    assert not any("vision" in name for name in plan.program.state_dict)
    answers = in_one_batch(plan, [{"input_ids": ids} for ids in texts])
    for ids, (embedding,) in zip(texts, answers, strict=True):
        assert_near(embedding, model.get_text_features(ids[None]).pooler_output[0])
    [(embedding,)] = in_one_batch(planned(tmp_path, "image-embedding"), [{"image": image}])
    assert_near(embedding, model.get_image_features(pixels).pooler_output[0])


# With a table of positions that grows on demand, as the code of nomic and gte has.
OWN_CODE = """
import torch
import transformers

class OwnConfig(transformers.BertConfig):
    model_type = "own"

class OwnModel(transformers.BertForTokenClassification):
    config_class = OwnConfig
    cached = 0

    def forward(self, input_ids, attention_mask):
        length = input_ids.shape[1]
        if length > self.cached:
            self.cached, self.table = length, torch.arange(length).cos()[:, None]
        return {"logits": super().forward(input_ids, attention_mask).logits * self.table[:length]}
"""


def test_a_models_own_code_runs_only_if_it_is_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    model = saved(tmp_path, "BertForTokenClassification", **SIZES)
    (tmp_path / "own.py").write_text(OWN_CODE)
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForTokenClassification": "own.OwnModel"}
    edit_json(tmp_path / "config.json", model_type="own", auto_map=classes)
    with pytest.raises(ExportError, match="--trust-remote-code"):
        described(tmp_path)
    assert not (tmp_path / "code").exists()
    plan, rows = planned(tmp_path, trust_remote_code=True), [torch.arange(n) for n in (1, 42, 7)]
    assert (plan.annotation.layout, plan.notes) == ("packed", ())
    answers = in_one_batch(plan, [{"input_ids": ids} for ids in rows])
    for ids, (logits,) in zip(rows, answers, strict=True):
        assert_near(logits, model(ids[None]).logits[0] * ids.cos()[:, None])


@pytest.mark.parametrize("with_base", [False, True])
def test_an_adapter_is_refused_by_name(with_base, tmp_path):
    if with_base:
        saved(tmp_path, "BertForSequenceClassification", **SIZES)
    (tmp_path / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    with pytest.raises(ExportError, match=r"LoRA .* merge_and_unload"):
        described(tmp_path)


def test_unused_weights_are_refused_unless_they_are_a_head(tmp_path):
    saved(tmp_path, "BertForTokenClassification", **SIZES)

    def add(name):
        file = tmp_path / "model.safetensors"
        weights = {**safetensors.torch.load_file(file), name: torch.ones(3)}
        safetensors.torch.save_file(weights, file, {"format": "pt"})

    add("cls.predictions.bias")
    add("bert.pooler.dense.bias")
    described(tmp_path)
    add("bert.encoder.layer.0.attention.self.distance_embedding.weight")
    with pytest.raises(ExportError, match=r"has 1 weights .* such as .*distance_embedding"):
        described(tmp_path)


def test_choices_that_do_not_fit_the_model_are_refused(tmp_path):
    saved(tmp_path, "BertModel", **SIZES)
    with pytest.raises(ExportError, match="is a BertModel, which does not say what it is for"):
        described(tmp_path)
    with pytest.raises(ExportError, match=r"lacks 2 weights .* classifier\.bias"):
        described(tmp_path, "tagging")
    saved(tmp_path, "MPNetForTokenClassification", **SIZES)
    with pytest.raises(ExportError, match="has 40 positions"):
        described(tmp_path, longest=41)
    saved(tmp_path, "ConvBertForTokenClassification", embedding_size=SIZES["hidden_size"], **SIZES)
    with pytest.raises(ExportError, match=r"cannot run packed: .* reads across a length") as caught:
        planned(tmp_path, layout="packed")
    assert "--layout padded" in caught.value.for_command
