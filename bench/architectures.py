"""Architectures at their real widths, with random weights and some with fewer layers.

The peers' environment imports this too, to convert them, and has no Lengthwise.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional
from transformers.models.whisper.modeling_whisper import WhisperEncoder

_VOCABULARY = 8000
_LONGEST = 512
_NO_MARKERS = {f"{name}_token_id": None for name in ("bos", "eos", "cls", "sep")}
_MINILM: dict[str, Any] = {
    "hidden_size": 384,
    "num_hidden_layers": 6,
    "num_attention_heads": 12,
    "intermediate_size": 1536,
}
_QWEN3: dict[str, Any] = {
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "use_cache": False,
}


@dataclass(frozen=True)
class Architecture:
    """A module, and what `lengthwise.export` is told about it."""

    module: nn.Module
    inputs: Mapping[str, Any]
    lengths: Mapping[str, Any]
    # An item of that length, or as large as that length is among texts'.
    item: Callable[[int], dict[str, Tensor]]
    is_text: bool = False
    # How many items of each size a timed turn has. A costly model has fewer.
    copies: int = 8

    def export(self, folder: str, dtype: str = "float32") -> None:
        """With whichever Lengthwise is imported. In int8 no layer is spared, whatever the loss."""
        import lengthwise

        keys: dict[str, Any] = {"inputs": self.inputs, "lengths": self.lengths, "dtype": dtype}
        if dtype == "int8":
            keys |= {"max_loss": 1, "samples": [self.item(24) for _ in range(8)]}
        lengthwise.export(self.module, folder, example=self.item(40), **keys)


class _Embedder(nn.Module):
    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        cells = self.encoder(input_ids, attention_mask=attention_mask).last_hidden_state
        if attention_mask is None:
            return functional.normalize(cells.mean(1), dim=1)
        mask = attention_mask[..., None].to(cells.dtype)
        return functional.normalize((cells * mask).sum(1) / mask.sum(1), dim=1)


class _Logits(nn.Module):
    def __init__(self, classifier: nn.Module) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, *inputs: Tensor) -> Any:
        return self.classifier(*inputs).logits


class _Cells(nn.Module):
    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, input_features: Tensor) -> Any:
        return self.encoder(input_features).last_hidden_state


class _WrittenOut(nn.Module):
    """A transformer as tutorials write it: attention is two products and a softmax."""

    def __init__(self, width: int = 256, heads: int = 4, layers: int = 4) -> None:
        super().__init__()
        self.heads = heads
        self.words, self.places = nn.Embedding(_VOCABULARY, width), nn.Embedding(_LONGEST, width)
        self.blocks = nn.ModuleList(
            nn.ModuleList(
                [
                    *(nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)),
                    *(nn.LayerNorm(width), nn.Linear(width, 4 * width)),
                    nn.Linear(4 * width, width),
                ]
            )
            for _ in range(layers)
        )

    def forward(self, input_ids: Tensor) -> Any:
        x = self.words(input_ids) + self.places(torch.arange(input_ids.shape[1]))
        block: Any
        for block in self.blocks:
            first, project, mix, second, widen, narrow = block
            q, k, v = project(first(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
            weights = (q @ k.transpose(-2, -1) / q.shape[-1] ** 0.5).softmax(-1)
            x = x + mix((weights @ v).transpose(1, 2).flatten(2))
            x = x + narrow(functional.gelu(widen(second(x))))
        return x.mean(1)


class _BiLstm(nn.Module):
    def __init__(self, width: int = 256) -> None:
        super().__init__()
        self.words = nn.Embedding(_VOCABULARY, width)
        self.lstm = nn.LSTM(width, width, 2, batch_first=True, bidirectional=True)
        self.tags = nn.Linear(2 * width, 17)

    def forward(self, input_ids: Tensor) -> Any:
        return self.tags(self.lstm(self.words(input_ids))[0])


class _Gru(nn.Module):
    def __init__(self, width: int = 384) -> None:
        super().__init__()
        self.words = nn.Embedding(_VOCABULARY, 128)
        self.gru = nn.GRU(128, width, 2, batch_first=True)
        self.labels = nn.Linear(width, 20)

    def forward(self, input_ids: Tensor) -> Any:
        return self.labels(self.gru(self.words(input_ids))[1][-1])


def _model(name: str, **settings: Any) -> Any:
    kind = getattr(transformers, name)
    return kind(kind.config_class(**settings))


def _text(module: nn.Module, *, masks: bool = True) -> Architecture:
    inputs: dict[str, Any] = {"input_ids": "(b, l_t)"}
    if masks:
        inputs["attention_mask"] = {"shape": "(b, l_t)", "derive": "mask", "dtype": "int64"}
    return Architecture(
        module,
        inputs,
        {"l_t": {"max": _LONGEST}},
        lambda length: {"input_ids": torch.randint(5, _VOCABULARY, (length,))},
        is_text=True,
    )


def _embedder(name: str, *, copies: int = 8, **settings: Any) -> Architecture:
    encoder = _model(name, vocab_size=_VOCABULARY, pad_token_id=0, **settings)
    return replace(_text(_Embedder(encoder)), copies=copies)


def _fit_statistics(module: nn.Module, batch: Tensor) -> None:
    """Fresh batch norms would let the activations fade to subnormal numbers, which are slow."""
    norms = [m for m in module.modules() if isinstance(m, nn.BatchNorm1d | nn.BatchNorm2d)]
    module.eval()
    for norm in norms:
        nn.init.ones_(norm.weight)
        norm.train().momentum = None
    if norms:
        with torch.no_grad():
            module(batch)


def _photos(name: str, *, any_size: bool = False, **settings: Any) -> Architecture:
    classifier = _model(name, num_labels=1000, **settings)
    _fit_statistics(classifier, torch.randn(4, 3, 224, 224))
    if any_size:
        return Architecture(
            _Logits(classifier),
            {"pixel_values": "(b, 3, l_h, l_w)"},
            {label: {"min": 32, "max": 320} for label in ("l_h", "l_w")},
            lambda length: {"pixel_values": torch.randn(3, 160 + length, 260 - length)},
            copies=2,
        )
    return Architecture(
        _Logits(classifier),
        {"pixel_values": "(b, 3, 224, 224)"},
        {},
        lambda _: {"pixel_values": torch.randn(3, 224, 224)},
    )


def _vit() -> Architecture:
    """ViT-S/16, whole. With fewer layers, skipping most of the last would count for too much."""
    sizes: dict[str, Any] = {"hidden_size": 384, "intermediate_size": 1536}
    return replace(_photos("ViTForImageClassification", num_attention_heads=6, **sizes), copies=4)


def _efficientnet() -> Architecture:
    """B0."""
    sizes: dict[str, Any] = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280}
    architecture = _photos("EfficientNetForImageClassification", image_size=224, **sizes)
    # The library takes the same mean with a window larger than the image, which OpenVINO refuses.
    architecture.module.set_submodule("classifier.efficientnet.pooler", nn.AdaptiveAvgPool2d(1))
    return architecture


def _clips(name: str) -> Architecture:
    return Architecture(
        _Logits(_model(name, num_hidden_layers=2)),
        {"input_values": "(b, l_t)"},
        {"l_t": {"max": 64_000}},
        lambda length: {"input_values": torch.randn(8000 + 400 * length)},
        copies=2,
    )


def _conformer() -> Architecture:
    """NVIDIA's FastConformer at its large size, on 100 frames of 80 mels for each second."""
    encoder = _model(
        "ParakeetEncoder", hidden_size=512, intermediate_size=2048, num_hidden_layers=3
    )
    _fit_statistics(encoder, torch.randn(4, 400, 80))
    return Architecture(
        _Cells(encoder),
        {"input_features": "(b, l_t, 80)"},
        {"l_t": {"max": 3000}},
        lambda length: {"input_features": torch.randn(100 + 12 * length, 80)},
        copies=2,
    )


