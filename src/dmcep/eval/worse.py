"""The one definition of "worse", for `compress`, `gate` and `bench`.

A model is worse when mAP50-95 falls by more than its limit, or when any other figure passes its
limit by more than chance explains. A small split makes almost any loss look like chance, so chance
excuses only so much.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Literal

from dmcep.eval.losses import ClassDrop, Drop, Losses

Status = Literal["passed", "failed", "not judged"]
ClassVerdict = Literal["held", "failed", "too few examples to tell", "not judged"]
NO_OBJECTS = "the split has no object of it"
_ONE_SIDED_95 = 1.645
_FALSE_ALARMS_PER_MISS = 4
"""As in F2, by which the thresholds are chosen."""


@dataclass(frozen=True)
class AccuracyLimits:
    map50_95: float = 1.0
    """Points that may be lost, like the next three."""
    map50: float = 1.0
    class_ap: float = 3.0
    class_recall: float = 2.0
    """Half of it bounds the mean recall, which shows a loss that is spread over many classes."""
    false_alarms: float = 5.0
    """That may be added, in the unit of `Losses.false_alarms`, like the next."""
    class_false_alarms: float = 15.0
    chance: float = 10.0
    """The most points that chance excuses. With 0, every limit applies to the measured value."""

    def allowing(self, max_drop: float) -> "AccuracyLimits":
        """With `max_drop` for mAP50-95. One above 1 loosens the other limits in proportion."""
        scaled = {x.name: getattr(self, x.name) * max(max_drop, 1) for x in fields(AccuracyLimits)}
        return replace(AccuracyLimits(**scaled), map50_95=max_drop)


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    detail: str

    @property
    def failed(self) -> bool:
        return self.status == "failed"

    def __str__(self) -> str:
        return f"{self.name}: {self.detail}"


def passed_if(name: str, passed: bool, detail: str) -> Check:
    return Check(name, "passed" if passed else "failed", detail)


def accuracy_checks(losses: Losses, limits: AccuracyLimits) -> Iterator[Check]:
    """The second model is worse than the first if any of these has failed."""
    yield _points("mAP50-95", losses.map50_95, limits.map50_95, 1, chance=0)
    for name, drop in losses.classes.items():
        yield from _class_checks(name, drop, len(losses.classes), limits)
    for name, alarms in losses.unlabelled.items():
        yield Check(f"class {name}", "not judged", NO_OBJECTS)
        if alarms and (flood := _class_alarms(name, alarms, len(losses.classes), limits)).failed:
            yield flood
    yield _points("mAP50", losses.map50, limits.map50, 3, limits.chance)
    yield _points("mean recall", losses.recall, limits.class_recall / 2, 3, limits.chance)
    if losses.false_alarms:
        yield _alarms("false alarms", losses.false_alarms, limits.false_alarms, 3, limits.chance)


def class_verdict(drop: ClassDrop | None, classes: int, limits: AccuracyLimits) -> ClassVerdict:
    """For one of `classes`. Held needs evidence too, so a small class may read as neither."""
    if drop is None:
        return "not judged"
    if any(each.failed for each in _class_checks("", drop, classes, limits)):
        return "failed"
    # With no loss seen in n objects the bootstrap has no spread, yet 3 in n could be lost.
    enough = drop.objects >= math.ceil(300 / limits.class_recall)
    bounded = (drop.ap, limits.class_ap), (drop.recall, limits.class_recall)
    sure = all(each.points + _ONE_SIDED_95 * each.error <= bound for each, bound in bounded)
    return "held" if enough and sure else "too few examples to tell"


def _class_checks(
    name: str, drop: ClassDrop, classes: int, limits: AccuracyLimits
) -> Iterator[Check]:
    yield _points(f"AP of {name}", drop.ap, limits.class_ap, 2 * classes, limits.chance)
    yield _points(f"recall of {name}", drop.recall, limits.class_recall, 2 * classes, limits.chance)
    if drop.false_alarms:
        yield _class_alarms(name, drop.false_alarms, classes, limits)


def _class_alarms(name: str, drop: Drop, classes: int, limits: AccuracyLimits) -> Check:
    limit = limits.class_false_alarms
    return _alarms(f"false alarms of {name}", drop, limit, 2 * classes, limits.chance)


def _points(name: str, drop: Drop, limit: float, among: int, chance: float) -> Check:
    change = f"{0 - drop.points:+.2f}; limit {0 - limit:+.3g} points"
    detail = f"{drop.before:.2f} to {drop.after:.2f} ({change})"
    return _check(name, drop, limit, among, chance, detail)


def _alarms(name: str, drop: Drop, limit: float, among: int, chance: float) -> Check:
    detail = f"{drop.before:.0f} to {drop.after:.0f} ({drop.points:+.1f}; limit +{limit:g} per 100)"
    return _check(name, drop, limit, among, _FALSE_ALARMS_PER_MISS * chance, detail)


def _check(name: str, drop: Drop, limit: float, among: int, chance: float, detail: str) -> Check:
    # A limit below 0 asks for a gain, which no allowance for chance may water down.
    worse = drop.exceeds(limit, among, chance if limit >= 0 else -math.inf)
    excused = not worse and drop.exceeds(limit, chance=0)
    return passed_if(name, not worse, detail + ", which chance explains" * excused)
