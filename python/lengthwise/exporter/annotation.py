"""What a module takes and returns, and its text form, model.yaml."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

import yaml

from lengthwise.exporter.report import Layout, Mixing

# Of model.yaml and graph.json. A model.yaml that names no graph is of format 1.
FORMAT = 2
BATCH = "b"
# What each kind of mask holds on real cells, and on padding.
MASKS = {"mask": (1, 0), "padding_mask": (0, 1), "additive_mask": (0, -math.inf)}
# In a packed batch. A bound lets CUDA kernels index in 32 bits.
MOST_CELLS = 2**18

# Each axis is BATCH, a label such as "l_tok" or "m_channels", or a fixed size.
Shape = tuple[str | int, ...]


@dataclass(frozen=True)
class Input:
    """Fields are the keys of model.yaml, in the order written. None leaves a key out."""

    name: str
    dtype: str
    shape: Shape
    # Inclusive, except that a length's label as the upper end means "below that length".
    range: tuple[float, float | str] | Literal["any"] | None = None
    # A number, or nested lists shaped like the fixed axes.
    pad: Any = None
    default: float | None = None
    # One of MASKS, or positions, lengths, offsets or shared.
    derive: str | None = None
    # The length that the last three count. The shape of offsets is left empty.
    of: str | None = None
    wire_name: str | None = None


@dataclass(frozen=True)
class Output:
    name: str
    dtype: str
    shape: Shape
    wire_name: str | None = None
    # What the model's library applies to get scores, and the names along the last axis.
    activation: str | None = None
    labels: Sequence[str] | None = None
    # How many entries of a sparse embedding the library keeps.
    max_active: int | None = None


@dataclass(frozen=True, kw_only=True)
class Length:
    """Of an input. The exporter passes the last three on to the server unread."""

    min: int | None = None
    max: int
    multiple_of: int | None = None
    overflow: str | None = None
    keep_ends: Sequence[int] | None = None
    window: Mapping[str, int] | None = None

    @property
    def shortest(self) -> int:
        return self.min or self.multiple_of or 1

    def nearest(self, size: int) -> int:
        """The least legal size from `size` on, or else the longest."""
        return min(max(size + -size % (self.multiple_of or 1), self.shortest), self.max)


@dataclass(frozen=True)
class OutputLength:
    """A length that no input has. Exactly one field is set."""

    formula: str | None = None
    from_output: str | None = None


@dataclass(frozen=True)
class Batching:
    max_elements: int | None = None
    # Promises that empty rows, and cells past the last offset, change no real row's output.
    spare_rows: bool | None = None
    max_rows: int | None = None
    mixing: Mixing | None = None


@dataclass(frozen=True)
class Annotation:
    """Inputs are in the order that forward() takes them, outputs in the order it returns them."""

    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    lengths: Mapping[str, Length]
    # Lines of comment that head the file.
    remarks: tuple[str, ...] = ()
    # Shapes stay as the caller sees them: packed, [b, l_x, ...] reaches the module as [total, ...].
    layout: Layout = "padded"
    batching: Batching = Batching()
    output_lengths: Mapping[str, OutputLength] = field(default_factory=dict)
    # For the server's checks, which otherwise go by the outputs' dtypes: of a batch against its
    # rows alone, and of the package against the references.
    tolerance: float | None = None
    reference_tolerance: float | None = None
    # model.yaml's sections of these names, for a published model.
    source: Mapping[str, str] = field(default_factory=dict)
    text: Mapping[str, Any] = field(default_factory=dict)
    image: Mapping[str, Any] = field(default_factory=dict)
    audio: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        """Undoes `dataclasses.asdict` and a trip through JSON."""
        return cls(
            inputs=tuple(Input(**_with_tuples(keys)) for keys in saved["inputs"]),
            outputs=tuple(Output(**_with_tuples(keys)) for keys in saved["outputs"]),
            lengths={label: Length(**keys) for label, keys in saved["lengths"].items()},
            remarks=tuple(saved["remarks"]),
            layout=saved["layout"],
            batching=Batching(**saved["batching"]),
            output_lengths={k: OutputLength(**v) for k, v in saved["output_lengths"].items()},
            tolerance=saved["tolerance"],
            reference_tolerance=saved.get("reference_tolerance"),
            **{key: saved.get(key, {}) for key in ("source", "text", "image", "audio")},
        )

    @property
    def shapes(self) -> list[Shape]:
        return [tensor.shape for tensor in self.inputs]

    def to_yaml(self, *modules: str) -> str:
        return format_yaml(self.keys(modules), self.remarks)

    def keys(self, modules: Sequence[str]) -> dict[str, Any]:
        """Those of model.yaml."""
        check = {"tolerance": self.tolerance, "reference_tolerance": self.reference_tolerance}
        lengths: dict[str, Length | OutputLength] = {**self.lengths, **self.output_lengths}
        keys = {
            "format": FORMAT if any(name.endswith(".json") for name in modules) else 1,
            "module": modules[0] if len(modules) == 1 else list(modules),
            "source": _OneLine(self.source),
            "inputs": list(map(_given, self.inputs)),
            "outputs": list(map(_given, self.outputs)),
            "lengths": {label: _given(length) for label, length in lengths.items()},
            "layout": self.layout if self.layout != "padded" else None,
            "batching": _given(self.batching),
            "check": _OneLine({key: value for key, value in check.items() if value}),
            "text": copy.deepcopy(dict(self.text)),
            "image": _OneLine(self.image),
            "audio": _OneLine(self.audio),
        }
        return {key: value for key, value in keys.items() if value}


def format_yaml(keys: Mapping[str, Any], remarks: Sequence[str] = ()) -> str:
    head = "".join(f"# {line}\n" for remark in remarks for line in remark.splitlines())
    return head + yaml.dump(keys, None, _Dumper, sort_keys=False, width=math.inf)


class _OneLine(dict[str, Any]):
    pass


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_representer(
    _OneLine, lambda dumper, keys: dumper.represent_mapping(dumper.DEFAULT_MAPPING_TAG, keys, True)
)
# In double quotes, so that a prompt's spaces and line breaks stay in sight.
_Dumper.add_representer(
    str,
    lambda dumper, text: dumper.represent_scalar(
        dumper.DEFAULT_SCALAR_TAG, text, None if text.isprintable() else '"'
    ),
)


def is_length(axis: str | int) -> bool:
    return isinstance(axis, str) and axis.startswith("l_")


def wire_name(tensor: Input | Output) -> str:
    return tensor.wire_name or tensor.name


def _with_tuples(keys: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(v) if isinstance(v, list) and key != "pad" else v for key, v in keys.items()}


def _given(entry: Input | Output | Length | OutputLength | Batching) -> _OneLine:
    keys = _OneLine({key: value for key, value in asdict(entry).items() if value is not None})
    if keys.get("derive") == "offsets":
        del keys["shape"]
    return keys
