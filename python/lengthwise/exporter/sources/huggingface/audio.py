"""Speech models. Callers send samples, and the package does what the feature extractor would."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from lengthwise.exporter.errors import ExportError, explained
from lengthwise.exporter.samples.answers import Question
from lengthwise.exporter.sources.description import Description, describe
from lengthwise.exporter.sources.huggingface.source import Source
from lengthwise.exporter.sources.huggingface.weights import load_pretrained

SAMPLES = "l_wave"

_LONGEST_SECONDS = 30
# What the feature extractors of the Wav2Vec2 family add to the variance.
_EPSILON = 1e-7
# Whisper keeps 8 decades below a clip's loudest bin, and maps them to about -1 to 1.
_WHISPER_FLOOR, _WHISPER_DECADES, _WHISPER_SCALE = 1e-10, 8, 4


class Normalized(nn.Module):
    def __init__(self, extractor: Any) -> None:
        super().__init__()
        self.normalizes = extractor.do_normalize

    def forward(self, waveform: Tensor) -> Tensor:
        if not self.normalizes:
            return waveform
        variance, mean = torch.var_mean(waveform, 1, correction=0, keepdim=True)
        return (waveform - mean) / (variance + _EPSILON).sqrt()


class LogMel(nn.Module):
    """Whisper's spectrogram, of a clip that is filled with silence to its one size."""

    filters: Tensor

    def __init__(self, extractor: Any) -> None:
        super().__init__()
        self.samples, self.window, self.hop = (
            extractor.n_samples,
            extractor.n_fft,
            extractor.hop_length,
        )
        self.register_buffer("filters", torch.tensor(extractor.mel_filters, dtype=torch.float32).T)

    def forward(self, waveform: Tensor) -> Tensor:
        clip = nn.functional.pad(waveform, (0, self.samples - waveform.shape[1]))
        taper = torch.hann_window(self.window, device=clip.device)
        spectrum = torch.stft(clip, self.window, self.hop, window=taper, return_complex=True)
        power = torch.view_as_real(spectrum)[:, :, :-1].square().sum(3)
        levels = (self.filters @ power).clamp(min=_WHISPER_FLOOR).log10()
        levels = torch.maximum(levels, levels.amax((1, 2), keepdim=True) - _WHISPER_DECADES)
        return (levels + _WHISPER_SCALE) / _WHISPER_SCALE


class AudioInput(nn.Module):
    """Samples [b, l] -> the model's `output`."""

    def __init__(self, features: nn.Module, model: Any, output: str) -> None:
        super().__init__()
        self.features = features
        self.model = model
        self.output = output

    def forward(self, waveform: Tensor) -> dict[str, Tensor]:
        return {self.output: self.model(self.features(waveform.float()).to(waveform.dtype))[0]}


def speech(source: Source) -> Description:
    files, is_ctc = source.files, source.task == "speech"
    if is_ctc and files.read_settings("config.json").get("is_encoder_decoder"):
        raise ExportError(
            f"{files.source} writes its text one token at a time, and a request here is one "
            "forward pass. Pass --task speech-encoding to serve its encoder."
        )
    model = load_pretrained(
        transformers.AutoModelForCTC if is_ctc else transformers.AutoModel, source
    )
    model = model.get_encoder() if model.config.is_encoder_decoder else model
    problem = f"cannot load the feature extractor of {files.source}"
    with explained(problem, "Copy in the preprocessor_config.json that it was trained with."):
        extractor = transformers.AutoFeatureExtractor.from_pretrained(
            files.root, trust_remote_code=source.trust_remote_code
        )
    rate, features = extractor.sampling_rate, _features(extractor, files.source)
    length = source.length(getattr(features, "samples", _LONGEST_SECONDS * rate))
    if length["max"] > getattr(features, "samples", length["max"]):
        raise ExportError(f"{files.source} takes {features.samples} samples. Lower --max-length.")
    size = source.example_size(2 * rate, length)
    example = torch.randn(size, generator=torch.Generator().manual_seed(0)) / 4

    def library(row: tuple[Tensor, ...]) -> Sequence[Tensor]:
        made = extractor(row[0][0].cpu().numpy(), sampling_rate=rate, return_tensors="pt")
        return model(made[model.main_input_name].to(row[0].device))[:1]  # type: ignore[no-any-return]

    module = AudioInput(features, model, "logits" if is_ctc else "hidden_states")
    described = describe(
        module, {"waveform": f"(b, {SAMPLES})"}, {"waveform": example}, {SAMPLES: length}
    )
    remark = f"Send one channel at {rate} Hz. The model prepares it as its library would."
    described = described.with_sections(remarks=(remark,), audio={"sample_rate": rate})
    silence = torch.zeros(source.example_size(rate // 4, length))
    line = {"inputs": {"waveform": silence.int().tolist()}, "parameters": {"sample_rate": rate}}
    return replace(
        described, library=library, questions=[Question("a clip", line, [{"waveform": silence}])]
    )


def _features(extractor: Any, name: str) -> Any:
    if isinstance(extractor, transformers.WhisperFeatureExtractor):
        return LogMel(extractor)
    if extractor.feature_size == 1 and hasattr(extractor, "do_normalize"):
        return Normalized(extractor)
    raise ExportError(
        f"{name} takes the spectrograms of {type(extractor).__name__}, which the export cannot "
        "compute. Make them in your callers, and export the bare model with lengthwise.export."
    )
