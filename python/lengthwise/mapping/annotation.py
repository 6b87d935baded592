"""Works out from some items which of their axes vary."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lengthwise.exporter.annotation import BATCH, is_length
from lengthwise.exporter.sources.description import parse_shape
from lengthwise.mapping.items import Shapes


@dataclass(frozen=True)
class Choice:
    """The arguments of `lengthwise.export` that have these names."""

    inputs: Mapping[str, Any]
    lengths: Mapping[str, Mapping[str, Any]]

    def __str__(self) -> str:
        return f"inputs={dict(self.inputs)!r}, lengths={dict(self.lengths)!r}"

    def fits(self, names: Sequence[str], shapes: Collection[Shapes]) -> bool:
        axes = item_axes(self.inputs, names)
        sizes = list(map(_sizes, shapes))
        if any(len(each) != len(axes) for each in sizes):
            return False
        known: dict[str, tuple[int, ...]] = {}
        for axis, column in zip(axes, zip(*sizes, strict=True), strict=False):
            fixed = isinstance(axis, int)
            if column != ((axis,) * len(sizes) if fixed else known.setdefault(str(axis), column)):
                return False
        return all(
            max(known.get(label, [0])) <= keys.get("max", 2**62)
            for label, keys in self.lengths.items()
        )


def item_axes(inputs: Mapping[str, Any], names: Sequence[str]) -> list[str | int]:
    """Of the inputs that have `names`, end to end."""
    entries = {name: inputs.get(name, ()) for name in names}
    shapes = {n: x.get("shape", ()) if isinstance(x, Mapping) else x for n, x in entries.items()}
    return [
        axis
        for name, shape in shapes.items()
        for axis in parse_shape(f"input '{name}'", shape)
        if axis != BATCH
    ]


def inferred_inputs(names: Sequence[str], shapes: Collection[Shapes]) -> dict[str, str]:
    """An axis that varies is a length. Two that are equal in every item are the same length.

    [(5, 6), (5,)] and [(9, 6), (9,)]  ->  "(b, l_1, 6)" and "(b, l_1)"
    """
    labels: dict[tuple[int, ...], str] = {}
    inputs = {}
    for name, own in zip(names, zip(*shapes, strict=True), strict=True):
        axes = [
            labels.setdefault(sizes, f"l_{len(labels) + 1}") if len(set(sizes)) > 1 else sizes[0]
            for sizes in zip(*own, strict=True)
        ]
        inputs[name] = f"({', '.join(map(str, [BATCH, *axes]))})"
    return inputs


def with_lengths(
    inputs: Mapping[str, Any],
    names: Sequence[str],
    shapes: Collection[Shapes],
    given: Mapping[str, Mapping[str, Any]],
    *,
    room: bool,
) -> Choice:
    """Where no `max` is `given`, it is the longest, or with `room` the next power of two."""
    axes = item_axes(inputs, names)
    longest: dict[str, int] = {}
    for each in shapes:
        for axis, size in zip(axes, _sizes(each), strict=False):
            if is_length(axis):
                longest[str(axis)] = max(longest.get(str(axis), 1), size)
    lengths = {label: dict(keys) for label, keys in given.items()}
    for label, size in longest.items():
        step = given.get(label, {}).get("multiple_of", 1)
        roomy = step << (-(-size // step) - 1).bit_length()
        lengths.setdefault(label, {}).setdefault("max", roomy if room else size)
    return Choice(inputs, lengths)


def extremes(shapes: Collection[Shapes]) -> list[Shapes]:
    """Those that have the least and the greatest size along some axis."""
    axes = range(len(_sizes(next(iter(shapes), ()))))
    ends = [
        pick(shapes, key=lambda each: _sizes(each)[axis]) for axis in axes for pick in (min, max)
    ]
    return list(dict.fromkeys(ends or shapes))


def _sizes(shapes: Shapes) -> list[int]:
    return [size for shape in shapes for size in shape]
