"""Reads and checks the arguments of `lengthwise.export`."""

import difflib
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from lengthwise.exporter.annotation import (
    BATCH,
    MASKS,
    Annotation,
    Input,
    Length,
    OutputLength,
    Shape,
    is_length,
)
from lengthwise.exporter.errors import ExportError, explained
from lengthwise.exporter.graph import formulas
from lengthwise.exporter.samples.answers import Question
from lengthwise.exporter.samples.items import example_sizes_of, flattened, format_shape

DTYPES = (
    *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
    *("float16", "bfloat16", "float32", "float64"),
)
_DERIVED_DTYPES = {
    "mask": "bool",
    "padding_mask": "bool",
    "additive_mask": "float32",
    "positions": "int64",
    "lengths": "int64",
}
_OVERFLOWS = ("reject", "keep_head", "keep_tail", "windows")


@dataclass(frozen=True)
class Description:
    module: nn.Module
    # It has no outputs yet, and may lack ranges and shortest lengths.
    annotation: Annotation
    # On the CPU, without the batch axis. An input that callers need not send may be missing.
    example: Mapping[str, Tensor]
    # The outputs that the user named, each with any `shape` and `wire_name` given for it.
    outputs: Mapping[str, Mapping[str, Any]]
    # Whether the exporter has loaded the module itself, and so need not copy it.
    is_published: bool = False
    # If the module wraps a model: what that model's library answers to a batch of one row.
    library: Callable[[tuple[Tensor, ...]], Sequence[Tensor]] | None = None
    # More text files for the folder, by name.
    files: Mapping[str, str] = field(default_factory=dict)
    questions: Sequence[Question] = ()

    def with_outputs(self, **outputs: Mapping[str, Any]) -> Self:
        return replace(self, outputs=outputs)

    def with_source(self, **keys: str | None) -> Self:
        """Puts those that have a value first in model.yaml's `source`."""
        source = {key: value for key, value in keys.items() if value} | {**self.annotation.source}
        return replace(self, annotation=replace(self.annotation, source=source))

    def with_sections(self, **sections: Any) -> Self:
        return replace(self, annotation=replace(self.annotation, **sections))


def describe(
    module: nn.Module,
    inputs: Mapping[str, Any],
    example: Mapping[str, Any],
    lengths: Mapping[str, Any],
    outputs: Sequence[str] | Mapping[str, Any] | None = None,
) -> Description:
    for argument, value in (("inputs", inputs), ("example", example), ("lengths", lengths)):
        if not isinstance(value, Mapping):
            raise ExportError(f"`{argument}` must be a dict by name, got {type(value).__name__}")
    example = flattened(example, list(inputs))
    _require_known("`example`", example, list(inputs))
    has_doubles = any(weight.dtype == torch.float64 for weight in module.parameters())
    items = {name: _tensor(name, value, has_doubles) for name, value in example.items()}
    parsed = [_input(name, entry, items.get(name)) for name, entry in inputs.items()]
    if not any(BATCH in x.shape and x.derive is None and x.default is None for x in parsed):
        raise ExportError("some input that callers must send needs the batch axis, as in (b, l_t)")
    items = {x.name: items[x.name].to(getattr(torch, x.dtype)) for x in parsed if x.name in items}
    sizes = example_sizes_of(parsed, items)
    named = _outputs(outputs)
    labels = [label for label in sizes if is_length(label)]
    new = [a for keys in named.values() for a in keys.get("shape", ()) if is_length(a)]
    _require_known("`lengths`", lengths, [*labels, *new])
    annotation = Annotation(
        inputs=tuple(_with_counted_length(tensor, labels) for tensor in parsed),
        outputs=(),
        lengths={label: _length(label, lengths.get(label, {}), sizes[label]) for label in labels},
        output_lengths={
            label: _output_length(label, keys, list(sizes))
            for label, keys in lengths.items()
            if label not in labels
        },
    )
    return Description(module, annotation, items, named)


