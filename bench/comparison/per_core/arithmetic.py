"""The rate at which one core multiplies and adds, from the program `arithmetic_rate`."""

import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from comparison import machine
from harness.paths import program

# Operations per second, by precision and instruction.
Rates = Mapping[tuple[str, str], float]


@dataclass(frozen=True)
class Limit:
    instruction: str
    operations_per_second: float
    # False if no instruction for the precision beats float32's, which then sets the limit.
    native: bool


def measure() -> Rates:
    with machine.one_core():
        output = subprocess.check_output([program("arithmetic_rate")], text=True)
    rows = (line.split(",") for line in output.splitlines())
    return {(precision, instruction): float(rate) for precision, instruction, rate in rows}


def limit(turns: Sequence[Rates], precision: str) -> Limit:
    """The fastest instruction that serves `precision`, by its median over the turns."""
    rates = {key: median(turn[key] for turn in turns) for key in turns[0]}
    best = max((key for key in rates if key[0] in (precision, "float32")), key=rates.__getitem__)
    return Limit(best[1], rates[best], native=best[0] == precision)
