"""What normal looks like to a model. A bundle carries it, and the car holds each frame to it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dmcep.core.boxes import Labels
from dmcep.core.fastener_fit import fit_pattern
from dmcep.core.fasteners import Pattern, as_seen, due_places, zoom
from dmcep.core.figures import survey
from dmcep.core.health import (
    LEAST_FRAMES,
    Bounds,
    learn_bounds,
    other_light,
    ratio_limit,
    usual_limit,
)
from dmcep.core.preprocess import Frame

_ZOOM_FACTOR = 1.25
"""Training scales frames by up to a fifth."""
_HOLES_MARGIN, _AGREEMENT_FACTOR, _STRUCTURE_FACTOR, _SCORE_FACTOR = 0.25, 5, 1.6, 2
"""How far a fastener's limits lie from its usual figures, at the least."""


@dataclass(frozen=True)
class Normal:
    frames: int
    """How many frames of `val` it was learned from."""
    bounds: Bounds
    fasteners: Pattern | None = None


def learn_normal(
    names: Sequence[str], frames: Callable[[], Iterable[Frame]], labels: Sequence[Labels]
) -> Normal | None:
    """All that does not depend on the weights. `labels` are in fractions of the frame."""
    if (bounds := learn_bounds(frames())) is None:
        return None
    pattern = fit_pattern(names, labels)
    return Normal(
        len(labels), bounds, pattern and _with_limits(pattern, bounds, names, frames(), labels)
    )


def with_confidence(
    normal: Normal,
    names: Sequence[str],
    thresholds: np.ndarray,
    found: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]],
) -> Normal:
    """With the score that this model gives a fastener that it knows.

    `found` has each frame's boxes in fractions, their scores and their classes.
    """
    if (pattern := normal.fasteners) is None:
        return normal
    best = []
    for boxes, scores, classes in found:
        kept = scores >= thresholds[classes]
        seen = as_seen([names[x] for x in classes[kept]], scores[kept], boxes[kept], pattern.along)
        whole = (x for x in due_places(pattern, seen) if x.seen and pattern.shows_whole(x.along))
        best += [max(each.score for each in place.seen) for place in whole]
    if len(best) < LEAST_FRAMES:
        return normal
    least = max(ratio_limit(best, -1, _SCORE_FACTOR), 0)
    return replace(normal, fasteners=replace(pattern, least_score=round(least, 4)))


def _with_limits(
    pattern: Pattern,
    bounds: Bounds,
    names: Sequence[str],
    frames: Iterable[Frame],
    labels: Sequence[Labels],
) -> Pattern:
    rng, zooms = np.random.default_rng(0), []
    by_light: dict[int, list[dict[str, float]]] = {}
    for frame, each in zip(frames, labels, strict=True):
        kinds = [names[x] for x in each.classes]
        seen = as_seen(kinds, np.ones(len(kinds)), each.boxes, pattern.along)
        zooms.append(zoom(pattern, seen))
        whole = (x for x in due_places(pattern, seen) if x.seen and pattern.shows_whole(x.along))
        if bounds.likeness and (boxes := [pattern.box(x.across, x.along) for x in whole]):
            for light, changed in enumerate([frame, *other_light(frame, rng)]):
                by_light.setdefault(light, []).extend(
                    map(survey(changed, bounds.likeness).within, boxes)
                )
    low, high = (round(ratio_limit(zooms, x, _ZOOM_FACTOR), 4) for x in (-1, 1))
    pattern = replace(pattern, zoom=(low, high))
    if len(by_light.get(0, ())) < LEAST_FRAMES:
        return pattern
    holes = usual_limit([x["holes"] for x in by_light[0]], 1, _HOLES_MARGIN)

    def least(figure: str, factor: float) -> float:
        columns = ([x[figure] for x in figures] for figures in by_light.values())
        return float(f"{min(ratio_limit(each, -1, factor) for each in columns):.4g}")

    return replace(
        pattern,
        most_holes=round(holes, 4),
        least_agreement=least("agreement", _AGREEMENT_FACTOR),
        least_structure=least("structure", _STRUCTURE_FACTOR),
    )
