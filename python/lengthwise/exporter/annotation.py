"""What a module takes and returns, and its text form, model.yaml."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Literal

import yaml

BATCH = "b"

# Each axis is BATCH, the label of a length such as "l_tok", or a fixed size.
Shape = tuple[str | int, ...]


@dataclass(frozen=True)
class Input:
    """Fields are the keys of model.yaml, in the order written. None leaves a key out."""

    name: str
    dtype: str
    shape: Shape
    range: tuple[int, int] | None = None
    pad: int | None = None
    default: int | None = None
    derive: Literal["mask", "positions", "offsets"] | None = None
    # The length that offsets add up. Their shape follows from it, and is left empty.
    of: str | None = None


@dataclass(frozen=True)
class Output:
    name: str
    dtype: str
    shape: Shape


@dataclass(frozen=True)
class Length:
    max: int


@dataclass(frozen=True)
class Batching:
    max_elements: int | None = None
    # Promises that empty rows, and cells past the last offset, change no real row's output.
    spare_rows: bool | None = None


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

    def to_yaml(self, module_file: str) -> str:
        lines = [f"# {line}" for remark in self.remarks for line in remark.splitlines()]
        lines += ["format: 1", f"module: {module_file}", "inputs:"]
        lines += [f"  - {_one_line(tensor)}" for tensor in self.inputs]
        lines += ["outputs:"]
        lines += [f"  - {_one_line(tensor)}" for tensor in self.outputs]
        lines += ["lengths:"]
        lines += [f"  {label}: {_one_line(length)}" for label, length in self.lengths.items()]
        if self.layout != "padded":
            lines += [f"layout: {self.layout}"]
        if self.batching != Batching():
            lines += [f"batching: {_one_line(self.batching)}"]
        return "\n".join(lines) + "\n"


def _one_line(entry: Input | Output | Length | Batching) -> str:
    keys = {key: value for key, value in asdict(entry).items() if value is not None}
    if keys.get("derive") == "offsets":
        del keys["shape"]
    return yaml.safe_dump(keys, default_flow_style=True, sort_keys=False, width=1000).strip()
