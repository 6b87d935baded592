"""How long the measurements take."""

from dataclasses import dataclass, replace

from comparison.models import Sizes


@dataclass(frozen=True)
class Effort:
    # How many times as long each turn is, and how many times as many rounds there are.
    turns: float
    rounds: float
    # How often a setting that stays among the faster ones is tried.
    trial_passes: int

    def scale(self, sizes: Sizes) -> Sizes:
        return replace(
            sizes,
            checked=round(sizes.checked * max(1, self.turns)),
            lengths=max(2, round(sizes.lengths * self.turns)),
            peak=round(sizes.peak * self.turns),
            lone=round(sizes.lone * self.turns),
            trace=round(sizes.trace * self.turns),
            longest_seconds=sizes.longest_seconds * self.turns,
            core_rounds=max(1, round(sizes.core_rounds * self.rounds)),
            served_rounds=max(1, round(sizes.served_rounds * self.rounds)),
        )


EFFORTS = {
    "quick": Effort(turns=0.5, rounds=0.3, trial_passes=1),
    "standard": Effort(turns=1, rounds=1, trial_passes=2),
    "thorough": Effort(turns=4, rounds=2, trial_passes=3),
}
