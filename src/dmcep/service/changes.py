"""What has changed since an earlier trip. A defect is gone only if its place was looked at."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dmcep.service.position import spans
from dmcep.service.position.drift import MOST_DRIFT_M, Drift, Ruler, find_drift
from dmcep.service.results import UNRECOGNISED, Alarm, Coverage, Finding, Summary

_SAME_SLEEPER_M, _SAME_SIDE_M = 0.25, 0.1
_LEAST_TO_JUDGE, _LEAST_SHARE = 5, 0.3
"""Where both trips have so many defects, this share of them must match. Fewer do by chance."""


@dataclass(frozen=True)
class _Rail:
    """One rail on one trip."""

    coverage: list[Coverage]
    findings: list[Finding]
    """Those with a chainage, in its order, with the unrecognised fasteners."""
    chainage_m: np.ndarray

    @property
    def counted(self) -> Coverage:
        return max(self.coverage, key=lambda each: len(each.seats_m))

    @property
    def is_placed(self) -> bool:
        return not any(each.misplaced for each in self.coverage)

    def near(self, at_m: float, reach_m: float) -> list[Finding]:
        first, last = np.searchsorted(self.chainage_m, [at_m - reach_m, at_m + reach_m])
        return self.findings[first:last]

    def defects_within(self, other: "_Rail") -> int:
        seen_m = spans.joined(np.concatenate([each.inspected_m for each in other.coverage]))
        places_m = [x.chainage_m or 0 for x in self.findings if x.score is not None]
        return sum(spans.covers(seen_m, at_m, at_m) for at_m in places_m)


def compared(new: Summary, old: Summary) -> Summary:
    """`new` with a `change` for each finding, and with those of `old` that it does not have."""
    previous: dict[int, Finding] = {}
    gone: set[int] = set()
    alarms = []
    for before in _rails(old):
        own = before.coverage[0]
        rails = [rail for rail in _rails(new) if _same_rail(rail.coverage[0], own)]
        if not rails:
            alarms.append(_no_such_rail(own))
        for now in rails:
            drift = _drift(before, now)
            if not _is_credible(drift, before, now):
                alarms.append(_not_lined_up(own))
                continue
            new_m, doubts_m = drift.carried(before.chainage_m)
            previous |= {id(a): b for a, b in _matches(before, now, new_m, doubts_m)}
            if before.is_placed and now.is_placed:
                places = zip(before.findings, new_m, doubts_m, strict=True)
                gone |= {id(each) for each, *place in places if _was_looked_for(each, now, *place)}
    persisting = {id(each) for each in previous.values()}

    def changed(each: Finding) -> Finding:
        before = previous.get(id(each))
        return replace(each, change="persisting" if before else "new", previous=before)

    return replace(
        new,
        findings=[changed(each) for each in new.findings or ()],
        unrecognised=[changed(each) for each in new.unrecognised],
        earlier=[
            replace(x, change="gone" if id(x) in gone else "not_seen_again")
            for x in old.findings or ()
            if id(x) not in persisting
        ],
        alarms=[*new.alarms, *alarms, *_unplaced(new, old)],
    )


def _rails(summary: Summary) -> Iterator[_Rail]:
    for key in dict.fromkeys((each.run, each.rail) for each in summary.coverage):
        findings = [
            x for x in summary.listed if (x.run, x.rail) == key and x.chainage_m is not None
        ]
        findings.sort(key=lambda each: each.chainage_m or 0)
        coverage = [each for each in summary.coverage if (each.run, each.rail) == key]
        yield _Rail(coverage, findings, np.array([each.chainage_m for each in findings], float))


def _same_rail(one: Coverage, other: Coverage) -> bool:
    return one.rail == other.rail and (one.line == other.line or None in (one.line, other.line))


def _same_side(one: Finding, other: Finding) -> bool:
    a, b = one.right_of_rail_m, other.right_of_rail_m
    return a is None or b is None or a * b > 0 or abs(a - b) < _SAME_SIDE_M


def _alike(one: Finding, other: Finding) -> bool:
    same_class = one.name == other.name or one.reviewed_name == other.reviewed_name
    return same_class and one.zone == other.zone and _same_side(one, other)


def _drift(old: _Rail, new: _Rail) -> Drift:
    rulers = [Ruler.of(np.empty(0), 1, 1)] * 2
    one, other = old.counted, new.counted
    if one.pitch_m and other.pitch_m and len(one.seats_m) and len(other.seats_m):
        rulers = [Ruler.of(x.seats_m, x.pitch_m or 1, one.pitch_m) for x in (one, other)]
    candidates = [
        (np.array([x.chainage_m for x in old.near(at_m, MOST_DRIFT_M) if _alike(x, each)]), at_m)
        for each, at_m in zip(new.findings, new.chainage_m.tolist(), strict=True)
        if each.score is not None
    ]
    return find_drift(rulers[0], rulers[1], candidates)


def _is_credible(drift: Drift, old: _Rail, new: _Rail) -> bool:
    comparable = min(old.defects_within(new), new.defects_within(old))
    return comparable < _LEAST_TO_JUDGE or len(drift.anchors_m) > _LEAST_SHARE * comparable


def _matches(
    old: _Rail, new: _Rail, carried_m: np.ndarray, doubts_m: np.ndarray
) -> Iterator[tuple[Finding, Finding]]:
    """New and old, the nearest first. Each is used once."""
    pairs = [
        (abs((each.chainage_m or 0) - at_m), each, before)
        for before, at_m, doubt_m in zip(old.findings, carried_m, doubts_m, strict=True)
        for each in new.near(at_m, _SAME_SLEEPER_M + doubt_m)
        if _alike(each, before)
    ]
    used: set[int] = set()
    for _, each, before in sorted(pairs, key=lambda pair: pair[0]):
        if id(each) not in used and id(before) not in used:
            used |= {id(each), id(before)}
            yield each, before


def _was_looked_for(old: Finding, now: _Rail, at_m: float, doubt_m: float) -> bool:
    for each in now.near(at_m, _SAME_SLEEPER_M + doubt_m):
        # One of its class was matched with a neighbour, but might as well be this one.
        if _alike(each, old) or (each.name == UNRECOGNISED and _same_side(each, old)):
            return False
    reach_m = old.length_m / 2 + doubt_m
    # Where several cameras share a rail, each may see only its own part of it.
    cameras = [x for x in now.coverage if x.camera == old.camera] or now.coverage
    return all(
        spans.covers(each.inspected_m, at_m - reach_m, at_m + reach_m)
        and (not each.names or old.reviewed_name in each.names)
        for each in cameras
    )


def _named(rail: Coverage) -> str:
    line = f" of line {rail.line}" if rail.line else ""
    return (f"rail {rail.rail}" if rail.rail else "the unnamed rail") + line


def _no_such_rail(old: Coverage) -> Alarm:
    return Alarm(
        "against",
        f"This trip has no camera on {_named(old)}, so what {old.run} found there is not seen "
        "again. If the names differ, correct `line` and `cameras` with --config or "
        "--against-config.",
    )


def _not_lined_up(old: Coverage) -> Alarm:
    return Alarm(
        "against",
        f"On {_named(old)}, too few findings match those of {old.run} to line the trips up, so "
        "none is called persisting or gone. Check that both cover this rail, and that their "
        f"chainages agree to {MOST_DRIFT_M:g} m.",
    )


def _unplaced(*trips: Summary) -> Sequence[Alarm]:
    count = sum(x.chainage_m is None for trip in trips for x in trip.findings or ())
    message = (
        f"{count} findings have no chainage, and cannot be compared. This trip's are called new, "
        "and the old trip's not seen again."
    )
    return [Alarm("against", message)] * bool(count)
