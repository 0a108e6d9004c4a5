"""Where fasteners are due in a frame: in lanes beside the rail, and in rows at a steady pitch.

All lengths are fractions of the frame.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from dmcep.core.config import check_range

Box = tuple[float, float, float, float]
_LANE_REACH, _ROW_REACH = 0.6, 0.6
"""How far a faulty part's centre may lie from its fastener's, in the fastener's sizes."""
_SURELY_SEEN = 0.25
"""A place is due once its centre is this many of its lengths inside the frame."""


@dataclass(frozen=True)
class Pattern:
    regular: str
    """The class of a whole, sound fastener."""
    seated: tuple[str, ...]
    """The classes that are found at fasteners' places, and so tell where those are."""
    loose: tuple[str, ...]
    """Those that lie anywhere, such as debris. One that is too rare to tell is in neither list."""
    along: Literal["x", "y"]
    """The image's axis on which the rail runs."""
    centre: float
    """Where the middle of the lanes usually lies."""
    lanes: tuple[float, ...]
    """Each one's distance from that middle."""
    width: float
    length: float
    pitch: float | None = None
    """None if frames show one row each, or the rows are not evenly spaced."""
    longest_pitch: float | None = None
    in_every_frame: bool = False
    zoom: tuple[float, float] = (0.0, 1000.0)
    """The limits of a sound fastener's size, as a multiple of `width`."""
    least_score: float = 0.0
    """A less confident detection does not count as having recognised a fastener."""
    most_holes: float = 1.0
    least_agreement: float = -1.0
    least_structure: float = -1.0
    """These three are limits for a fastener's own part of the frame. Snow leaves it smooth."""

    def __post_init__(self) -> None:
        pitches = ("pitch", "longest_pitch") if self.pitch is not None else ()
        if not self.lanes or (self.pitch is None) != (self.longest_pitch is None):
            raise ValueError("`fasteners` is incomplete. Export the bundle again.")
        check_range(self, 1e-9, 2, "width", "length", *pitches)

    @property
    def distinctive(self) -> bool:
        """One object in each frame might be no more than how the data set was picked."""
        return len(self.lanes) > 1 or self.pitch is not None

    def in_strip(self, tile: Sequence[float] | None) -> "Pattern":
        """In fractions of a longer frame, of whose width and height one `tile` has these shares."""
        if tile is None:
            return self
        share = tile["xy".index(self.along)]
        pitch, longest = (x and x * share for x in (self.pitch, self.longest_pitch))
        return replace(self, length=self.length * share, pitch=pitch, longest_pitch=longest)

    def shows_whole(self, along: float) -> bool:
        # The middle of a box that the edge cuts lies further in than its fastener's.
        return 0.46 * self.length <= along <= 1 - 0.46 * self.length

    def box(self, across: float, along: float) -> Box:
        """A fastener's box, cut to the frame."""
        a, c = _cut(across - self.width / 2), _cut(across + self.width / 2)
        b, d = _cut(along - self.length / 2), _cut(along + self.length / 2)
        return (a, b, c, d) if self.along == "y" else (b, a, d, c)


class Seen(NamedTuple):
    """A detection or a label."""

    name: str
    score: float
    across: float
    along: float
    width: float


@dataclass
class Place:
    lane: int
    across: float
    along: float
    seen: list[Seen] = field(default_factory=list)


def as_seen(names: Sequence[str], scores: np.ndarray, boxes: np.ndarray, along: str) -> list[Seen]:
    rows = (boxes if along == "y" else boxes[:, [1, 0, 3, 2]]).tolist()
    return [
        Seen(name, score, (a + c) / 2, (b + d) / 2, c - a)
        for name, score, (a, b, c, d) in zip(names, scores.tolist(), rows, strict=True)
    ]


def zoom(pattern: Pattern, seen: Sequence[Seen]) -> float:
    """How large the sound fasteners are, as a multiple of their usual size."""
    widths = [x.width for x in seen if x.name == pattern.regular and x.score >= pattern.least_score]
    return _median(widths) / pattern.width if widths else 1.0


def due_places(pattern: Pattern, seen: Sequence[Seen], to_the_edges: bool = False) -> list[Place]:
    """Each place that is due, given those that were recognised, with what was seen there.

    An unseen row that the frame's edge may cut is left to the next frame, unless `to_the_edges`.
    """
    anchors = [x for x in seen if x.name in pattern.seated and x.score >= pattern.least_score]
    if not anchors:
        return []
    scale = min(max(zoom(pattern, seen), 0.7), 1.4)
    width, length = scale * pattern.width, scale * pattern.length
    lanes = _lanes(pattern, anchors, scale)
    in_lane = [x for x in anchors if min(abs(x.across - at) for at in lanes) < _LANE_REACH * width]
    apart = 0.6 * scale * pattern.pitch if pattern.pitch else _ROW_REACH * length
    rows = _with_unseen_rows(pattern, rows_of(in_lane, apart), scale, to_the_edges)
    places = [Place(lane, at, row) for row in rows for lane, at in enumerate(lanes)]
    for each in seen:
        if each.name not in pattern.loose:
            beside, lane = min([(abs(at - each.across), index) for index, at in enumerate(lanes)])
            beyond, row = min([(abs(at - each.along), index) for index, at in enumerate(rows)])
            if beside < _LANE_REACH * width and beyond < _ROW_REACH * length:
                places[row * len(lanes) + lane].seen.append(each)
    return places


def rows_of(seen: Sequence[Seen], apart: float) -> list[float]:
    """Where the rows lie. Of two that are less than `apart`, the more confident stands."""
    rows: list[float] = []
    for each in sorted(seen, key=lambda x: (-x.score, -x.width)):
        if all(abs(each.along - row) > apart for row in rows):
            rows.append(each.along)
    return sorted(rows)


def _lanes(pattern: Pattern, anchors: Sequence[Seen], scale: float) -> list[float]:
    """Where the lanes lie. The rail moves across the frame as the car sways."""
    offsets, reach = [scale * each for each in pattern.lanes], _LANE_REACH * scale * pattern.width
    proposals = [each.across - offset for each in anchors for offset in offsets]
    backed = [[x for x in proposals if abs(x - proposal) < reach] for proposal in proposals]
    best = max(backed, key=lambda group: (len(group), -abs(group[0] - pattern.centre)))
    return [_median(best) + offset for offset in offsets]


def _with_unseen_rows(
    pattern: Pattern, rows: list[float], scale: float, to_the_edges: bool
) -> list[float]:
    if not pattern.pitch or not pattern.longest_pitch:
        return rows
    pitch, filled = scale * pattern.pitch, rows[:1]
    for start, end in pairwise(rows):
        count = max(round((end - start) / pitch), 1)
        filled += [start + (end - start) * step / count for step in range(1, count + 1)]
    longest = pitch if to_the_edges else scale * pattern.longest_pitch
    inset = 0 if to_the_edges else _SURELY_SEEN * scale * pattern.length
    before, after = (int((room - inset) // longest) for room in (rows[0], 1 - rows[-1]))
    return [
        *(rows[0] - pitch * step for step in range(before, 0, -1)),
        *filled,
        *(rows[-1] + pitch * step for step in range(1, after + 1)),
    ]


def _median(values: list[float]) -> float:
    """For a handful, NumPy's takes many times as long, and `statistics` is slow to import."""
    ordered = sorted(values)
    return (ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2


def _cut(fraction: float) -> float:
    return 0.0 if fraction < 0 else 1.0 if fraction > 1 else fraction
