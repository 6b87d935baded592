"""Published models by task. Each becomes the arguments of `lengthwise.export`."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.sources.description import Description, describe
from lengthwise.exporter.sources.huggingface.encoder import TOKENS, load_pretrained
from lengthwise.exporter.sources.huggingface.files import ModelFiles

_LONGEST_TEXT = 2048
_LONGEST_SECONDS = 30
# A convolutional network halves an image five times.
_IMAGE_SIDES = {"min": 32, "max": 1024}
# What the feature extractors of the Wav2Vec2 family add to the variance.
_AUDIO_EPSILON = 1e-7


class NextToken(nn.Module):
    """Token ids [b, l] -> the scores of the token after the last, [b, vocabulary]."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        can_skip = "logits_to_keep" in inspect.signature(model.forward).parameters
        self._options = {"logits_to_keep": 1} if can_skip else {}

    def forward(self, input_ids: Tensor) -> dict[str, Tensor]:
        return {"logits": self.model(input_ids, use_cache=False, **self._options).logits[:, -1]}


class AudioInput(nn.Module):
    """Samples [b, l], normalised as the model's feature extractor would."""

    def __init__(self, model: nn.Module, normalizes: bool) -> None:
        super().__init__()
        self.model = model
        self.normalizes = normalizes

    def forward(self, waveform: Tensor) -> dict[str, Tensor]:
        if self.normalizes:
            variance, mean = torch.var_mean(waveform.float(), 1, correction=0, keepdim=True)
            waveform = ((waveform - mean) / (variance + _AUDIO_EPSILON).sqrt()).to(waveform.dtype)
        return {"logits": self.model(waveform).logits}


class ImageInput(nn.Module):
    """Pixels as uint8 [b, height, width, channels], scaled as the model's processor would."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, model: nn.Module, settings: dict[str, Any]) -> None:
        super().__init__()
        self.model = model
        self.scale = (
            settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1
        )
        normalizes = settings.get("do_normalize", True)
        for name, key, neutral in (("mean", "image_mean", 0.0), ("deviation", "image_std", 1.0)):
            values = settings.get(key, neutral) if normalizes else neutral
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32))

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        pixels = (image.to(self.mean.dtype) * self.scale - self.mean) / self.deviation
        return {"logits": self.model(pixels.permute(0, 3, 1, 2)).logits}


def _text(files: ModelFiles, model: Any, longest: int | None) -> Description:
    shape = f"(b, {TOKENS})"
    inputs: dict[str, Any] = {
        "input_ids": _token_ids(model),
        "attention_mask": {"shape": shape, "dtype": "int64", "derive": "mask"},
    }
    takes_types = "token_type_ids" in inspect.signature(model.forward).parameters
    if takes_types and (types := getattr(model.config, "type_vocab_size", 0)) > 1:
        inputs["token_type_ids"] = {"shape": shape, "range": (0, types - 1), "default": 0}
    return _with_tokens(model, inputs, _longest_text(files, model, longest))


def _next_token(files: ModelFiles, model: Any, longest: int | None) -> Description:
    inputs = {"input_ids": _token_ids(model)}
    return _with_tokens(NextToken(model), inputs, _longest_text(files, model, longest))


def _speech(files: ModelFiles, model: Any, longest: int | None) -> Description:
    settings = files.read_settings("preprocessor_config.json")
    settings = files.read_settings("processor_config.json").get("feature_extractor", settings)
    if model.main_input_name != "input_values" or settings.get("feature_size", 1) != 1:
        raise ExportError(
            f"{files.source} takes spectrograms, not samples. Export it with lengthwise.export."
        )
    rate = settings.get("sampling_rate", 16_000)
    longest = longest or _LONGEST_SECONDS * rate
    example = torch.randn(min(2 * rate, longest), generator=torch.Generator().manual_seed(0)) / 4
    described = describe(
        AudioInput(model, settings.get("do_normalize", True)),
        {"waveform": "(b, l_wave)"},
        {"waveform": example},
        {"l_wave": {"max": longest}},
    )
    return _remarked(described, f"Send one channel at {rate} Hz. The model normalises it.")


def _image(files: ModelFiles, model: Any, longest: int | None) -> Description:
    settings = files.read_settings("preprocessor_config.json")
    channels, sides = getattr(model.config, "num_channels", 3), dict(_IMAGE_SIDES)
    sides["max"] = longest or sides["max"]
    # A transformer has learned one position for each patch.
    has_positions = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
    side = model.config.image_size if has_positions else min(224, sides["max"])
    axes = (side, side) if has_positions else ("l_height", "l_width")
    described = describe(
        ImageInput(model, settings),
        {"image": {"shape": ("b", *axes, channels), "range": (0, 255)}},
        {"image": torch.zeros(side, side, channels, dtype=torch.uint8)},
        {} if has_positions else dict.fromkeys(map(str, axes), sides),
    )
    return _remarked(
        described, "Send RGB pixels. The model scales their values, and never resizes."
    )


@dataclass(frozen=True)
class _Task:
    # The class in transformers that loads it.
    loader: str
    describe: Callable[[ModelFiles, Any, int | None], Description]


_TASKS = {
    "reranking": _Task("AutoModelForSequenceClassification", _text),
    "classification": _Task("AutoModelForSequenceClassification", _text),
    "tagging": _Task("AutoModelForTokenClassification", _text),
    "question-answering": _Task("AutoModelForQuestionAnswering", _text),
    "next-token": _Task("AutoModelForCausalLM", _next_token),
    "speech": _Task("AutoModelForCTC", _speech),
    "image-classification": _Task("AutoModelForImageClassification", _image),
}


def load_task(files: ModelFiles, task: str, longest: int | None) -> Description:
    """`longest` replaces the `max` of every length."""
    model = load_pretrained(getattr(transformers, _TASKS[task].loader), files, "")
    described = _TASKS[task].describe(files, model, longest)
    return _remarked(described, f"Exported from {files.source}, for {task}.")


def _token_ids(model: Any) -> dict[str, Any]:
    count, pad = model.get_input_embeddings().num_embeddings, model.config.pad_token_id
    is_token = isinstance(pad, int) and 0 <= pad < count
    return {"shape": f"(b, {TOKENS})", "range": (0, count - 1), "pad": pad if is_token else 0}


def _with_tokens(module: nn.Module, inputs: dict[str, Any], longest: int) -> Description:
    example = {"input_ids": torch.zeros(min(16, longest), dtype=torch.int64)}
    return describe(module, inputs, example, {TOKENS: {"max": longest}})


def _longest_text(files: ModelFiles, model: Any, wanted: int | None) -> int:
    positions: int | None = getattr(model.config, "max_position_embeddings", None)
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    if positions and (pad := getattr(table, "padding_idx", None)) is not None:
        # RoBERTa and its kin count on from the row that they keep for padding.
        positions -= pad + 1
    if wanted and positions and wanted > positions:
        raise ExportError(f"{files.source} has {positions} positions. Lower --max-length.")
    return wanted or min(positions or _LONGEST_TEXT, _LONGEST_TEXT)


def _remarked(described: Description, remark: str) -> Description:
    remarks = (remark, *described.annotation.remarks)
    return replace(described, annotation=replace(described.annotation, remarks=remarks))
