"""Image models. Callers send RGB pixels, and the package scales them as the processor would."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
import transformers
from PIL import Image
from torch import Tensor, nn
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from lengthwise.exporter.errors import explained
from lengthwise.exporter.sources.description import Description, describe
from lengthwise.exporter.sources.huggingface.source import Source
from lengthwise.exporter.sources.huggingface.text import labelled, tower_class
from lengthwise.exporter.sources.huggingface.weights import load_pretrained

# A convolutional network halves an image five times.
_SHORTEST, _TYPICAL, _LONGEST = 32, 224, 1024
_BRIGHTEST = 255


class ImageInput(nn.Module):
    """Pixels as uint8 [b, height, width, channels] -> the model's logits, or its embedding."""

    mixing: Tensor
    black: Tensor

    def __init__(self, model: Any, prepare: Callable[[Tensor], Tensor], channels: int) -> None:
        """`prepare` is the library's. What it does to pure colours shows its scaling, and any
        change in the channels' order, whichever of its settings ask for them.
        """
        super().__init__()
        self.model = model
        colours = torch.cat([torch.zeros(1, channels), torch.eye(channels) * _BRIGHTEST]).byte()
        swatches = [colour.expand(_SHORTEST, _SHORTEST, -1) for colour in colours]
        black, *pure = (prepare(swatch)[0, :, 0, 0].double() for swatch in swatches)
        self.register_buffer("black", black.float())
        self.register_buffer("mixing", ((torch.stack(pure) - black) / _BRIGHTEST).float())

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        pixels = (image[..., None].to(self.black.dtype) * self.mixing).sum(3) + self.black
        return _answer(self.model, pixels.permute(0, 3, 1, 2))


def images(source: Source) -> Description:
    classifies = source.task == "image-classification"
    loader = transformers.AutoModelForImageClassification
    model = load_pretrained(
        loader if classifies else tower_class(source, "VisionModelWithProjection"), source
    )
    config = getattr(model.config, "vision_config", model.config)
    channels = getattr(config, "num_channels", 3)
    problem = f"cannot load the image processor of {source.files.source}, which scales its pixels"
    with explained(problem, "Copy in the preprocessor_config.json that it was trained with."):
        processor = AutoImageProcessor.from_pretrained(
            source.files.root, trust_remote_code=source.trust_remote_code
        )

        def prepare(image: Tensor) -> Tensor:
            picture = Image.fromarray(image.cpu().squeeze(2).numpy())
            made = processor(picture, do_resize=False, do_center_crop=False, return_tensors="pt")
            pixels: Tensor = made["pixel_values"].to(image.device)
            return pixels

        module = ImageInput(model, prepare, channels)

    def library(row: tuple[Tensor, ...]) -> Sequence[Tensor]:
        return list(_answer(model, prepare(row[0][0])).values())

    # A transformer has learned one position for each patch.
    has_positions = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
    length = source.length(_LONGEST, _SHORTEST)
    size = config.image_size if has_positions else source.example_size(_TYPICAL, length)
    sides = tuple(size) if isinstance(size, Sequence) else (size, size)
    axes = sides if has_positions else ("l_height", "l_width")
    described = describe(
        module,
        {"image": {"shape": ("b", *axes, channels), "range": (0, _BRIGHTEST)}},
        {"image": torch.zeros(*sides, channels, dtype=torch.uint8)},
        {} if has_positions else dict.fromkeys(map(str, axes), length),
    )
    if classifies:
        described = described.with_outputs(logits=labelled(model.config))
    remark = "Send RGB pixels. The model scales their values, and never resizes."
    return replace(described, library=library).with_remark(remark)


def _answer(model: Any, pixels: Tensor) -> dict[str, Tensor]:
    if type(model).__name__.endswith("Classification") or hasattr(model, "classifier"):
        return {"logits": model(pixels).logits}
    outputs = getattr(model, "get_image_features", model)(pixels)
    vectors = outputs["image_embeds" if "image_embeds" in outputs else "pooler_output"]
    return {"embedding": vectors.flatten(1)}
