"""Loads a published model for its task, in the layout that suits it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from lengthwise.exporter import planning
from lengthwise.exporter.annotation import Length
from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.sources.huggingface.catalog import EMBEDDING
from lengthwise.exporter.sources.huggingface.embedder import load_embedder
from lengthwise.exporter.sources.huggingface.encoder import TOKENS
from lengthwise.exporter.sources.huggingface.files import ModelFiles
from lengthwise.exporter.sources.huggingface.packed import obstacle, pack_embedder
from lengthwise.exporter.sources.huggingface.tasks import load_task
from lengthwise.exporter.target import Target


def load(
    files: ModelFiles, task: str, target: Target, layout: str | None, longest: int | None
) -> Callable[[], planning.Plan]:
    """Returns the step that traces the loaded model."""
    if task != EMBEDDING:
        if layout == "packed":
            raise ExportError(f"a model for {task} cannot run packed. Leave out --layout.")
        return partial(planning.plan, load_task(files, task, longest), target)
    embedder, annotation = load_embedder(files)
    if longest is not None:
        if longest > (positions := annotation.lengths[TOKENS].max):
            raise ExportError(f"{files.source} has {positions} positions. Lower --max-length.")
        annotation = replace(annotation, lengths={TOKENS: Length(max=longest)})
    if layout == "packed" or (layout is None and obstacle(embedder, target) is None):
        packed, annotation = pack_embedder(embedder, annotation, target)
        return partial(planning.plan_as_annotated, packed, annotation, target, embedder)
    return partial(planning.plan_as_annotated, embedder, annotation, target)
