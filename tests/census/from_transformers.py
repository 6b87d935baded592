"""Architectures from transformers, built from tiny configurations."""

from dataclasses import replace
from functools import partial
from typing import Any

import transformers
from torch import Tensor, nn

from census.subject import Catalogue, Subject, floats

_SIZES = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}
_TEXT = {**_SIZES, "vocab_size": 100, "max_position_embeddings": 128, "pad_token_id": 1}
_DECODER = {**_TEXT, "num_key_value_heads": 2, "head_dim": 8, "bos_token_id": 2, "eos_token_id": 3}
_MIXTURE = {**_DECODER, "num_local_experts": 4, "num_experts_per_tok": 2}
_SPEECH = {
    **_SIZES,
    "conv_dim": (8, 8, 8),
    "conv_kernel": (10, 3, 2),
    "conv_stride": (5, 2, 2),
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
}
_T5 = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4, "vocab_size": 100}
_HIDDEN = "last_hidden_state"


def _model(name: str, **settings: Any) -> Any:
    kind = getattr(transformers, name)
    return kind(kind.config_class(**settings))


def _text(name: str, output: str, settings: Any = _TEXT, **more: Any) -> Subject:
    inputs = {
        "input_ids": "(b, l_t)",
        "attention_mask": {"shape": "(b, l_t)", "derive": "mask", "dtype": "int64"},
    }
    model = _model(name, **{**settings, **more})
    return Subject(model, inputs, {"input_ids": list(range(5, 29))}, {"l_t": {"max": 96}}, [output])


def _without_mask(subject: Subject) -> Subject:
    return replace(subject, inputs={"input_ids": "(b, l_t)"})


def _speech(name: str, output: str = "logits", **more: Any) -> Subject:
    model = _model(name, **{**_SPEECH, **more})
    return floats(model, "input_values", "(b, l_t)", [output], typical=400, max=1200)


def _conformer(positions: str) -> Subject:
    sizes: dict[str, Any] = {"conv_depthwise_kernel_size": 5, "vocab_size": 12}
    return _speech("Wav2Vec2ConformerForCTC", position_embeddings_type=positions, **sizes)


def _image(model: nn.Module, output: str = "logits", **length: int) -> Subject:
    keys = {"typical": 64, "min": 32, **length}
    return floats(model, "pixel_values", "(b, 3, l_h, l_w)", [output], **keys)


class _AnySize(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixel_values: Tensor) -> Any:
        return self.model(pixel_values, interpolate_pos_encoding=True)


def _swin() -> Subject:
    sizes = {"embed_dim": 8, "depths": [2, 2], "num_heads": [2, 2], "window_size": 2}
    model = _model("SwinForImageClassification", image_size=64, patch_size=4, **sizes)
    return _image(model, multiple_of=16)


def _mobile_vit() -> Subject:
    sizes = {"n_attn_blocks": [1, 1, 1], "base_attn_unit_dims": [64, 64, 64]}
    model = _model("MobileViTV2ForImageClassification", width_multiplier=0.125, **sizes)
    return _image(model, min=64, max=256, typical=128, multiple_of=64)


def _whisper() -> Subject:
    sizes = {"d_model": 32, "encoder_layers": 2, "encoder_attention_heads": 4}
    sizes |= {"decoder_layers": 1, "decoder_attention_heads": 4, "max_source_positions": 20}
    model = _model("WhisperModel", num_mel_bins=8, **sizes).get_encoder()
    return floats(model, "input_features", "(b, 8, 40)", [_HIDDEN])


_WINDOWS = {"sliding_window": 12, "layer_types": ["sliding_attention", "full_attention"]}
_DYNAMIC = {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0}
_VIT = {**_SIZES, "image_size": 32, "patch_size": 8}
_STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}

