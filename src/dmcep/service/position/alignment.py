"""Checks the frames' positions against their pictures: the fasteners must line up."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from dmcep.core.sequences import runs
from dmcep.service.position.findings import ALONG
from dmcep.service.position.placing import Places
from dmcep.service.position.track import Track
from dmcep.service.results import Alarm
from dmcep.tasks.track.fasteners import Pattern

_FITS, _MISFITS, _CONTRADICTS = 0.08, 0.15, 0.25
"""Shares of the pitch."""
_PAIRS_POOLED, _LEAST_PAIRS, _NEARLY_ALL = 9, 4, 0.85
_OPPOSITE = {"bottom": "top", "top": "bottom", "left": "right", "right": "left"}
_REMEDY = "`dmcep report RUN --config FILE` then places this run again."


@dataclass(frozen=True)
class Alignment:
    places: Places
    """For objects. A frame that faces an unknown way has a place, but what it shows has none."""
    stretches: np.ndarray
    """For each frame, a number that changes where the pictures contradict the position."""
    rows: dict[int, list[float]]
    """By frame, its rows of recognised fasteners, as fractions in the direction of travel."""
    pitch: float | None = None
    """This line's, as a fraction of the frame."""
    alarms: Sequence[Alarm] = ()

    def seats_m(self) -> np.ndarray:
        """The chainages of `rows`, sorted. One that two frames show is there twice."""
        frames = np.array([index for index, rows in self.rows.items() for _ in rows], int)
        fractions = np.array([at for rows in self.rows.values() for at in rows])
        seats_m = self.places.along(frames, fractions[:, None])[:, 0]
        return np.sort(seats_m[np.isfinite(seats_m)])


def align(
    track: Track, records: Sequence[dict[str, Any]], patterns: Sequence[Pattern | None]
) -> Alignment:
    """`patterns` has one for each frame."""
    places, (axis, sign) = track.places, ALONG[track.ahead]
    stretches = np.zeros(len(records), int)
    pattern = next((x for x in reversed(patterns) if x and x.pitch), None)
    if not pattern or not pattern.pitch or not np.isfinite(places.chainage_m).any():
        return Alignment(places, stretches, {})
    if pattern.along != "xy"[axis]:
        edges = " or ".join(edge for edge, (other, _) in ALONG.items() if other != axis)
        message = (
            f"The rail does not run towards the image's {track.ahead} edge, so findings have no "
            f"chainage. Set `position.ahead` to {edges}. {_REMEDY}"
        )
        unplaced = replace(places, chainage_m=np.full(len(records), np.nan))
        return Alignment(unplaced, stretches, {}, None, [Alarm("ahead", message)])

    order, rows = np.argsort(places.numbers, kind="stable").tolist(), {}
    for index in order:
        seen = {at for _, at, kinds in records[index].get("places", ()) if kinds}
        whole = sorted(0.5 + sign * (at - 0.5) for at in seen if pattern.shows_whole(at))
        if whole and track.frames[index]["fate"] == "inspected":
            rows[index] = whole
    spacings = [b - a for each in rows.values() for a, b in pairwise(each)]
    steps = [each / max(round(each / pattern.pitch), 1) for each in spacings]
    pitch = float(np.median(steps)) if len(steps) >= _LEAST_PAIRS else pattern.pitch

    first, second = np.array([*pairwise(rows)], int).reshape(-1, 2).T
    advance = (places.chainage_m[second] - places.chainage_m[first]) / places.length_m[first]
    near = (places.numbers[second] - places.numbers[first] == 1) & (np.abs(advance) < 1.5)
    first, second, advance = first[near], second[near], advance[near]

    def misfit(end: int, start: int, way: int) -> np.ndarray:
        """Between the nearest rows of each two frames, in pitches from a whole number."""
        apart = [rows[b][start] - rows[a][end] for a, b in zip(first, second, strict=True)]
        pitches = (advance + way * np.array(apart)) / pitch
        return np.asarray(np.abs(pitches - pitches.round()))

    stated, reversed_ = misfit(-1, 0, 1), misfit(0, -1, -1)
    stretches[second[stated > _CONTRADICTS]] = 1
    stretches[order] = stretches[order].cumsum()
    # Without an overlap, a wrong frame length can look the same.
    backward = _lasting((reversed_ < _FITS) & (stated > _MISFITS) & (np.abs(advance) < 0.95))
    chainage_m, alarms = places.chainage_m.copy(), []
    # A run of such pairs reaches as far as the frames of the other pairs.
    after = np.append(-np.inf, places.numbers[second] - 1)
    before = np.append(places.numbers[first] + 1, np.inf)
    for start, end in runs(backward):
        chainage_m[(places.numbers > after[start]) & (places.numbers < before[end])] = np.nan
    if backward.any():
        message = (
            f"From frame {track.frames[first[backward][0]]['name']}, the fasteners line up only if "
            "the camera faces the other way, so findings there have no chainage. Check "
            f"`position.ahead`, which may be {_OPPOSITE[track.ahead]}. {_REMEDY}"
        )
        alarms.append(Alarm("ahead", message))
    elif len(stated) >= _PAIRS_POOLED and np.mean(stated > _MISFITS) > 0.5:
        message = (
            "The fasteners of neighbouring frames do not line up, so findings may be misplaced or "
            "listed twice. Under `position`, check `frame_length_m`, `ahead`, and "
            f"`metres_per_frame` or the log. {_REMEDY}"
        )
        alarms.append(Alarm("alignment", message))
    return Alignment(replace(places, chainage_m=chainage_m), stretches, rows, pitch, alarms)


def _lasting(votes: np.ndarray) -> np.ndarray:
    """Those in any window in which nearly all are true."""
    if len(votes) < _LEAST_PAIRS:
        return np.zeros_like(votes)
    window = np.ones(min(_PAIRS_POOLED, len(votes)))
    return np.convolve(np.convolve(votes, window, "valid") >= _NEARLY_ALL * len(window), window) > 0
