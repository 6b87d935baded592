"""What an export made."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Mixing = Literal["padded", "equal_lengths", "alone"]
Layout = Literal["padded", "packed"]
Measure = Literal["cosine", "top label", "order"]

_MEANINGS: dict[Measure, str] = {
    "cosine": "has a mean cosine of {kept:.4f} with float32",
    "top label": "has the top label of float32 {kept:.1%} of the time",
    "order": "puts {kept:.1%} of pairs in the order of float32",
}


@dataclass(frozen=True)
class Loss:
    """What int8 costs one output: 1 minus the mean cosine, or the share that it changes."""

    output: str
    measure: Measure
    value: float
    limit: float
    samples: int

    def __str__(self) -> str:
        meaning = _MEANINGS[self.measure].format(kept=1 - self.value)
        return (
            f"on {self.samples} samples, '{self.output}' {meaning}, "
            f"a loss of {self.value:.2g} (limit {self.limit:g})"
        )


@dataclass(frozen=True)
class Quantization:
    """The outcome of int8.

    Attributes:
        loss: Of the output that is nearest to its limit.
        layers: How many are in int8.
        kept: The names of those that stay in float32, worst first.
    """

    loss: Loss
    layers: int
    kept: tuple[str, ...]

    def __str__(self) -> str:
        kept = "".join(f"\n  kept in float32: {name}" for name in self.kept)
        return (
            f"{self.layers} of {self.layers + len(self.kept)} layers are in int8: {self.loss}{kept}"
        )


@dataclass(frozen=True, kw_only=True)
class ExportReport:
    """The outcome of `lengthwise.export`.

    Attributes:
        folder: The model folder, for `lengthwise serve`.
        error: The package's worst error against the original module on each row alone, relative
            to the largest magnitude of that row's output. For int8 it is against the package itself
            on each row alone.
        masked: Whether the graph was changed to keep padding from reaching real cells.
        mixing: Which rows may share a batch: any (`padded`), those of `equal_lengths`, or none
            (`alone`). The answers are right in each case.
        notes: What the export also printed: why mixing or a length is limited, and which kernels
            were fastest on a GPU.
        quantization: For int8, what it cost.
        layout: Whether the rows of a batch are `padded` to one length, or `packed` end to end.
        why_padded: What kept the model from running packed, if that was tried.
    """

    folder: Path
    error: float
    masked: bool
    mixing: Mixing
    notes: tuple[str, ...]
    quantization: Quantization | None = None
    layout: Layout = "padded"
    why_padded: str | None = None