CATALOGUE: Catalogue = {
    "BERT classifier": partial(_text, "BertForSequenceClassification", "logits"),
    "BERT with no mask": lambda: _without_mask(_text("BertModel", "pooler_output")),
    "RoBERTa tagger": partial(_text, "RobertaForTokenClassification", "logits"),
    "DistilBERT answers": partial(
        _text, "DistilBertForQuestionAnswering", "start_logits", hidden_dim=48
    ),
    "ALBERT": partial(_text, "AlbertModel", "pooler_output", embedding_size=16),
    "ELECTRA": partial(_text, "ElectraForPreTraining", "logits", embedding_size=16),
    "MPNet": partial(_text, "MPNetModel", _HIDDEN),
    "DeBERTa-v2": partial(
        _text,
        "DebertaV2ForSequenceClassification",
        "logits",
        relative_attention=True,
        pos_att_type=["p2c", "c2p"],
        position_buckets=16,
        pooler_hidden_size=32,
    ),
    "ModernBERT": partial(
        _text, "ModernBertModel", _HIDDEN, local_attention=16, global_attn_every_n_layers=2
    ),
    "RoFormer": partial(_text, "RoFormerModel", _HIDDEN),
    "ConvBERT": partial(_text, "ConvBertModel", _HIDDEN, embedding_size=32),
    "FNet": lambda: _without_mask(_text("FNetModel", _HIDDEN)),
    "ESM-2": partial(
        _text,
        "EsmModel",
        _HIDDEN,
        position_embedding_type="rotary",
        token_dropout=True,
        mask_token_id=32,
    ),
    "T5 encoder": partial(_text, "T5EncoderModel", _HIDDEN, _T5),
    "CLIP text": partial(_text, "CLIPTextModelWithProjection", "text_embeds", eos_token_id=99),
    "GPT-2": partial(_text, "GPT2LMHeadModel", "logits"),
    "GPT-NeoX": partial(_text, "GPTNeoXModel", _HIDDEN),
    "OPT": partial(_text, "OPTModel", _HIDDEN, ffn_dim=48, word_embed_proj_dim=32),
    "BLOOM": partial(_text, "BloomModel", _HIDDEN),
    "Llama": partial(_text, "LlamaForCausalLM", "logits", _DECODER),
    "Llama with dynamic RoPE": partial(
        _text, "LlamaModel", _HIDDEN, _DECODER, rope_parameters=_DYNAMIC, max_position_embeddings=96
    ),
    "Mistral": partial(_text, "MistralModel", _HIDDEN, _DECODER, sliding_window=12),
    "Qwen3": partial(_text, "Qwen3Model", _HIDDEN, _DECODER),
    "Qwen3 classifier with no pad id": lambda: replace(
        _text("Qwen3ForSequenceClassification", "logits", _DECODER, pad_token_id=None),
        is_published=True,
    ),
    "Gemma3, past its window": partial(_text, "Gemma3TextModel", _HIDDEN, _DECODER, **_WINDOWS),
    "Mixtral": partial(_text, "MixtralModel", _HIDDEN, _MIXTURE),
    "Qwen3-MoE": partial(_text, "Qwen3MoeModel", _HIDDEN, _MIXTURE, moe_intermediate_size=24),
    "GPT-OSS": partial(_text, "GptOssModel", _HIDDEN, _MIXTURE, **_WINDOWS),
    "Phi": partial(_text, "PhiModel", _HIDDEN),
    "Mamba": lambda: _without_mask(_text("MambaModel", _HIDDEN, state_size=4, use_cache=False)),
    "Wav2Vec2": partial(_speech, "Wav2Vec2ForCTC"),
    "HuBERT classifier": partial(_speech, "HubertForSequenceClassification"),
    "WavLM": partial(_speech, "WavLMModel", _HIDDEN),
    "Wav2Vec2-Conformer with relative positions": partial(_conformer, "relative"),
    "Wav2Vec2-Conformer with rotary positions": partial(_conformer, "rotary"),
    "Whisper encoder": _whisper,
    "ResNet": lambda: _image(_model("ResNetForImageClassification", embedding_size=8, **_STAGES)),
    "ConvNeXt": lambda: _image(_model("ConvNextForImageClassification", num_stages=2, **_STAGES)),
    "ViT at any size": lambda: _image(_AnySize(_model("ViTForImageClassification", **_VIT))),
    "DINOv2": lambda: _image(_model("Dinov2Model", **_VIT), "pooler_output"),
    "Swin": _swin,
    "MobileViTv2": _mobile_vit,
}
