"""What an export made."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Mixing = Literal["padded", "equal_lengths", "alone"]


@dataclass(frozen=True, kw_only=True)
class ExportReport:
    """The outcome of `lengthwise.export`.

    Attributes:
        folder: The model folder, for `lengthwise serve`.
        error: The package's worst error against the original module on each row alone, relative
            to the largest magnitude of that row's output.
        masked: Whether the graph was changed to keep padding from reaching real cells.
        mixing: Which rows may share a batch: any (`padded`), those of `equal_lengths`, or none
            (`alone`). The answers are right in each case.
        notes: What the export also printed: why mixing is limited, or why a length is.
    """

    folder: Path
    error: float
    masked: bool
    mixing: Mixing
    notes: tuple[str, ...]
