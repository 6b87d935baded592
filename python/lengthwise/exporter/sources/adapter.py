"""Gives any module the calling convention of a package: flat tensors in, flat tensors out."""

import dataclasses
import inspect
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lengthwise.exporter.errors import ExportError


class Adapter(nn.Module):
    """`names` are those of the inputs. `wanted` renames or chooses the outputs, if not empty.

    With `dtype`, floats are cast to it on the way in, and back to float32 on the way out.
    """

    def __init__(
        self,
        module: nn.Module,
        names: Sequence[str],
        wanted: Collection[str] = (),
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.module = module
        self._names = names
        self._wanted = list(wanted)
        self._dtype = dtype
        self._by_keyword = _takes_keywords(module, list(_nested(dict.fromkeys(names))))

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return self.run(tensors)

    def run(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple(self.named_outputs(tensors).values())

    def named_outputs(self, tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        if self._dtype is not None:
            tensors = [x.to(self._dtype) if x.is_floating_point() else x for x in tensors]
        arguments = _nested(dict(zip(self._names, tensors, strict=True)))
        result = self.module(**arguments) if self._by_keyword else self.module(*arguments.values())
        outputs = self._chosen(dict(_leaves(result)))
        return {name: x.float() if x.dtype == self._dtype else x for name, x in outputs.items()}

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


def _nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    """{"a.b": x} -> {"a": {"b": x}}"""
    tree: dict[str, Any] = {}
    for name, value in flat.items():
        *path, leaf = name.split(".")
        branch = tree
        for key in path:
            branch = branch.setdefault(key, {})
        branch[leaf] = value
    return tree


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
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif dataclasses.is_dataclass(value) and not isinstance(value, Mapping):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        for key, part in value.items():
            yield from _leaves(part, f"{name}.{key}" if name else str(key))
    elif isinstance(value, list | tuple):
        for index, part in enumerate(value):
            yield from _leaves(part, f"{name or 'output'}_{index}")
