"""Architectures from timm, torchvision and torchaudio."""

from functools import partial
from typing import Any

import timm
import torch
import torchaudio
import torchvision
from torch import nn

from census.subject import Catalogue, Subject, floats

_IMAGE = "(b, 3, l_h, l_w)"
_SIDES = {"typical": 70, "min": 40, "max": 128}


def _timm(name: str, **settings: Any) -> Subject:
    return floats(timm.create_model(name, num_classes=10, **settings), "x", _IMAGE, **_SIDES)


def _vision(name: str, **settings: Any) -> Subject:
    model = torchvision.models.get_model(name, num_classes=10, **settings)
    return floats(model, "x", _IMAGE, **_SIDES)


def _after(features: nn.Module, channels: int) -> Subject:
    layers = [
        nn.Conv1d(channels, 8, 3, padding=1),
        nn.ReLU(),
        nn.AdaptiveAvgPool1d(1),
        nn.Flatten(),
    ]
    return floats(nn.Sequential(features, *layers), "input", "(b, l_t)", typical=1600, max=4000)


def _conformer() -> Subject:
    model = torchaudio.models.Conformer(16, 2, 24, 2, 5)
    inputs = {"input": "(b, l_t, 16)", "lengths": {"derive": "lengths"}}
    return Subject(model, inputs, {"input": torch.randn(24, 16)}, {"l_t": {"max": 96}})


def _tasnet() -> Subject:
    sizes = {"enc_num_feats": 8, "msk_num_feats": 8, "msk_num_hidden_feats": 8}
    model = torchaudio.models.ConvTasNet(msk_num_layers=2, msk_num_stacks=1, **sizes)
    return floats(model, "input", "(b, 1, l_t)", typical=200, max=800, multiple_of=8)


_SPECTRA = {"n_fft": 128, "n_mels": 16}
_TRANSFORMS = torchaudio.transforms

TIMM: Catalogue = {
    "ResNet-10": partial(_timm, "resnet10t", channels=(8, 8, 16, 16)),
    "EfficientNet": partial(_timm, "test_efficientnet"),
    "EfficientNet with TensorFlow's padding": partial(_timm, "test_efficientnet", pad_type="same"),
    "ConvNeXt from timm": partial(_timm, "test_convnext"),
    "NFNet": partial(_timm, "test_nfnet"),
    "ByobNet": partial(_timm, "test_byobnet"),
    "ViT from timm": lambda: floats(
        timm.create_model("test_vit", num_classes=10, img_size=32), "x", "(b, 3, 32, 32)"
    ),
}
TORCHVISION: Catalogue = {
    "ResNet-18": partial(_vision, "resnet18"),
    "SqueezeNet": partial(_vision, "squeezenet1_1"),
    "ShuffleNet v2": partial(_vision, "shufflenet_v2_x0_5"),
    "MobileNet v3": partial(_vision, "mobilenet_v3_small", width_mult=0.25),
    "DenseNet": lambda: floats(
        torchvision.models.DenseNet(4, (2, 2), 8, num_classes=10), "x", _IMAGE, **_SIDES
    ),
}
TORCHAUDIO: Catalogue = {
    "MFCC and a CNN": lambda: _after(_TRANSFORMS.MFCC(n_mfcc=8, melkwargs=_SPECTRA), 8),
    "Mel spectrogram and a CNN": lambda: _after(_TRANSFORMS.MelSpectrogram(**_SPECTRA), 16),
    "Conformer": _conformer,
    "DeepSpeech": lambda: floats(torchaudio.models.DeepSpeech(8, 16, 6), "x", "(b, 1, l_t, 8)"),
    "Conv-TasNet": _tasnet,
}
