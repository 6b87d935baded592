"""`lengthwise.load`. Importing this module does not import PyTorch."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from lengthwise.exporter.errors import ExportError
from lengthwise.local import cache, native
from lengthwise.results import LoadError

if TYPE_CHECKING:
    from lengthwise.local.model import LocalModel


class RunOptions(TypedDict, total=False):
    """How a model runs here.

    Attributes:
        threads: For all batches together. By default $OMP_NUM_THREADS, or else every core.
        grouper: What forms the batches. By default the folder's, which is "adaptive".
        thresholds: The edges of buckets, for the Grouper of that name: a list, or one by each
            length's label.
        batching: Any other keys of model.yaml's `batching`, such as `max_rows`.
    """

    threads: int | None
    grouper: Literal["adaptive", "thresholds", "fifo"] | None
    thresholds: Sequence[int] | Mapping[str, Sequence[int]] | None
    batching: Mapping[str, Any] | None


def load(source: str | os.PathLike[str], *, device: Any = None, **options: Any) -> "LocalModel":
    """Loads a model into this process.

        model = lengthwise.load("sentence-transformers/all-MiniLM-L6-v2")
        vectors = model.encode(["The ferry waits.", "Bees swarm in May."])

    Args:
        source: A model folder, a Hugging Face name, or a folder that transformers or
            sentence-transformers saved. The last two are exported into the user's cache, once for
            each revision and set of options.
        device: `cpu`, `cuda` or `cuda:N`. By default an export is for the CPU, and a model folder
            runs where it can.
        options: `threads`, `grouper`, `thresholds` and `batching`, as in RunOptions. For an export,
            also the flags of `lengthwise-export` as keywords, such as `revision`, `dtype`, `task`,
            `pooling` and `max_length`.

    Raises:
        ExportError: The model cannot be downloaded or exported.
        LoadError: It cannot run here.
    """
    require_options("load", options, cache.EXPORT_OPTIONS)
    require_device(device)
    exporting = {key: options.pop(key) for key in cache.EXPORT_OPTIONS if key in options}
    source = os.path.expanduser(source)  # noqa: PTH111
    if not cache.needs_export(source):
        if given := [key for key, value in exporting.items() if value is not None]:
            raise LoadError(f"`{given[0]}` is for an export, and {source} is no Hugging Face model")
        return open_folder(Path(source), device, **options)
    try:
        folder = cache.exported(source, {**exporting, "device": str(device or "cpu")})
    except ExportError as error:
        if " --" in str(error):
            error.add_note("Here each flag is a keyword: --max-length 64 is max_length=64.")
        raise
    return open_folder(folder, device, **options)


def require_options(function: str, options: Mapping[str, Any], others: Sequence[str] = ()) -> None:
    for key in options.keys() - {*RunOptions.__annotations__, *others}:
        raise TypeError(f"{function}() got an unexpected keyword argument {key!r}")


def require_device(device: Any) -> None:
    """Before an export, which takes a while."""
    engine = native.engine()
    if str(device).startswith("cuda") and (why := engine.why_no_gpu()):
        raise LoadError(f"{why}, or pass device='cpu'")


def open_folder(folder: Path, device: Any, **options: Unpack[RunOptions]) -> "LocalModel":
    from lengthwise.local.model import LocalModel

    # Spark and Ray set it to the cores that a task has been given.
    threads = options.get("threads") or os.environ.get("OMP_NUM_THREADS", "").split(",")[0]
    settings = {"device": str(device or ""), "threads": str(threads)}
    batching = dict(options.get("batching") or {})
    if grouper := options.get("grouper"):
        batching["grouper"] = grouper
    if (edges := options.get("thresholds")) is not None:
        batching["thresholds"] = (
            {label: list(map(int, sizes)) for label, sizes in edges.items()}
            if isinstance(edges, Mapping)
            else list(map(int, edges))
        )
    return LocalModel(folder, settings, batching)
