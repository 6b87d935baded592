"""`lengthwise.map`. Importing this module does not import PyTorch."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Unpack

from lengthwise.exporter.api import require_libraries
from lengthwise.local import cache
from lengthwise.local.loading import RunOptions, open_folder, require_device, require_options
from lengthwise.options import Options
from lengthwise.results import InferenceError

if TYPE_CHECKING:
    import torch

    from lengthwise.local.model import LocalModel

# The last few stay loaded, for the next call.
_MOST_LOADED = 4
_loaded: "dict[str, LocalModel]" = {}
os.register_at_fork(after_in_child=_loaded.clear)


def map(
    module: "torch.nn.Module",
    items: Iterable[Any],
    *,
    inputs: Mapping[str, str | Mapping[str, Any]] | None = None,
    lengths: Mapping[str, Mapping[str, Any]] | None = None,
    dtype: "str | torch.dtype | None" = None,
    device: "str | torch.device | None" = None,
    progress: bool | None = None,
    return_errors: bool = False,
    **options: Unpack[RunOptions],
) -> list[Any]:
    """What `module` gives each item alone, computed in batches.

        steps = lengthwise.map(tagger, [torch.randn(40, 6), torch.randn(3, 6)])

    The first call exports the module, and says which axes it took to vary. Later calls, in any
    process, use that export until the module or its weights change or the items outgrow it.

    Args:
        module: Takes a batch. It runs in evaluation mode, and is left as it was.
        items: Tensors or nested dicts of them, with no batch axis. A dict's keys name the arguments
            of `forward`, or else the dict is its one argument.
        inputs: As for `lengthwise.export`, in place of what the items suggest.
        lengths: Likewise. A length's `max` may be left out.
        dtype: `float16`, `bfloat16` or `int8` to compute in.
        device: By default, where the module is.
        progress: Whether to count on stderr. By default, long work does in a terminal or a
            notebook.
        return_errors: Put a bad item's InferenceError in its place, and go on.
        options: `threads`, `grouper`, `thresholds` and `batching`, as for `lengthwise.load`.

    Returns:
        For each item what the module returns, with tensors on the CPU that have no batch axis.

    Raises:
        InferenceError: An item is bad. Its `index` says which.
        ExportError: The module cannot be exported.
    """
    require_options("map", options)
    require_libraries("torch", "yaml")
    if isinstance(items, Mapping | str):
        raise TypeError("map takes a list of items, each a tensor or a dict of them")

    from lengthwise.mapping.exports import Exports, Request
    from lengthwise.mapping.items import Items

    place = _device_of(module, device)
    require_device(place)
    given = Items(module, items, _sent(inputs) if inputs else None, return_errors)
    precision = str(dtype).removeprefix("torch.") if dtype else None
    request = Request(inputs, lengths or {}, precision, place)
    export = Exports(module, given, request).find_or_make() if given.by_shapes else None
    if export is None:
        return given.values
    key = cache.digest(export.folder, options)
    model = _loaded.pop(key, None) or open_folder(export.folder, place, **options)
    _loaded[key] = model
    for old in list(_loaded)[:-_MOST_LOADED]:
        _loaded.pop(old, None)

    results: list[Any] = list(given.values)
    good = [index for index, item in enumerate(results) if isinstance(item, dict)]
    with model.job(Options(), may_have_batch_axis=False) as job:
        job.show_progress(progress, len(good))
        replies = job.run(good, lambda index: job.add_arrays(given.values[index]))
        for index, reply in zip(good, replies, strict=True):
            if not isinstance(reply, InferenceError):
                results[index] = export.build(reply)
                continue
            results[index] = reply.at(index, "map()")
            if not return_errors:
                raise reply
    return results


def _device_of(module: Any, device: Any) -> str:
    import torch

    if not isinstance(module, torch.nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise TypeError(f"map takes a plain torch.nn.Module, got {type(module).__name__}")
    return str(device or next(module.parameters(), torch.zeros(())).device)


def _sent(inputs: Mapping[str, Any]) -> list[str]:
    return [
        name
        for name, keys in inputs.items()
        if not isinstance(keys, Mapping) or "derive" not in keys
    ]
