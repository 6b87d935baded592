"""Gives any module the calling convention of a package: flat tensors in, flat tensors out."""

import copy
import dataclasses
import inspect
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.sources.casting import NARROW, RoundingAtUse, cast_weights
from lengthwise.exporter.sources.state import attributes_restored


class Adapter(nn.Module):
    """`names` are those of the inputs. `wanted` renames or chooses the outputs, if not empty."""

    def __init__(self, module: nn.Module, names: Sequence[str], wanted: Collection[str] = ()):
        super().__init__()
        self.module = module
        self._names = names
        self._wanted = list(wanted)
        self._dtype: torch.dtype | None = None
        self._makes_lists = True
        self._keeps_state = False
        self._by_keyword = _takes_keywords(module, list(_nested(dict.fromkeys(names), False)))

    def cast(self, dtype: torch.dtype) -> "Adapter":
        """A copy that casts floats to `dtype` on the way in, and to float32 on the way out."""
        cast = copy.deepcopy(self)
        cast_weights(cast, dtype)
        cast._dtype = dtype
        return cast

    def keep_state(self) -> None:
        """From now on, each call finds the module's attributes as they are now."""
        self._keeps_state = True

    @contextmanager
    def changing_state(self) -> Iterator[None]:
        """What calls assign inside the block stays."""
        kept, self._keeps_state = self._keeps_state, False
        try:
            yield
        finally:
            self._keeps_state = kept

    def first_call(self, tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        """Settles whether `x.0` and `x.1` make a list, or a dict with those keys."""
        try:
            return self.named_outputs(tensors)
        except (TypeError, AttributeError):
            if not any(".0" in name for name in self._names):
                raise
        self._makes_lists = False
        return self.named_outputs(tensors)

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return self.run(tensors)

    def run(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple(self.named_outputs(tensors).values())

    def named_outputs(self, tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        outputs = self._chosen(dict(_leaves(self.result(tensors))))
        return {name: x.float() if x.dtype == self._dtype else x for name, x in outputs.items()}

    def result(self, tensors: Sequence[Tensor]) -> Any:
        """What the module returns."""
        if self._dtype is not None:
            tensors = [x.to(self._dtype) if x.is_floating_point() else x for x in tensors]
        arguments = _nested(dict(zip(self._names, tensors, strict=True)), self._makes_lists)
        positional, named = ((), arguments) if self._by_keyword else (arguments.values(), {})
        with ExitStack() as scope:
            if self._keeps_state:
                scope.enter_context(attributes_restored(self.module))
            if self._dtype in NARROW:
                scope.enter_context(RoundingAtUse(self.buffers(), self._dtype))
            return self.module(*positional, **named)

    def _chosen(self, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        if not outputs:
            raise ExportError(
                "the module returns no tensor. Return one, or a tuple or dict of them."
            )
        if not self._wanted:
            return outputs
        if outputs.keys() >= set(self._wanted):
            return {name: outputs[name] for name in self._wanted}
        if len(outputs) == len(self._wanted):
            return dict(zip(self._wanted, outputs.values(), strict=True))
        raise ExportError(
            f"`outputs` names {', '.join(self._wanted)}, but the module returns "
            f"{', '.join(outputs)}. Choose among those, or give each a new name, in order."
        )


def _nested(flat: Mapping[str, Any], makes_lists: bool) -> dict[str, Any]:
    """{"a.b": x, "c.0": y} -> {"a": {"b": x}, "c": [y]}"""
    tree: dict[str, Any] = {}
    for name, value in flat.items():
        *path, leaf = name.split(".")
        branch = tree
        for key in path:
            branch = branch.setdefault(key, {})
        branch[leaf] = value
    return {key: _with_lists(part) for key, part in tree.items()} if makes_lists else tree


def _with_lists(tree: Any) -> Any:
    if not isinstance(tree, dict):
        return tree
    places = list(map(str, range(len(tree))))
    if tree.keys() == set(places):
        return [_with_lists(tree[place]) for place in places]
    return {key: _with_lists(part) for key, part in tree.items()}


def _takes_keywords(module: nn.Module, names: Sequence[str]) -> bool:
    signature = inspect.signature(module.forward)
    try:
        signature.bind(**dict.fromkeys(names))
    except TypeError as error:
        places = dict(zip(names, signature.parameters, strict=False))
        is_misplaced = any(n in signature.parameters and places.get(n) != n for n in names)
        try:
            signature.bind(*names)
        except TypeError:
            is_misplaced = True
        if is_misplaced:
            raise ExportError(
                f"`inputs` has {', '.join(names)}, which "
                f"forward({', '.join(signature.parameters)}) cannot take: {error}. "
                "Name the inputs after its arguments."
            ) from None
        return False
    return True


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, Tensor]]:
    """Tensors by name. Anything else, such as None or a decoder's cache, is left out."""
    if isinstance(value, Tensor):
        yield name or "output", value
        return
    for _, part_name, part in parts_of(value, name):
        yield from _leaves(part, part_name)


def parts_of(value: Any, name: str) -> list[tuple[Any, str, Any]]:
    """The key, the name and the value of each part of a result that is called `name`."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif dataclasses.is_dataclass(value) and not isinstance(value, Mapping):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return [(key, f"{name}.{key}" if name else str(key), part) for key, part in value.items()]
    if isinstance(value, list | tuple):
        return [(index, f"{name or 'output'}_{index}", part) for index, part in enumerate(value)]
    return []
