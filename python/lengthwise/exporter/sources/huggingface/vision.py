"""Image models. Callers send a photo's RGB pixels. The server resizes and crops it, and the package
scales its values, as the processor would.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
import transformers
from PIL import Image
from torch import Tensor, nn
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from lengthwise.exporter.errors import ExportError, explained
from lengthwise.exporter.samples import answers
from lengthwise.exporter.sources.description import Description, describe
from lengthwise.exporter.sources.huggingface.image_recipe import find_recipe, picture
from lengthwise.exporter.sources.huggingface.pipelines import in_label_order, labelled
from lengthwise.exporter.sources.huggingface.source import Source
from lengthwise.exporter.sources.huggingface.text import tower_class
from lengthwise.exporter.sources.huggingface.weights import load_pretrained

# A convolutional network halves an image five times.
_SHORTEST, _TYPICAL, _LONGEST = 32, 224, 1024
_BRIGHTEST = 255
# Of the photo in answers.jsonl.
_RECORDED_SIZE = (48, 67)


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
        made = [prepare(swatch)[0].double() for swatch in swatches]
        black, *pure = (x[:, x.shape[1] // 2, x.shape[2] // 2] for x in made)
        self.register_buffer("black", black.float())
        self.register_buffer("mixing", ((torch.stack(pure) - black) / _BRIGHTEST).float())

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        return _answer(self.model, self.scaled(image).permute(0, 3, 1, 2))

    def scaled(self, image: Tensor) -> Tensor:
        return (image[..., None].to(self.black.dtype) * self.mixing).sum(3) + self.black

    def in_levels(self, pixels: Tensor) -> Tensor:
        """Undoes that: the library's [1, channels, height, width] -> [height, width, channels]."""
        levels: Tensor = (pixels[0].permute(1, 2, 0) - self.black) @ torch.linalg.pinv(self.mixing)
        return levels


def images(source: Source) -> Description:
    if source.resizes and (source.longest or source.multiple_of or source.overflow):
        raise ExportError(
            "a photo is resized to one size, so it has no length to limit. Drop --max-length, "
            "--multiple-of and --overflow, or pass --no-resize to run images at their own size."
        )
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

        options = {} if source.resizes else {"do_resize": False, "do_center_crop": False}

        def prepare(image: Tensor) -> Tensor:
            photo = Image.fromarray(image.cpu().squeeze(2).numpy())
            pixels: Tensor = processor(photo, return_tensors="pt", **options)["pixel_values"]
            return pixels.to(image.device)

        module = ImageInput(model, prepare, channels)
    if source.resizes:
        described = _resized(source, module, prepare, processor)
    else:
        described = _at_own_size(source, module, prepare, config)
    return described.with_outputs(logits=labelled(model.config)) if classifies else described


def _resized(
    source: Source, module: ImageInput, prepare: Callable[[Tensor], Tensor], processor: Any
) -> Description:
    channels, model = len(module.mixing), module.model
    recipe = find_recipe(lambda photo: module.in_levels(prepare(photo)), channels)
    if recipe is None:
        raise ExportError(
            f"the image processor of {source.files.source} does more than resize to one size and "
            "crop, so the server cannot follow it. Pass --no-resize, and do that in your callers."
        )
    photo = picture(*_RECORDED_SIZE, channels)
    fitted = recipe.apply(photo)
    with torch.no_grad():
        [[output]] = module(fitted[None]).values()
    answer: answers.Answer = answers.Embedding(output / output.norm())
    if source.task == "image-classification":
        pipeline: Any = transformers.ImageClassificationPipeline(
            model=model, image_processor=processor, device="cpu"
        )
        scored = pipeline.postprocess({"logits": output[None]}, top_k=len(output))
        answer = in_label_order(model.config, output, scored)
    question = answers.Question(
        "a photo", {"inputs": {"image": photo.tolist()}}, [{"image": fitted}], answer
    )
    described = _described(module, recipe.crop, recipe.crop, {}).with_sections(
        image=recipe.keys(), remarks=("Send a photo's RGB pixels, at any size.",)
    )
    return replace(described, questions=[question])


def _at_own_size(
    source: Source, module: ImageInput, prepare: Callable[[Tensor], Tensor], config: Any
) -> Description:
    def library(row: tuple[Tensor, ...]) -> Sequence[Tensor]:
        return list(_answer(module.model, prepare(row[0][0])).values())

    # A transformer has learned one position for each patch.
    has_positions = "interpolate_pos_encoding" in inspect.signature(module.model.forward).parameters
    length = source.length(_LONGEST, _SHORTEST)
    size = config.image_size if has_positions else source.example_size(_TYPICAL, length)
    sides = tuple(size) if isinstance(size, Sequence) else (size, size)
    axes = sides if has_positions else ("l_height", "l_width")
    lengths = {} if has_positions else dict.fromkeys(map(str, axes), length)
    remark = "Send RGB pixels. The model scales their values, and never resizes."
    described = _described(module, axes, sides, lengths).with_sections(remarks=(remark,))
    return replace(described, library=library)


def _described(
    module: ImageInput, axes: Sequence[int | str], sides: Sequence[int], lengths: dict[str, Any]
) -> Description:
    channels = len(module.mixing)
    return describe(
        module,
        {"image": {"shape": ("b", *axes, channels), "range": (0, _BRIGHTEST)}},
        {"image": torch.zeros(*sides, channels, dtype=torch.uint8)},
        lengths,
    )


def _answer(model: Any, pixels: Tensor) -> dict[str, Tensor]:
    if type(model).__name__.endswith("Classification") or hasattr(model, "classifier"):
        return {"logits": model(pixels).logits}
    outputs = getattr(model, "get_image_features", model)(pixels)
    vectors = outputs["image_embeds" if "image_embeds" in outputs else "pooler_output"]
    return {"embedding": vectors.flatten(1)}
