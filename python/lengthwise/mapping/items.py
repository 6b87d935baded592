"""The items of one call, by the names of the module's inputs, and those that are bad."""

import inspect
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lengthwise import items as forms
from lengthwise.results import InferenceError

Item = dict[str, NDArray[Any]]
# Of one item's inputs, in the order of `Items.dtypes`.
Shapes = tuple[tuple[int, ...], ...]


class Items:
    """Most items decide which inputs there are, and their ranks and types.

    Attributes:
        values: For each item its arrays, which share its memory, or what is wrong with it.
        dtypes: By input.
        by_shapes: The indices of the good items.
    """

    def __init__(
        self,
        module: torch.nn.Module,
        items: Iterable[Any],
        names: Iterable[str] | None,
        return_errors: bool,
    ) -> None:
        """`names` are the inputs that callers send, if they have been stated."""
        self._parameters = inspect.signature(module.forward).parameters
        self._first = next(iter(names or self._parameters), "input")
        self._is_told, self.returns_errors = names is not None, return_errors
        self._nests = names is not None and all(n.startswith(self._argument() + ".") for n in names)
        self._prefixes: dict[tuple[Any, ...], str] = {}
        self.values: list[Item | InferenceError] = []
        self.by_shapes: dict[Shapes, list[int]] = {}
        # Anything else might fill one buffer again for each item.
        copy = not isinstance(items, list | tuple)
        bfloat16: set[str] = set()
        for index, item in enumerate(items):
            self.values.append({})
            try:
                self.values[index] = self._arrays(item, copy, bfloat16)
            except (ValueError, RecursionError) as error:
                self.fail(index, str(error))
        self.dtypes = self._sort_by_shapes() | dict.fromkeys(bfloat16, "bfloat16")

    def fail(self, index: int, message: str) -> None:
        error = InferenceError("INVALID_ARGUMENT", message).at(index, "map()")
        if not self.returns_errors:
            raise error from None
        self.values[index] = error

    def tensors(self, index: int) -> dict[str, torch.Tensor]:
        """A copy of a good item, with the inputs' types."""
        item = self.values[index]
        assert isinstance(item, dict)
        return {
            name: torch.tensor(np.array(item[name], order="C")).to(getattr(torch, dtype))
            for name, dtype in self.dtypes.items()
        }

    def _argument(self) -> str:
        return next(iter(self._parameters), "input")

    def _arrays(self, item: Any, copy: bool, bfloat16: set[str]) -> Item:
        is_dict = isinstance(item, Mapping)
        arrays = {}
        for name, value in (
            forms.flattened(item, self._prefix(item)) if is_dict else [(self._first, item)]
        ):
            if isinstance(value, torch.Tensor):
                if value.dtype == torch.bfloat16:
                    bfloat16.add(name)
                value = forms.from_tensor(name, value)
            elif isinstance(value, tuple):
                raise ValueError("an item is a tensor or a dict of them; name a tuple's parts")
            array = np.array(value) if copy else np.asarray(value)
            if array.dtype.kind not in "biuf":
                raise ValueError(
                    f"input '{name}' must hold real numbers, got {type(value).__name__}"
                )
            arrays[name] = array
        return arrays

    def _prefix(self, item: Mapping[str, Any]) -> str:
        """A dict is forward's arguments by name, or else its one argument."""
        keys = tuple(item)
        if keys not in self._prefixes:
            kinds = [parameter.kind for parameter in self._parameters.values()]
            are_arguments = (
                inspect.Parameter.VAR_KEYWORD in kinds or self._parameters.keys() >= set(keys)
            )
            needs_one = sum(p.default is p.empty for p in self._parameters.values()) <= 1
            nests = self._nests if self._is_told else needs_one
            self._prefixes[keys] = f"{self._argument()}." if nests and not are_arguments else ""
        return self._prefixes[keys]

    def _sort_by_shapes(self) -> dict[str, str]:
        good = [(i, item) for i, item in enumerate(self.values) if isinstance(item, dict)]
        kinds = Counter(
            tuple((name, x.ndim, x.dtype) for name, x in item.items()) for _, item in good
        )
        usual = max(kinds, key=kinds.__getitem__, default=())
        ranks = {name: rank for name, rank, _ in usual}
        for index, item in good:
            own = {name: x.ndim for name, x in item.items()}
            if own == ranks:
                self.by_shapes.setdefault(tuple(item[x].shape for x in ranks), []).append(index)
            # The annotation may let an input be left out, and the engine will judge that.
            elif not self._is_told:
                self.fail(index, f"it has {_described(own)}, and the others {_described(ranks)}")
        return {name: dtype.name for name, _, dtype in usual}


def _described(ranks: Mapping[str, int]) -> str:
    return ", ".join(f"'{name}' with {rank} axes" for name, rank in ranks.items()) or "no input"