def dtype_name(dtype: object, subject: str) -> str:
    name = str(dtype).removeprefix("torch.")
    if name not in DTYPES:
        raise ExportError(f"{subject} has the dtype {name}. Use one of: {', '.join(DTYPES)}.")
    return name


def _require_known(subject: str, given: Collection[str], known: Sequence[str]) -> None:
    for key in given:
        if key not in known:
            close = difflib.get_close_matches(str(key), known, 1)
            hint = f"Did you mean '{close[0]}'?" if close else f"Use: {', '.join(known) or 'none'}."
            raise ExportError(f"{subject} has the unknown key '{key}'. {hint}")


def _keys(subject: str, entry: Any, known: Sequence[str]) -> dict[str, Any]:
    keys = dict(entry) if isinstance(entry, Mapping) else {"shape": entry}
    _require_known(subject, keys, known)
    if "shape" in keys:
        keys["shape"] = parse_shape(subject, keys["shape"])
    return keys


def parse_shape(subject: str, given: Any) -> Shape:
    if isinstance(given, str):
        given = [word for word in re.split(r"[\s,]+", given.strip().strip("()[]")) if word]
    if not isinstance(given, list | tuple):
        raise ExportError(f'{subject} needs a shape such as "(b, l_t, 80)", got {type(given)}')
    axes: list[str | int] = []
    for word in map(str, given):
        if not re.fullmatch(r"[bB]|[lLmM]_\w+|[1-9][0-9]*", word, re.ASCII):
            raise ExportError(
                f"{subject} has the axis '{word}'. Write each axis as b, a length such as l_t, a "
                "size that is never padded such as m_c, or a number."
            )
        axes.append(int(word) if word.isdecimal() else word[0].lower() + word[1:])
    if axes.count(BATCH) > 1 or (BATCH not in axes and any(map(is_length, axes))):
        raise ExportError(
            f"{subject} needs the batch axis b exactly once, got {format_shape(axes)}"
        )
    return tuple(axes)


def _tensor(name: str, value: Any, keep_doubles: bool) -> Tensor:
    with explained(f"the example of '{name}' is not a tensor", "Pass a tensor, array or list."):
        tensor = torch.as_tensor(value).detach().cpu()
    return tensor.float() if tensor.dtype == torch.float64 and not keep_doubles else tensor


def _input(name: str, entry: Any, example: Tensor | None) -> Input:
    subject = f"input '{name}'"
    keys = _keys(subject, entry, [field.name for field in fields(Input)][1:])
    derive, default = keys.get("derive"), keys.get("default")
    if derive is not None and derive not in _DERIVED_DTYPES:
        raise ExportError(f"{subject} can derive {', '.join(_DERIVED_DTYPES)}, got '{derive}'")
    if derive == "lengths":
        keys["shape"] = (BATCH,)
    if "shape" not in keys:
        raise ExportError(f'{subject} needs a shape, as in {{"shape": "(b, l_t)"}}')
    count = sum(map(is_length, keys["shape"]))
    if (derive in MASKS and count == 0) or (derive == "positions" and count != 1):
        raise ExportError(f"{subject} derives {derive}, so it needs a shape such as (b, l_t)")
    if derive is not None:
        implied: object = _DERIVED_DTYPES[derive]
    elif example is not None:
        implied = example.dtype
    elif default is not None:
        implied = torch.as_tensor(default).dtype
    else:
        raise ExportError(f"`example` lacks '{name}'. Give one item, without the batch axis.")
    keys["dtype"] = dtype_name(keys.get("dtype", implied), subject)
    if derive == "additive_mask" and "float" not in keys["dtype"]:
        raise ExportError(f"{subject} holds minus infinity on padding, so it needs a float dtype")
    if keys.get("range") not in (None, "any"):
        keys["range"] = _range(subject, keys["range"])
    with explained(f"{subject} has a bad pad or default", "Give numbers that fit its dtype."):
        for key in {"pad", "default"} & keys.keys():
            keys[key] = torch.as_tensor(keys[key], dtype=getattr(torch, keys["dtype"])).tolist()
    return Input(name, **keys)


