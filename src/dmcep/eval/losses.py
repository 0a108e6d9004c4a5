"""What one model loses against another on the same frames, and how sure that is."""

import math
from dataclasses import dataclass
from statistics import NormalDist

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Drop:
    """A loss in points, with its standard error by a paired bootstrap over frames."""

    points: float
    error: float
    interval95: tuple[float, float]
    before: float = 0
    after: float = 0
    """The two models' figures: in points, or for false alarms their numbers."""

    def exceeds(self, bound: float, among: int = 1, chance: float = math.inf) -> bool:
        """Over `bound`, and too large to be chance at 5%, when it is one of `among` tests.

        No more than `chance` points are put down to chance. NaN exceeds every bound.
        """
        noise = min(NormalDist().inv_cdf(1 - 0.05 / among) * self.error, chance)
        return not self.points <= max(bound, noise) + _ROUNDING


@dataclass(frozen=True)
class ClassDrop:
    objects: int
    ap: Drop
    recall: Drop
    false_alarms: Drop | None = None


@dataclass(frozen=True)
class Losses:
    """Recall and false alarms are at the thresholds that ship."""

    map50_95: Drop
    map50: Drop
    recall: Drop
    false_alarms: Drop | None
    """Added ones, per 100 of the labelled objects and the first model's false alarms together.
    None where the first model's are not known."""
    classes: dict[str, ClassDrop]
    unlabelled: dict[str, Drop | None]
    """The classes that have no objects in the split, each with its false alarms."""


@dataclass(frozen=True)
class Comparison(Losses):
    confident: int
    """The original's detections that score at least 0.5."""
    confident_lost: int
    """Those that the other model does not report. This needs no labels."""
