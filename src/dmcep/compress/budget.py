"""How much accuracy compression may cost. `dmcep.eval.worse` decides when that is exceeded."""

from dataclasses import dataclass, replace

from dmcep.core.config import check_range
from dmcep.eval.losses import ClassDrop, Drop, Losses
from dmcep.eval.worse import AccuracyLimits, ClassVerdict, accuracy_checks, class_verdict

_SHARED = ("map50", "class_ap", "class_recall", "false_alarms", "class_false_alarms", "chance")


@dataclass(frozen=True)
class Budget:
    max_drop: float = AccuracyLimits.map50_95
    """Points of mAP50-95. The keys in `_SHARED` mean what they mean in `AccuracyLimits`."""
    class_ap: float = AccuracyLimits.class_ap
    class_recall: float = AccuracyLimits.class_recall
    degraded: float = 3.0
    """Points of mAP50-95 under each degradation."""
    int8: float = 0.3
    """What the INT8 step may cost before QAT is tried. Pruning leaves half as much unspent."""
    map50: float = AccuracyLimits.map50
    false_alarms: float = AccuracyLimits.false_alarms
    class_false_alarms: float = AccuracyLimits.class_false_alarms
    chance: float = AccuracyLimits.chance

    def __post_init__(self) -> None:
        check_range(self, -100, 100, "max_drop")
        check_range(self, 0.01, 100, "class_ap", "class_recall", "degraded", "int8")
        check_range(self, 0, 10_000, *_SHARED)

    @property
    def limits(self) -> AccuracyLimits:
        return AccuracyLimits(**{x: getattr(self, x) for x in _SHARED}).allowing(self.max_drop)

    def verdict(self, drop: ClassDrop | None, class_count: int) -> ClassVerdict:
        return class_verdict(drop, class_count, self.limits)

    def breach(
        self, comparison: Losses, degraded: dict[str, Drop], margin: float = 0
    ) -> str | None:
        """The first bound that is broken, with `margin` points held back from `max_drop`."""
        limits = replace(self.limits, map50_95=self.max_drop - margin)
        overall, *others = accuracy_checks(comparison, limits)
        if overall.failed:
            points = comparison.map50_95.points
            return f"loses {points:.2f} points, and {limits.map50_95:.2f} are allowed"
        if failed := next((each for each in others if each.failed), None):
            return f"is worse in {failed}"
        for name, each in degraded.items():
            if each.exceeds(self.degraded * max(self.max_drop, 1), among=len(degraded)):
                return f"loses {each.points:.1f} points under {name.replace('_', ' ')}"
        return None

    def margin(self, drop: Drop, before_int8: bool) -> float:
        """What a choice on `val` holds back, so that the budget also holds on unseen frames."""
        allowed = max(self.max_drop, 0)
        return min(drop.error, allowed / 2) + (
            min(self.int8, allowed * 0.3) / 2 if before_int8 else 0
        )
