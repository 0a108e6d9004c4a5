"""Whether a frame shows enough for an empty result to mean clean track."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, get_args

import cv2
import numpy as np

from dmcep.tasks.track.frame_statistics import Likeness, survey
from dmcep.vision.preprocess import Frame

LEAST_FRAMES = 8
"""Fewer say too little of how frames vary."""
DISAGREE = "gray and depth do not show the same scene"
_BELOW, _ABOVE = -1, 1
_SIGMAS, _POOLED_SIGMAS = 4.5, 2.0
_RARE = 0.05
_SMALLEST = 1e-6


class Check(NamedTuple):
    figure: str
    side: int
    cause: str
    margin: float
    """A learned limit lies at least this far from the usual value."""
    ratio: bool = False
    """The figure varies by factors, and `margin` is one."""


_WHITE = Check("white", _ABOVE, "the camera is saturated", 0.5)
_DULL = Check("contrast", _BELOW, "the picture is too dark or too dull", 1.35, True)
_HOLES = Check("holes", _ABOVE, "depth has too many holes", 0.15)
_FLAT = Check("depth_range", _BELOW, "depth is flat", 20, True)
_UPSIDE_DOWN, _SCALED = "depth is inverted or tilted", "the relief in depth has an unusual size"
_TURNED, _BLURRED = "the camera is turned, or the rail is hidden", "the picture is blurred"
_FIXED = (
    (_WHITE, 0.5),
    (_DULL._replace(cause="the camera is blind"), 4),
    (_HOLES._replace(cause="depth is mostly holes"), 0.5),
    (_FLAT, 1e-4),
)
"""These need no data. A model whose normal frames would fail one is not held to it."""
_LEARNED = (
    *(_WHITE, _DULL, _HOLES, _FLAT),
    # With a tenth less relief, the demo's model misses a third of the defects.
    *(Check("relief", side, _SCALED, 1.035, True) for side in (_BELOW, _ABOVE)),
    *(Check("bed", side, _UPSIDE_DOWN, 0.35) for side in (_BELOW, _ABOVE)),
    *(
        Check(figure, _BELOW, _TURNED, 1.65, True)
        for figure in ("straight_down", "straight_across")
    ),
    *(Check(figure, _BELOW, _BLURRED, 1.1, True) for figure in ("sharp_across", "sharp_down")),
    Check("agreement", _BELOW, DISAGREE, 2, True),
)
_TELLING = {"straight_down": 0.2, "straight_across": 0.2, "agreement": 0.1}
"""Where these figures are usually lower, frames have no way up, or streams no lines in common."""
_TURNED_IN_GRAY = 4
"""The margin where there is no depth: stains, joints and shadows add edges that cross the rail."""
LEARNED_CAUSES = frozenset(x.cause for x in _LEARNED) - {x.cause for x, _ in _FIXED}


@dataclass(frozen=True)
class Bounds:
    """The limits of each figure over normal frames."""

    least: dict[str, float]
    most: dict[str, float]
    likeness: Likeness | None = None
    least_pooled_agreement: float | None = None
    """For the median of neighbouring frames, which varies less than one frame does."""

    def limit(self, check: Check) -> float | None:
        return (self.most if check.side == _ABOVE else self.least).get(check.figure)


def fault(figures: Mapping[str, float], bounds: Bounds | None) -> str | None:
    """Why a frame cannot be inspected. Without `bounds`, by the fixed checks alone."""

    def beyond(check: Check, limit: float | None) -> bool:
        value = figures.get(check.figure)
        return limit is not None and value is not None and (value - limit) * check.side > 0

    for check, limit in _FIXED:
        if beyond(check, limit) and (not bounds or beyond(check, bounds.limit(check))):
            return check.cause
    return next((x.cause for x in _LEARNED if bounds and beyond(x, bounds.limit(x))), None)


def learn_bounds(frames: Iterable[Frame]) -> Bounds | None:
    """Bounds that hold these frames, also after harmless changes. None if they are too few."""
    rng = np.random.default_rng(0)
    plain, changed = [], []
    for frame in frames:
        plain.append(_figures(frame))
        changed.append([_figures(each) for each in (*other_light(frame, rng), _turned(frame))])
    # A few broken frames in a data set do not make broken frames normal.
    whole = [index for index, figures in enumerate(plain) if not fault(figures, None)]
    kept = whole if len(whole) >= (1 - _RARE) * len(plain) else range(len(plain))
    if len(kept) < LEAST_FRAMES:
        return None
    sets = [*zip(*([plain[index], *changed[index]] for index in kept), strict=True)]
    columns = {key: [[figures[key] for figures in each] for each in sets] for key in plain[0]}
    likeness = None
    if "holes" in columns:
        likeness = max(get_args(Likeness), key=lambda key: float(np.median(columns[key][0])))
        columns["agreement"] = columns[likeness]
    limits: dict[int, dict[str, float]] = {_BELOW: {}, _ABOVE: {}}
    for check in _LEARNED:
        values = columns.get(check.figure)
        if values and np.median(values[0]) > _TELLING.get(check.figure, -math.inf):
            limit = ratio_limit if check.ratio else usual_limit
            margin = _TURNED_IN_GRAY if check.cause == _TURNED and not likeness else check.margin
            loosest = max(check.side * limit(each, check.side, margin) for each in values)
            limits[check.side][check.figure] = float(f"{check.side * loosest:.4g}")
    pooled = None
    if "agreement" in limits[_BELOW]:
        lows = (usual_limit(each, _BELOW, 0.1, _POOLED_SIGMAS) for each in columns["agreement"])
        pooled = round(min(lows), 4)
    return Bounds(limits[_BELOW], limits[_ABOVE], likeness, pooled)


def usual_limit(
    values: Sequence[float] | np.ndarray, side: int, margin: float, sigmas: float = _SIGMAS
) -> float:
    """So many standard deviations from the median, judged by the tail on that side.

    The most extreme value is passed over, so that one freak cannot open the limit.
    """
    from statistics import NormalDist  # Opening a bundle imports this module, and must be quick.

    middle = float(np.median(values))
    away = np.sort((np.asarray(values) - middle) * side)
    rank = max(len(away) // 100, 2)
    by_tail = away[-rank] / NormalDist().inv_cdf(1 - rank / (len(away) + 1))
    by_body = 1.4826 * np.median(np.abs(away))
    return middle + side * max(sigmas * float(max(by_tail, by_body)), margin)


def ratio_limit(values: Sequence[float], side: int, factor: float) -> float:
    """`usual_limit` for a figure that varies by factors. It is at least `factor` from the median.

    Where values near 0 are usual, the lower limit is -1, which no figure falls below.
    """
    logs = np.log(np.maximum(values, _SMALLEST))
    limit = math.exp(min(usual_limit(logs, side, math.log(factor)), 80))
    return limit if limit > _SMALLEST or side == _ABOVE else -1.0


def _figures(frame: Frame) -> dict[str, float]:
    """With the agreement by each likeness, under its name."""
    if frame.depth is None:
        return survey(frame).figures
    by_likeness = {key: survey(frame, key).figures for key in get_args(Likeness)}
    return by_likeness["dark_walls"] | {key: x["agreement"] for key, x in by_likeness.items()}


def other_light(frame: Frame, rng: np.random.Generator) -> list[Frame]:
    """The frame at dusk, and slightly out of focus. A trip brings both, and a data set may not."""
    image = np.ascontiguousarray(frame.image)
    dusk = (image / np.float32(5) + rng.standard_normal(image.shape, np.float32)).round().clip(0)
    soft = cv2.GaussianBlur(image, (0, 0), 0.003 * max(image.shape))
    return [replace(frame, image=np.atleast_3d(x.astype(np.uint8))) for x in (dusk, soft)]


def _turned(frame: Frame) -> Frame:
    """As in a tight curve."""
    size = frame.image.shape[1::-1]
    turn = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), 1.5, 1)

    def turned(pixels: np.ndarray) -> np.ndarray:
        return cv2.warpAffine(pixels, turn, size, None, cv2.INTER_NEAREST, cv2.BORDER_REPLICATE)

    depth = None if frame.depth is None else turned(frame.depth)
    return replace(frame, image=np.atleast_3d(turned(frame.image)), depth=depth)
