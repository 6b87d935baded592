"""What an experiment reports."""

from collections.abc import Sequence
from dataclasses import dataclass

_MOST_GROWTH = 1.05


@dataclass(frozen=True)
class Finding:
    condition: str
    measured: str
    holds: bool


def level_memory(condition: str, resident_mib: Sequence[float]) -> Finding:
    half = len(resident_mib) // 2
    warm, late = max(resident_mib[: half + 1]), max(resident_mib[half:])
    measured = f"peak {warm:.0f} MiB in the first half, {late:.0f} in the second"
    return Finding(condition, measured, late <= _MOST_GROWTH * warm)
