"""How much accuracy compression may cost. All bounds are in points."""

import math
from dataclasses import dataclass
from typing import Literal

from dmcep.benchmarks.compare import ClassDrop, Comparison, Drop
from dmcep.core.config import check_range

Verdict = Literal["held", "failed", "too few examples to tell"]
_ONE_SIDED_95 = 1.645


@dataclass(frozen=True)
class Budget:
    max_drop: float = 1.0
    """Of mAP50-95."""
    class_ap: float = 3.0
    class_recall: float = 2.0
    """At the thresholds that ship."""
    degraded: float = 3.0
    """Of mAP50-95 under each degradation."""
    int8: float = 0.3
    """What the INT8 step may cost before QAT is tried. Pruning leaves half as much unspent."""

    def __post_init__(self) -> None:
        check_range(self, -100, 100, "max_drop")
        check_range(self, 0.01, 100, "class_ap", "class_recall", "degraded", "int8")

    def verdict(self, drop: ClassDrop, class_count: int) -> Verdict:
        """Failed and held both need evidence, so a small set reads as neither."""
        bounded = (
            (drop.ap, self._scaled(self.class_ap)),
            (drop.recall, self._scaled(self.class_recall)),
        )
        if any(each.exceeds(bound, among=2 * class_count) for each, bound in bounded):
            return "failed"
        # With no loss seen in n objects the bootstrap has no spread, yet 3 in n could be lost.
        enough = drop.objects >= math.ceil(300 / bounded[1][1])
        sure = all(each.points + _ONE_SIDED_95 * each.error <= bound for each, bound in bounded)
        return "held" if enough and sure else "too few examples to tell"

    def breach(
        self, comparison: Comparison, degraded: dict[str, Drop], margin: float = 0
    ) -> str | None:
        """The first bound that is broken, with `margin` points held back from `max_drop`."""
        if (points := comparison.map50_95.points) > self.max_drop - margin:
            return f"loses {points:.2f} points, and {self.max_drop - margin:.2f} are allowed"
        for name, drop in comparison.classes.items():
            if self.verdict(drop, len(comparison.classes)) == "failed":
                return (
                    f"{name} loses {drop.ap.points:.1f} of AP, {drop.recall.points:.1f} of recall"
                )
        for name, each in degraded.items():
            if each.exceeds(self._scaled(self.degraded), among=len(degraded)):
                return f"loses {each.points:.1f} points under {name.replace('_', ' ')}"
        return None

    def margin(self, drop: Drop, before_int8: bool) -> float:
        """What a choice on `val` holds back, so that the budget also holds on unseen frames."""
        allowed = max(self.max_drop, 0)
        return min(drop.error, allowed / 2) + (
            min(self.int8, allowed * 0.3) / 2 if before_int8 else 0
        )

    def _scaled(self, bound: float) -> float:
        """A looser overall budget loosens the other bounds with it."""
        return bound * max(self.max_drop, 1)