def _whisper() -> Architecture:
    """The base size. It always takes 30 seconds."""
    config = transformers.WhisperConfig(
        d_model=512, encoder_layers=2, encoder_attention_heads=8, encoder_ffn_dim=2048
    )
    return Architecture(
        _Cells(WhisperEncoder(config)),
        {"input_features": "(b, 80, 3000)"},
        {},
        lambda _: {"input_features": torch.randn(80, 3000)},
        copies=2,
    )


ARCHITECTURES: dict[str, Callable[[], Architecture]] = {
    "minilm": lambda: _embedder("BertModel", **_MINILM),
    "reranker": lambda: _text(
        _Logits(_model("BertForSequenceClassification", num_labels=1, **_MINILM))
    ),
    "written-out": lambda: _text(_WrittenOut(), masks=False),
    "qwen3": lambda: _embedder("Qwen3Model", copies=3, num_hidden_layers=2, **_QWEN3),
    "modernbert": lambda: _embedder(
        "ModernBertModel", copies=4, num_hidden_layers=3, **_NO_MARKERS
    ),
    "resnet-50": lambda: _photos("ResNetForImageClassification"),
    "mobilenet-v2": lambda: _photos("MobileNetV2ForImageClassification"),
    "bilstm": lambda: _text(_BiLstm(), masks=False),
    "deberta": lambda: _embedder(
        "DebertaV2Model",
        **{**_MINILM, "num_hidden_layers": 3, "num_attention_heads": 6},
        relative_attention=True,
        position_buckets=256,
        pos_att_type=["p2c", "c2p"],
        position_biased_input=False,
        share_att_key=True,
        norm_rel_ebd="layer_norm",
    ),
    "t5": lambda: _embedder("T5EncoderModel", copies=4, num_layers=3),
    "mpnet": lambda: _embedder(
        "MPNetModel", copies=4, num_hidden_layers=2, max_position_embeddings=514
    ),
    "gpt-2": lambda: _embedder("GPT2Model", copies=4, n_layer=2, use_cache=False, **_NO_MARKERS),
    "vit": _vit,
    "convnext": lambda: _photos("ConvNextForImageClassification", depths=[1, 1, 3, 1]),
    "resnet-any-size": lambda: _photos("ResNetForImageClassification", any_size=True),
    "wav2vec2": lambda: _clips("Wav2Vec2ForCTC"),
    "conformer": _conformer,
    "whisper": _whisper,
    "regnet": lambda: _photos(
        "RegNetForImageClassification",
        hidden_sizes=[64, 128, 320, 768],
        depths=[1, 3, 8, 2],
        groups_width=16,
    ),
    "efficientnet": _efficientnet,
    "swin": lambda: _photos("SwinForImageClassification", depths=[2, 2, 2, 2]),
    "segformer": lambda: _photos("SegformerForImageClassification"),
    "gru": lambda: _text(_Gru(), masks=False),
}

