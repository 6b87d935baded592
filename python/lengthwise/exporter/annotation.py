"""What a module takes and returns, and its text form, model.yaml."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

import yaml

BATCH = "b"

# Each axis is BATCH, a label such as "l_tok" or "m_channels", or a fixed size.
Shape = tuple[str | int, ...]


@dataclass(frozen=True)
class Input:
    """Fields are the keys of model.yaml, in the order written. None leaves a key out."""

    name: str
    dtype: str
    shape: Shape
    range: tuple[float, float] | Literal["any"] | None = None
    # A number, or nested lists shaped like the fixed axes.
    pad: Any = None
    default: float | None = None
    derive: Literal["mask", "positions", "lengths", "offsets"] | None = None
    # The length that lengths and offsets count. The shape of offsets is left empty.
    of: str | None = None
    wire_name: str | None = None


@dataclass(frozen=True)
class Output:
    name: str
    dtype: str
    shape: Shape
    wire_name: str | None = None


@dataclass(frozen=True, kw_only=True)
class Length:
    """Of an input. The exporter passes the last three on to the server unread."""

    min: int | None = None
    max: int
    overflow: str | None = None
    keep_ends: Sequence[int] | None = None
    window: Mapping[str, int] | None = None

    @property
    def shortest(self) -> int:
        return self.min or 1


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


@dataclass(frozen=True)
class Annotation:
    """Inputs are in the order that forward() takes them, outputs in the order it returns them."""

    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    lengths: Mapping[str, Length]
    # Lines of comment that head the file.
    remarks: tuple[str, ...] = ()
    # Shapes stay as the caller sees them: packed, [b, l_x, ...] reaches the module as [total, ...].
    layout: Literal["padded", "packed"] = "padded"
    batching: Batching = Batching()
    output_lengths: Mapping[str, OutputLength] = field(default_factory=dict)
    # For the server's check, which otherwise goes by the outputs' dtypes.
    tolerance: float | None = None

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
        )

    @property
    def shapes(self) -> list[Shape]:
        return [tensor.shape for tensor in self.inputs]

    def to_yaml(self, module_file: str) -> str:
        lines = [f"# {line}" for remark in self.remarks for line in remark.splitlines()]
        lines += ["format: 1", f"module: {module_file}", "inputs:"]
        lines += [f"  - {_one_line(tensor)}" for tensor in self.inputs]
        lines += ["outputs:"]
        lines += [f"  - {_one_line(tensor)}" for tensor in self.outputs]
        lengths: dict[str, Length | OutputLength] = {**self.lengths, **self.output_lengths}
        if lengths:
            lines += ["lengths:"]
            lines += [f"  {label}: {_one_line(length)}" for label, length in lengths.items()]
        if self.layout != "padded":
            lines += [f"layout: {self.layout}"]
        if self.batching != Batching():
            lines += [f"batching: {_one_line(self.batching)}"]
        if self.tolerance is not None:
            lines += [f"check: {{tolerance: {self.tolerance}}}"]
        return "\n".join(lines) + "\n"


def is_length(axis: str | int) -> bool:
    return isinstance(axis, str) and axis.startswith("l_")


def wire_name(tensor: Input | Output) -> str:
    return tensor.wire_name or tensor.name


def _with_tuples(keys: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(v) if isinstance(v, list) and key != "pad" else v for key, v in keys.items()}


def _one_line(entry: Input | Output | Length | OutputLength | Batching) -> str:
    keys = {key: value for key, value in asdict(entry).items() if value is not None}
    if keys.get("derive") == "offsets":
        del keys["shape"]
    return yaml.safe_dump(keys, default_flow_style=True, sort_keys=False, width=1000).strip()
