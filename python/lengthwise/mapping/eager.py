"""The module itself, on one item: whether it runs, what it computes, and what it returns."""

import dataclasses
import hashlib
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.samples.rows import collate, row_of
from lengthwise.exporter.sources.adapter import Adapter, parts_of
from lengthwise.exporter.sources.description import describe
from lengthwise.mapping.annotation import Choice

# Makes one item's result from its outputs by name.
Builder = Callable[[Mapping[str, Tensor]], Any]

_PLAIN = (bool, int, float, str, type(None), slice, type(...), torch.dtype, torch.device)


class Eager:
    """Runs the module as an export does, in evaluation mode, and leaves it as it was."""

    def __init__(self, module: nn.Module, choice: Choice, item: Mapping[str, Tensor]) -> None:
        described = describe(module, choice.inputs, item, choice.lengths)
        annotation = described.annotation
        self._batch = collate(annotation, [row_of(annotation, described.example)])
        self._names = [tensor.name for tensor in annotation.inputs]

    def run(self, module: nn.Module) -> tuple[Any, str]:
        """Its result, and a digest of the operations that made it."""
        adapter = Adapter(module, self._names)
        adapter.keep_state()
        device = next(module.parameters(), torch.zeros(())).device
        batch = [tensor.to(device, copy=True) for tensor in self._batch]
        with _evaluating(module), torch.no_grad():
            if any(".0" in name for name in self._names):
                adapter.first_call(batch)
            with _Operations([*batch, *module.parameters(), *module.buffers()]) as operations:
                result = adapter.result(batch)
        return result, operations.hash.hexdigest()


def identity_of(module: nn.Module) -> str:
    """A digest of its weights, its plain attributes and its classes' code."""
    state = hashlib.sha256()
    for path, part in module.named_modules():
        state.update(f"{path} {type(part).__qualname__}".encode())
        own = {**vars(part), **part._parameters, **part._buffers}
        for name, value in own.items():
            if isinstance(value, Tensor):
                state.update(name.encode())
                _add_tensor(state, value)
            elif name != "training" and _is_plain(value):
                state.update(repr((name, value)).encode())
    for kind in dict.fromkeys(base for part in module.modules() for base in type(part).__mro__):
        if not kind.__module__.startswith(("torch.", "builtins")):
            for method in vars(kind).values():
                _add_code(state, getattr(method, "__code__", None))
    return state.hexdigest()


def builder_of(result: Any, name: str = "") -> Builder:
    """What makes results of the same form. A part that holds no tensor, as a cache, is None."""
    if isinstance(result, Tensor):
        key = name or "output"
        return lambda outputs: outputs[key]
    if isinstance(result, int | float):
        raise ExportError(
            f"the module returns a Python number{f' as {name}' if name else ''}, which an export "
            "cannot compute for each item. Return it as a tensor, or leave it out."
        )
    parts = {key: builder_of(part, inner) for key, inner, part in parts_of(result, name)}
    kind = type(result)
    if hasattr(result, "_asdict") or dataclasses.is_dataclass(result):
        return lambda outputs: kind(**{key: build(outputs) for key, build in parts.items()})
    if isinstance(result, Mapping):
        return lambda outputs: {key: build(outputs) for key, build in parts.items()}
    if isinstance(result, list | tuple):
        return lambda outputs: kind([build(outputs) for build in parts.values()])
    return lambda _: None


class _Operations(TorchFunctionMode):
    """Shows a change outside the module: in a hook, a global or a function that it calls."""

    def __init__(self, known: list[Tensor]) -> None:
        super().__init__()
        self.hash = hashlib.sha256()
        self._places = {id(tensor): place for place, tensor in enumerate(known)}
        # Held, so that no other tensor takes the same id.
        self._tensors = known

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        self.hash.update(getattr(func, "__qualname__", "").encode())
        self._add((args, kwargs), is_made=False)
        result = func(*args, **(kwargs or {}))
        self._add(result, is_made=True)
        return result

    def _add(self, value: Any, *, is_made: bool) -> None:
        if isinstance(value, Tensor):
            if id(value) not in self._places:
                self._places[id(value)] = len(self._tensors)
                self._tensors.append(value)
                if not is_made:
                    _add_tensor(self.hash, value)
            self.hash.update(b"%d," % self._places[id(value)])
        elif isinstance(value, list | tuple | dict):
            for part in value.items() if isinstance(value, dict) else value:
                self._add(part, is_made=is_made)
        elif is_made:
            return
        elif isinstance(value, _PLAIN):
            self.hash.update(repr(value).encode())
        elif hasattr(value, "tobytes"):
            self.hash.update(value.tobytes())


@contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    training = [part for part in module.modules() if part.training]
    for part in training:
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, _PLAIN)


def _add_tensor(state: Any, tensor: Tensor) -> None:
    if nn.parameter.is_lazy(tensor) or tensor.is_meta:
        raise ExportError("the module's weights have no values yet. Load them, or run it once.")
    dense = tensor.detach().cpu().to_dense()
    state.update(repr((dense.dtype, dense.shape)).encode())
    state.update(dense.flatten().contiguous().view(torch.uint8).numpy())


def _add_code(state: Any, code: types.CodeType | None) -> None:
    if code is None:
        return
    state.update(code.co_code + repr(code.co_names).encode())
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            _add_code(state, constant)
        elif _is_plain(constant):
            state.update(repr(constant).encode())
