"""What an experiment reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    condition: str
    measured: str
    holds: bool
