"""Items that differ from the example in length, in scale and in kind.

They share no code with the exporter's own samples, so that they can judge its results.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils._pytree import tree_leaves

from census.subject import Subject

Item = dict[str, NDArray[Any]]

KINDS = ("plain", "loud", "quiet", "silent", "plain", "gaps", "offset", "plain")
_ROUNDS = 2


def draw_items(settings: Mapping[str, Any]) -> list[Item]:
    """For a model.yaml. The first has the shortest lengths, and the second the longest."""
    random = np.random.default_rng(0)
    items = []
    for number, kind in enumerate(KINDS * _ROUNDS):
        # Pairs of the later ones are equally long, for models that batch only those.
        lengths = np.random.default_rng(number // 2 if number >= len(KINDS) else 100 + number)
        sizes = {}
        for label, keys in settings.get("lengths", {}).items():
            if "max" in keys:
                step = keys.get("multiple_of", 1)
                legal = range(keys.get("min", step), keys["max"] + 1, step)
                sizes[label] = legal[-number] if number < 2 else int(lengths.choice(legal))
        sent = [x for x in settings["inputs"] if "derive" not in x and "default" not in x]
        items.append({x["name"]: _draw(x, sizes, kind, random) for x in sent})
    return items


def answer_alone(subject: Subject, item: Item, dtype: torch.dtype) -> list[NDArray[np.float64]]:
    """The eager module's outputs for a batch of this one item."""
    given = {name: torch.tensor(values)[None] for name, values in item.items()}
    given = {name: x.to(dtype) if x.is_floating_point() else x for name, x in given.items()}
    length = next(iter(given.values())).shape[1]
    derived = {
        "mask": torch.ones(1, length, dtype=torch.int64),
        "padding_mask": torch.zeros(1, length, dtype=torch.bool),
        "lengths": torch.tensor([length]),
    }
    inputs: dict[str, Any] = {
        name: given[name] if name in given else derived[keys["derive"]]
        for name, keys in subject.inputs.items()
    }
    with torch.no_grad():
        if any("." in name for name in inputs):
            outputs = subject.module(list(inputs.values()))
        else:
            outputs = (
                subject.module(**inputs) if subject.outputs else subject.module(*inputs.values())
            )
    chosen = [outputs[name] for name in subject.outputs] if subject.outputs else outputs
    return [x[0].double().numpy() for x in tree_leaves(chosen) if isinstance(x, Tensor)]


def _draw(
    keys: Mapping[str, Any], sizes: Mapping[str, int], kind: str, random: np.random.Generator
) -> NDArray[Any]:
    shape = [sizes.get(axis, axis) for axis in keys["shape"][1:]]
    if "int" in keys["dtype"]:
        low, high = keys["range"]
        end = sizes[high] if high in sizes else high + 1
        if kind in ("silent", "quiet"):
            return np.full(shape, keys.get("pad", low) if kind == "silent" else end - 1)
        return random.integers(low, min(end, low + 4) if kind == "gaps" else end, shape)
    values = random.standard_normal(shape, np.float32)
    if kind == "gaps":
        values[random.random(shape) < 0.05] = np.nan
    scale = {"loud": 30, "quiet": 1e-4, "silent": 0}.get(kind, 1)
    return values * np.float32(scale) - np.float32(3 * (kind == "offset"))
