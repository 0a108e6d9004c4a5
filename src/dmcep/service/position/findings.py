"""Joins the sightings of one object in overlapping frames into one finding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dmcep.service.position.placing import Places

_SLACK_M = 0.05
"""How far the position of two frames may disagree."""
_EDGE = 0.003
ALONG = {"bottom": (1, 1), "top": (1, -1), "right": (0, 1), "left": (0, -1)}
"""For each `position.ahead`: the image's axis of travel, and its sign."""


@dataclass(frozen=True)
class Sightings:
    """Columns, one row for each detection."""

    frames: np.ndarray
    names: Sequence[str]
    scores: np.ndarray
    boxes: np.ndarray


def objects(
    seen: Sightings, places: Places, ahead: str, stretches: np.ndarray
) -> Iterator[list[tuple[int, float]]]:
    """For each object, the row and the chainage of each of its sightings, the best first.

    `stretches` numbers each frame. Only frames of one stretch are surely placed against each other.
    """
    axis, sign = ALONG[ahead]
    along, across = seen.boxes[:, axis::2], seen.boxes[:, 1 - axis :: 2].tolist()
    span_m = np.sort(places.along(seen.frames, 0.5 + sign * (along - 0.5)))
    whole = (np.abs(along[:, 0]) > _EDGE) & (along[:, 1] < 1 - _EDGE)
    merit, middle_m = (whole + seen.scores).tolist(), span_m.mean(1).tolist()
    spans, frames = span_m.tolist(), seen.frames.tolist()
    stretch = stretches[seen.frames].tolist()

    def same_object(row: int, group: list[int]) -> bool:
        first = group[0]
        (a, b), (c, d) = across[row], across[first]
        return (
            seen.names[row] == seen.names[first]
            and stretch[row] == stretch[first]
            and min(b, d) - max(a, c) > 0.3 * min(b - a, d - c)
            and all(frames[row] != frames[other] for other in group)
        )

    groups: list[list[int]] = []
    near: list[list[int]] = []
    for row in np.argsort(span_m[:, 0], kind="stable").tolist():  # Unplaced ones come last, alone.
        near = [group for group in near if spans[group[0]][1] + _SLACK_M >= spans[row][0]]
        if group := next((each for each in near if same_object(row, each)), None):
            group.append(row)
        else:
            groups.append([row])
            near.append(groups[-1])
    for group in groups:
        yield [(row, middle_m[row]) for row in sorted(group, key=lambda row: -merit[row])]
