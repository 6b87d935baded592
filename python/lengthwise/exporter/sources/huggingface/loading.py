"""Loads a published model for its task."""

from collections.abc import Callable
from dataclasses import replace

from lengthwise.exporter.annotation import Length
from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.sources.description import Description
from lengthwise.exporter.sources.huggingface import audio, text, tokens, vision
from lengthwise.exporter.sources.huggingface.catalog import has_towers, sees_images
from lengthwise.exporter.sources.huggingface.source import Source

# An input may make about this many windows, which share a quarter of their cells.
_MOST_WINDOWS, _WINDOW_OVER_OVERLAP = 64, 4


def load(source: Source) -> Description:
    files = source.files
    described = _loader(source)(source)
    described = described.with_source(name=files.source, revision=files.revision, task=source.task)
    annotation = described.annotation
    annotation = replace(
        annotation,
        lengths={k: _with_overflow(source, described, k) for k in annotation.lengths},
    )
    if source.overflow not in (None, "reject") and len(annotation.lengths) != 1:
        raise ExportError(f"a model for {source.task} has no one length to cut. Drop --overflow.")
    return replace(described, annotation=annotation, is_published=True)


def _loader(source: Source) -> Callable[[Source], Description]:
    files, task = source.files, source.task
    if task == "embedding" and sees_images(files):
        raise ExportError(
            f"{files.source} takes images, and no text. Pass --task image-embedding, with no "
            "--pooling."
        )
    if source.pooling and (task != "embedding" or files.has("modules.json")):
        raise ExportError(
            f"--pooling is for a plain encoder, and {files.source} "
            f"{'says how it pools' if task == 'embedding' else f'is exported for {task}'}. Drop it."
        )
    if task == "embedding" and not (source.pooling or files.has("modules.json")):
        if has_towers(files):
            return text.text_tower
        raise ExportError(
            f"{files.source} has no modules.json to say how tokens become an embedding. Pass "
            "--pooling with the way that it was trained for, such as mean, cls or lasttoken."
        )
    if not source.resizes and not task.startswith("image"):
        raise ExportError(f"--no-resize is for images, and {files.source} is for {task}. Drop it.")
    if task.startswith("speech"):
        return audio.speech
    if task.startswith("image"):
        return vision.images
    if "embedding" in task or task == "reranking":
        # It takes seconds to import.
        from lengthwise.exporter.sources.huggingface.sentence import with_pipeline

        return with_pipeline
    return text.next_token if task == "next-token" else text.with_head


def _with_overflow(source: Source, described: Description, label: str) -> Length:
    length = replace(described.annotation.lengths[label], overflow=source.overflow)
    if source.overflow == "windows":
        model = described.module.model if label == audio.SAMPLES else None
        stride = getattr(getattr(model, "config", None), "inputs_to_logits_ratio", 1)
        overlap = length.max // _WINDOW_OVER_OVERLAP // stride * stride
        window = {"overlap": overlap, "align": stride, "max_total": _MOST_WINDOWS * length.max}
        return replace(length, window=window)
    if source.overflow in ("keep_head", "keep_tail") and label == tokens.TOKENS:
        return replace(length, keep_ends=_special_ends(source))
    return length


def _special_ends(source: Source) -> tuple[int, int] | None:
    """How many tokens its tokenizer puts before a text and after it, which a cut must keep."""
    if (tokenizer := tokens.load_tokenizer(source)) is None:
        return None
    added = tokenizer("a", return_special_tokens_mask=True)["special_tokens_mask"]
    return added.index(0), added[::-1].index(0)
