"""Finds the fasteners' pattern in labelled frames, if they have one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import fmean, median
from typing import Literal

import numpy as np

from dmcep.tasks.track.fasteners import Pattern, Seen, as_seen, due_places, rows_of
from dmcep.vision.boxes import Labels

_LEAST_ROWS, _LEAST_SPACINGS = 8, 4
_MOSTLY, _NEARLY_ALL = 0.7, 0.9
_STEADY = 0.15
"""How far a pitch, a fastener's width or a lane may vary and still be a pattern's."""
_AXES: tuple[Literal["x", "y"], ...] = "y", "x"


def fit_pattern(names: Sequence[str], labels: Sequence[Labels]) -> Pattern | None:
    """The pattern that explains the most labels, which are in fractions of the frame."""
    area = np.zeros(len(names))
    for each in labels:
        np.add.at(area, each.classes, (each.boxes[:, 2:] - each.boxes[:, :2]).prod(1))
    # A whole fastener is larger than its faulty parts, and more common.
    candidates = [index for index in np.argsort(-area)[:3].tolist() if area[index]]
    best, highest = None, 0.0
    seen = {along: [labels_as_seen(names, each, along) for each in labels] for along in _AXES}
    for kind in candidates:
        boxes = np.concatenate([each.boxes[each.classes == kind] for each in labels])
        for along in _AXES:
            sizes = (boxes[:, 2:] - boxes[:, :2])[:, :: 1 if along == "y" else -1]
            if pattern := _fit(names[kind], along, sizes, seen[along]):
                # Read sideways, the same labels still form lanes or a pitch, but not both.
                regularities = (len(pattern.lanes) > 1) + (pattern.pitch is not None)
                merit = _explained(pattern, seen[along]) * (1 + regularities)
                if merit > 1.1 * highest:
                    best, highest = pattern, merit
    return best


def labels_as_seen(names: Sequence[str], labels: Labels, along: str) -> list[Seen]:
    kinds = [names[x] for x in labels.classes]
    return as_seen(kinds, np.ones(len(kinds)), labels.boxes, along)


def _fit(
    regular: str, along: Literal["x", "y"], sizes: np.ndarray, frames: list[list[Seen]]
) -> Pattern | None:
    width, length = np.median(sizes, 0).tolist()
    if min(width, length) < 0.01 or np.mean(np.abs(sizes[:, 0] / width - 1) < _STEADY) < _MOSTLY:
        return None
    rows = [
        sorted((x for x in seen if abs(x.along - row) < length / 2), key=lambda x: x.across)
        for seen in frames
        for row in rows_of(seen, length / 2)
    ]
    ((count, _),) = Counter(
        len(row) for row in rows if any(x.name == regular for x in row)
    ).most_common(1) or [(0, 0)]
    if len(full := [row for row in rows if len(row) == count]) < _LEAST_ROWS:
        return None
    middles = [fmean(x.across for x in row) for row in full]
    lanes = []
    for lane in range(count):
        offsets = [(row[lane], row[lane].across - x) for row, x in zip(full, middles, strict=True)]
        whole = [offset for each, offset in offsets if each.name == regular]
        lanes.append(round(median(whole or [offset for _, offset in offsets]), 4))
    if any(right - left < width for left, right in pairwise(lanes)):
        return None
    labelled = Counter(each.name for seen in frames for each in seen)
    figures = round(median(middles), 4), tuple(lanes), round(width, 4), round(length, 4)
    draft = Pattern(regular, tuple(labelled), (), along, *figures)
    # Debris lies in a lane now and then, but seldom with a partner in each other lane.
    in_rows: Counter[str] = Counter()
    for seen in frames:
        places = due_places(draft, seen)
        for place in places:
            if all(other.seen for other in places if other.along == place.along):
                in_rows.update(each.name for each in place.seen)
    seated = sorted(name for name, total in labelled.items() if in_rows[name] >= _MOSTLY * total)
    if regular not in seated:
        return None
    loose = sorted(x for x in labelled.keys() - set(seated) if labelled[x] - in_rows[x] > 1)
    return _with_pitch(replace(draft, seated=tuple(seated), loose=tuple(loose)), frames)


def _with_pitch(pattern: Pattern, frames: list[list[Seen]]) -> Pattern:
    rows = [sorted({x.along for x in due_places(pattern, seen)}) for seen in frames]
    pattern = replace(pattern, in_every_frame=fmean(map(bool, rows)) >= _NEARLY_ALL)
    spacings = np.array([end - start for each in rows for start, end in pairwise(each)])
    if len(spacings) < _LEAST_SPACINGS:
        return pattern
    pitch = float(np.median(spacings))
    steady = spacings[np.abs(spacings / pitch - 1) < _STEADY]
    if len(steady) < _MOSTLY * len(spacings):
        return pattern
    longest = max(float(steady.max()), 1.06 * pitch)
    spaced = replace(pattern, pitch=round(pitch, 4), longest_pitch=round(longest, 4))
    return spaced if _explained(spaced, frames) else pattern


def _explained(pattern: Pattern, frames: list[list[Seen]]) -> float:
    """How many places have a label, or 0 if the pattern expects too many that have none."""
    due = (place for seen in frames for place in due_places(pattern, seen))
    places = [place for place in due if place.seen or pattern.shows_whole(place.along)]
    labelled = sum(bool(place.seen) for place in places)
    if not pattern.distinctive:
        regular = sum(any(x.name == pattern.regular for x in place.seen) for place in places)
        in_lane = sum(abs(place.across - pattern.centre) < pattern.width for place in places)
        if 2 * regular < len(frames) or in_lane < _NEARLY_ALL * len(places):
            return 0
    return labelled if labelled >= _NEARLY_ALL * len(places) else 0
