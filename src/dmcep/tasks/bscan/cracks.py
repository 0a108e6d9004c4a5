"""On which side of a bolt hole a crack lies, by the geometric moments of its echoes."""

import itertools
from typing import Literal, NamedTuple

import cv2
import numpy as np

from dmcep.tasks.bscan.echoes import Echoes
from dmcep.vision.instrument import PROBES

Side = Literal["upper", "lower", "horizontal"]
BOLT_HOLE = "bolt_hole"
"""The class whose findings have a side."""
_MARGIN_PX, _BRIDGED_PX, _LEAST_PX = 3, 3, 12
_BONDED = 1.5
"""A stroke that is so much longer than its partner runs on into a crack."""


class _Stroke(NamedTuple):
    x: np.ndarray
    y: np.ndarray


def crack_side(echoes: Echoes, box: np.ndarray) -> Side | None:
    """`box` holds the hole and its crack. None if their echoes cannot be told apart.

    An upper crack's centre lies further from that of the hole's stroke along the rail than in
    depth, and a lower crack's the other way round.
    """
    x1, y1, x2, y2 = (box + _MARGIN_PX * np.array([-1, -1, 1, 1])).round().astype(int).tolist()
    near = echoes.between(x1, x2)
    forward, backward, flat = (_strokes(near, PROBES.index(name), y1, y2) for name in "GHI")
    if not (forward and backward and flat):
        return None

    def asymmetry(hole: tuple[_Stroke, ...]) -> float:
        """A hole is an A: a forward stroke on the left, a flat top, and a backward stroke."""
        left, right, top = hole
        middle = (left.x.max() + right.x.min()) / 2
        gaps = middle - top.x.mean(), left.y.min() - top.y.mean(), right.y.min() - top.y.mean()
        return float(np.abs(gaps).sum() + 100 * (left.x.mean() > right.x.mean()))

    hole = min(itertools.product(forward, backward, flat), key=asymmetry)
    cracks = [
        (each, own)
        for strokes, own in zip((forward, backward, flat), hole, strict=True)
        for each in strokes
        if each is not own
    ]
    short, long = sorted(hole[:2], key=lambda stroke: np.ptp(stroke.y))
    if np.ptp(long.y) > _BONDED * np.ptp(short.y):
        beyond = long.y > short.y.max()
        if beyond.any() and not beyond.all():
            parts = (_Stroke(long.x[mask], long.y[mask]) for mask in (beyond, ~beyond))
            cracks.append((next(parts), next(parts)))
    if not cracks:
        return None
    crack, own = max(cracks, key=lambda pair: len(pair[0].x))
    # A stroke's mean is its first moments over the zeroth (equation 5).
    along, down = np.abs(np.mean(crack, 1) - np.mean(own, 1))
    return "horizontal" if own is hole[2] else "upper" if along > down else "lower"


def _strokes(echoes: Echoes, probe: int, top: int, bottom: int) -> list[_Stroke]:
    own = (echoes.probe == probe) & (echoes.y >= top) & (echoes.y < bottom)
    x, y = echoes.x[own], echoes.y[own] - top
    mask = np.zeros((bottom - top, echoes.width), np.uint8)
    mask[y, x] = 1
    # A stroke is broken where a ping was lost.
    bridged = cv2.dilate(mask, np.ones((_BRIDGED_PX, _BRIDGED_PX), np.uint8))
    patches = cv2.connectedComponents(bridged)[1][y, x]
    large = np.flatnonzero(np.bincount(patches) >= _LEAST_PX)
    return [_Stroke(x[patches == each], y[patches == each]) for each in large]
