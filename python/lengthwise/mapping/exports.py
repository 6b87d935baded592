"""The exports of modules that the user's cache holds, and which of them suits some items."""

import json
import shutil
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from lengthwise.exporter.api import export
from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.progress import note
from lengthwise.local import cache, native
from lengthwise.mapping import annotation
from lengthwise.mapping.annotation import Choice
from lengthwise.mapping.eager import Builder, Eager, builder_of, identity_of
from lengthwise.mapping.items import Items, Shapes

# A module that is being trained leaves an export for each call.
_MOST_KEPT = 16
_RECORD_FILE, _EXAMPLE_FILE, _MODEL = "choice.json", "example.pt", "module"


@dataclass(frozen=True)
class Request:
    """The arguments of `lengthwise.map` that an export depends on."""

    inputs: Mapping[str, Any] | None
    lengths: Mapping[str, Mapping[str, Any]]
    dtype: str | None
    device: str


@dataclass(frozen=True)
class Export:
    folder: Path
    build: Builder


class Exports:
    """Those of one module as it is now."""

    def __init__(self, module: nn.Module, items: Items, request: Request) -> None:
        self._module, self._items, self._request = module, items, request
        self._names = list(items.dtypes)
        self._autocast = {
            device: torch.get_autocast_dtype(device)
            for device in ("cpu", "cuda")
            if torch.is_autocast_enabled(device)
        }
        key = cache.digest(
            identity_of(module),
            self._autocast,
            list(items.dtypes.items()),
            asdict(request),
            cache.exporter_identity(),
        )
        self._home = cache.cache_folder() / "modules" / key

    def find_or_make(self) -> Export | None:
        """None if no item is good."""
        if found := self._find():
            return found
        self._drop_bad_items()
        if not self._items.by_shapes:
            return None
        with cache.locked(self._home):
            return self._find() or self._make()

    def _records(self) -> dict[Path, Any]:
        files = sorted(self._home.glob(f"*/{_RECORD_FILE}"))
        return {file.parent: json.loads(file.read_text(encoding="utf-8")) for file in files}

    def _find(self) -> Export | None:
        for folder, record in self._records().items():
            choice = Choice(**record["choice"])
            if not choice.fits(self._names, self._items.by_shapes):
                continue
            example = torch.load(folder / _EXAMPLE_FILE, weights_only=True)
            result, operations = self._observe(choice, example)
            if operations == record["operations"]:
                self._home.touch()
                return Export(folder / _MODEL, builder_of(result))
        return None

    def _observe(self, choice: Choice, example: Mapping[str, Any]) -> tuple[Any, str]:
        """On the caller's own thread, it would leave helpers spinning on the batches' cores."""
        eager = Eager(self._module, choice, example)

        def run() -> tuple[Any, str]:
            with ExitStack() as callers_state:
                for device, dtype in self._autocast.items():
                    callers_state.enter_context(torch.autocast(device, dtype))
                return eager.run(self._module)

        with ThreadPoolExecutor(1, initializer=native.engine().limit_spinning) as pool:
            return pool.submit(run).result()

    def _choice(self, shapes: list[Shapes], *, room: bool) -> Choice:
        inputs = self._request.inputs or annotation.inferred_inputs(self._names, shapes)
        lengths = self._request.lengths
        return annotation.with_lengths(inputs, self._names, shapes, lengths, room=room)

    def _failure(self, index: int, shapes: Shapes) -> str | None:
        """Why the module cannot take one item alone."""
        inputs = self._request.inputs or annotation.inferred_inputs(self._names, [shapes])
        choice = annotation.with_lengths(inputs, self._names, [shapes], {}, room=False)
        try:
            eager = Eager(self._module, choice, self._items.tensors(index))
            eager.run(self._module)
        except ExportError as error:
            if choice.fits(self._names, [shapes]) and all(map(all, shapes)):
                raise
            return str(error).replace("the example of", "input")
        except Exception as error:
            return f"the module fails on it: {type(error).__name__}: {error}"
        return None

    def _drop_bad_items(self) -> None:
        """An item of the wrong width would make that axis look like a length.

        So the module runs on the least and the greatest along each axis, until those are good.
        """
        by_shapes, good = self._items.by_shapes, set()
        failures: dict[int, str] = {}
        while untried := [x for x in annotation.extremes(by_shapes) if x not in good]:
            for shapes in untried:
                indices = by_shapes[shapes]
                while indices and (why := self._failure(indices[0], shapes)):
                    failures[indices.pop(0)] = why
                good.add(shapes) if indices else by_shapes.pop(shapes)
            if failures and not self._items.returns_errors:
                break
        for index in sorted(failures):
            self._items.fail(index, failures[index])

    def _make(self) -> Export:
        # With the shapes that earlier exports were made for, calls that differ settle on one.
        shapes = list(self._items.by_shapes)
        ranks = list(map(len, shapes[0]))
        for record in self._records().values():
            earlier = [tuple(map(tuple, each)) for each in record["shapes"]]
            shapes += [each for each in earlier if list(map(len, each)) == ranks]
        example = self._example()
        folder = Path(tempfile.mkdtemp(dir=self._home, prefix="export-"))
        try:
            choice = self._export(shapes, example, folder / _MODEL)
            result, operations = self._observe(choice, example)
            build = builder_of(result)
        except BaseException:
            shutil.rmtree(folder)
            raise
        torch.save(example, folder / _EXAMPLE_FILE)
        record = {
            "choice": asdict(choice),
            "shapes": annotation.extremes(shapes),
            "operations": operations,
        }
        draft = folder / "draft.json"
        draft.write_text(json.dumps(record, default=str), encoding="utf-8")
        draft.rename(folder / _RECORD_FILE)
        _forget_oldest(self._home.parent)
        return Export(folder / _MODEL, build)

    def _example(self) -> dict[str, torch.Tensor]:
        """The good item that is nearest to the middle size."""
        by_size = sorted(self._items.by_shapes.items(), key=lambda each: sum(map(sum, each[0])))
        middle = len(by_size) // 2
        index = next(
            index
            for shapes, indices in by_size[middle:]
            for index in indices
            if self._failure(index, shapes) is None
        )
        return self._items.tensors(index)

    def _export(self, shapes: list[Shapes], example: Mapping[str, Any], folder: Path) -> Choice:
        """With room for longer items, if the module has it."""
        roomy, exact = self._choice(shapes, room=True), self._choice(shapes, room=False)
        builder_of(Eager(self._module, exact, example).run(self._module)[0])
        for choice in (roomy, exact):
            note(f"lengthwise.map is exporting the module, once, with {choice}")
            try:
                export(
                    self._module,
                    folder,
                    inputs=choice.inputs,
                    lengths=choice.lengths,
                    example=example,
                    dtype=self._request.dtype,
                    device=self._request.device,
                    samples=self._samples(),
                    keep_program=False,
                )
                break
            except ExportError:
                if choice == exact:
                    raise
        return choice

    def _samples(self) -> list[dict[str, torch.Tensor]] | None:
        """Real items, to measure int8 on."""
        indices = sorted(index for each in self._items.by_shapes.values() for index in each)
        if self._request.dtype != "int8" or len(indices) < 8:
            return None
        return [self._items.tensors(index) for index in indices[:: -(-len(indices) // 128)]]


def _forget_oldest(modules: Path) -> None:
    homes = sorted(modules.iterdir(), key=lambda home: home.stat().st_mtime)
    for home in homes[:-_MOST_KEPT]:
        shutil.rmtree(home, ignore_errors=True)
