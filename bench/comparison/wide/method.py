"""Chooses each contender's best setting, checks its answers, then times all of them in rounds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median

from comparison.contender import UnavailableError
from comparison.rounds import in_turn, race
from comparison.wide.items import Item, trial


@dataclass(frozen=True)
class Effort:
    trial_passes: int
    # There are at least this many rounds, and more until they have taken this long.
    rounds: int
    seconds: float


EFFORTS = {
    "quick": Effort(trial_passes=1, rounds=2, seconds=1),
    "standard": Effort(trial_passes=2, rounds=4, seconds=4),
    "thorough": Effort(trial_passes=4, rounds=12, seconds=20),
}


@dataclass(frozen=True, eq=False)
class Setting:
    """Both calls raise UnavailableError if the runtime fails."""

    title: str
    seconds: Callable[[Sequence[Item]], float]
    # The worst element's error against eager PyTorch, over the largest element.
    error: Callable[[Sequence[Item]], float]


@dataclass(frozen=True)
class Contender:
    settings: Sequence[Setting]
    tolerance: float


@dataclass
class Result:
    setting: str
    error: float
    # Items per second: in each setting's trial, and in each round.
    trials: dict[str, float]
    # Why each setting that might have been faster was passed over.
    refused: dict[str, str]
    rates: list[float] = field(default_factory=list)

    @property
    def rate(self) -> float:
        return median(self.rates)


def measure(
    contenders: Mapping[str, Contender], items: Sequence[Item], effort: Effort
) -> dict[str, Result]:
    """Raises UnavailableError if one has no setting that gives the right answers."""
    entered = {title: _enter(title, c, items, effort) for title, c in contenders.items()}
    index, spent = 0, 0.0
    while index < effort.rounds or spent < effort.seconds:
        for setting, result in in_turn(list(entered.values()), index):
            seconds = setting.seconds(items)
            result.rates.append(len(items) / seconds)
            spent += seconds
        index += 1
    return {title: result for title, (_, result) in entered.items()}


def _enter(
    title: str, contender: Contender, items: Sequence[Item], effort: Effort
) -> tuple[Setting, Result]:
    tried, refused = trial(items), {}

    def rate(setting: Setting) -> float:
        try:
            return len(tried) / setting.seconds(tried)
        except UnavailableError as error:
            refused[setting.title] = str(error)
            return 0.0

    rates = race(contender.settings, rate, effort.trial_passes)
    trials = {setting.title: rate for setting, rate in rates.items()}
    for setting in sorted(filter(rates.get, rates), key=rates.__getitem__, reverse=True):
        if (error := setting.error(items)) <= contender.tolerance:
            return setting, Result(setting.title, error, trials, refused)
        refused[setting.title] = f"its answers are off by {error:.1e}"
    reasons = "; ".join(f"with {setting}, {why}" for setting, why in refused.items())
    raise UnavailableError(f"{title} failed: {reasons}")