def _range(subject: str, given: Any) -> tuple[float, float | str]:
    match given:
        case (int() | float() as low, int() | float() as high) if low <= high:
            return low, high
        case (0, str(label)) if is_length(label):
            return 0, label
    raise ExportError(
        f'the range of {subject} must be (LOW, HIGH), (0, "l_NAME") or "any", got {given!r}'
    )


def _with_counted_length(tensor: Input, labels: Sequence[str]) -> Input:
    if tensor.derive != "lengths" or tensor.of in labels:
        return tensor
    if tensor.of is None and len(labels) == 1:
        return replace(tensor, of=labels[0])
    raise ExportError(f"input '{tensor.name}' needs `of` to name one of: {', '.join(labels)}")


def _length(label: str, keys: Any, example: int) -> Length:
    if not isinstance(keys, Mapping) or "max" not in keys:
        raise ExportError(f'{label} needs its longest size: lengths={{"{label}": {{"max": N}}}}')
    _require_known(f"length {label}", keys, [field.name for field in fields(Length)])
    shortest, longest = keys.get("min", 1), keys["max"]
    if not (isinstance(shortest, int) and isinstance(longest, int) and 1 <= shortest <= longest):
        raise ExportError(f"{label} needs integers with 1 <= min <= max, got {dict(keys)}")
    if not shortest <= example <= longest:
        raise ExportError(
            f"the example has {label}={example}, outside {shortest} to {longest}. "
            "Change the example or the bounds."
        )
    step = keys.get("multiple_of", 1)
    if not isinstance(step, int) or step < 1:
        raise ExportError(f"the multiple_of of {label} must be a whole number, got {step!r}")
    if any(size % step for size in (keys.get("min", step), longest, example)):
        raise ExportError(
            f"the min, the max and the example of {label} must all be multiples of {step}."
        )
    length = Length(**keys)
    _require_overflow_form(label, length)
    return length


def _require_overflow_form(label: str, length: Length) -> None:
    """The server judges the numbers. A slip in the form should not cost a compile."""
    overflow, ends, window = length.overflow or "reject", length.keep_ends, length.window
    if overflow not in _OVERFLOWS:
        raise ExportError(f"the overflow of {label} must be one of: {', '.join(_OVERFLOWS)}")
    is_pair = isinstance(ends, list | tuple) and [type(end) for end in ends] == [int, int]
    if ends is not None and not (is_pair and overflow in ("keep_head", "keep_tail")):
        raise ExportError(
            f"the keep_ends of {label} must be two counts, as in (1, 1), and go with the overflow "
            "keep_head or keep_tail"
        )
    if window is None and overflow != "windows":
        return
    if overflow != "windows" or not isinstance(window, Mapping) or "max_total" not in window:
        raise ExportError(
            f'windows of {label} need both "overflow": "windows" and '
            '"window": {"overlap": N, "align": N, "max_total": N}'
        )
    _require_known(f"the window of {label}", window, ("overlap", "align", "max_total"))


def _output_length(label: str, keys: Any, labels: Sequence[str]) -> OutputLength:
    if not isinstance(keys, Mapping) or list(keys) not in (["formula"], ["from_output"]):
        raise ExportError(f"no input has {label}, so it takes either `formula` or `from_output`")
    if "formula" in keys:
        formulas.evaluate(keys["formula"], dict.fromkeys(labels, 1009))
    return OutputLength(**keys)


def _outputs(given: Any) -> dict[str, dict[str, Any]]:
    if isinstance(given, Mapping):
        known = ("shape", "wire_name")
        return {name: _keys(f"output '{name}'", entry, known) for name, entry in given.items()}
    return {name: {} for name in ([given] if isinstance(given, str) else given or ())}