# No kernel or pass is tuned to these, so they show how well the rules carry over.
UNTUNED: dict[str, Callable[[], Architecture]] = {
    "esm": lambda: _embedder(
        "EsmModel",
        copies=4,
        hidden_size=480,
        intermediate_size=1920,
        num_attention_heads=20,
        num_hidden_layers=4,
        position_embedding_type="rotary",
        token_dropout=False,
    ),
    "mobilevit": lambda: _photos("MobileViTForImageClassification", image_size=224),
    "resnet-18": lambda: _photos(
        "ResNetForImageClassification",
        layer_type="basic",
        depths=[2, 2, 2, 2],
        hidden_sizes=[64, 128, 256, 512],
    ),
}


def causal_reranker(layers: int) -> Architecture:
    """Qwen3-0.6B, with a score from its last token."""
    torch.manual_seed(0)
    settings = {"vocab_size": _VOCABULARY, "pad_token_id": 0, "num_hidden_layers": layers, **_QWEN3}
    return _text(_Logits(_model("Qwen3ForSequenceClassification", num_labels=1, **settings)).eval())


def build(name: str) -> Architecture:
    torch.manual_seed(0)
    architecture = (ARCHITECTURES | UNTUNED)[name]()
    architecture.module.eval()
    return architecture


def export(name: str, dtype: str, folder: str) -> Architecture:
    chosen = build(name)
    chosen.export(folder, dtype)
    return chosen
