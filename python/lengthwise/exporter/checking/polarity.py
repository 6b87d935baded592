"""Notices a mask that is declared the wrong way round.

Every real cell would then be hidden, alone and in a batch alike, so no comparison would show it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from lengthwise.exporter.annotation import Annotation, Input
from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.samples import check
from lengthwise.exporter.samples.rows import Example, collate, random_rows

_MEANINGS = {
    "mask": "true on real cells",
    "padding_mask": "true on padding",
    "additive_mask": "0 on real cells and minus infinity on padding",
}
_CLEARLY_BETTER = 0.01
_LEAST_LEAK = 1e-3
_HIDDEN = -1e4


def require_right_masks(
    run: check.Run, annotation: Annotation, example: Example, device: str
) -> None:
    for mask in (x for x in annotation.inputs if x.derive in _MEANINGS):
        declared = _leak(run, annotation, example, device)
        if declared < _LEAST_LEAK:
            return
        for other in _other_forms(mask):
            inputs = tuple(other if x is mask else x for x in annotation.inputs)
            leak = _leak(run, replace(annotation, inputs=inputs), example, device)
            if leak < _CLEARLY_BETTER * declared:
                raise ExportError(
                    f"input '{mask.name}' is declared as {_MEANINGS[str(mask.derive)]}, but the "
                    f"module reads it the other way: as {_MEANINGS[str(other.derive)]}. Declare it "
                    f'with "derive": "{other.derive}".'
                )


def _other_forms(mask: Input) -> list[Input]:
    forms: Any = ["mask", "padding_mask", *["additive_mask"] * ("float" in mask.dtype)]
    return [replace(mask, derive=form) for form in forms if form != mask.derive]


def _leak(run: check.Run, annotation: Annotation, example: Example, device: str) -> float:
    """How far padding changes answers. Infinite if a row alone gets NaN, or attends to nothing."""
    mixed = [sizes for sizes in check.batch_sizes(annotation, example) if len(sizes) > 3][:1]
    try:
        cases = check.reference_cases(run, annotation, device, example, mixed)
        with torch.no_grad(), _Blindness() as attention:
            row = random_rows(annotation, mixed[0][1:2], device, example)
            is_broken = any(bool(x.isnan().any()) for x in run(collate(annotation, row)))
        error = check.compare(run, annotation, cases, torch.inf).error
    except (ExportError, RuntimeError, ValueError, IndexError, AssertionError):
        return torch.inf
    return torch.inf if is_broken or attention.sees_nothing else min(error, 1e3)


class _Blindness(TorchFunctionMode):
    """Watches for an attention in which every key is hidden."""

    sees_nothing = False

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        mask = {
            "scaled_dot_product_attention": args[3] if len(args) > 3 else kwargs.get("attn_mask"),
            "multi_head_attention_forward": kwargs.get("key_padding_mask"),
            "softmax": args[0] if args else None,
        }.get(name)
        if isinstance(mask, Tensor):
            is_hidden = ~mask if mask.dtype == torch.bool else mask <= _HIDDEN / 2
            self.sees_nothing |= bool(is_hidden.all())
        return func(*args, **kwargs)
