"""Learns from `val` what normal looks like to a model."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from dmcep.core.sequences import spread
from dmcep.data.frames import FrameSet
from dmcep.eval.evaluate import Evaluation
from dmcep.export.fastener_fit import fit_pattern, labels_as_seen
from dmcep.tasks import task_of
from dmcep.tasks.track.fasteners import Pattern, Place, Seen, as_seen, due_places, zoom
from dmcep.tasks.track.frame_statistics import survey
from dmcep.tasks.track.health import (
    LEAST_FRAMES,
    Bounds,
    learn_bounds,
    other_light,
    ratio_limit,
    usual_limit,
)
from dmcep.tasks.track.normal import Normal
from dmcep.vision.boxes import Labels
from dmcep.vision.preprocess import Frame

_MOST_FRAMES = 200
_ZOOM_FACTOR = 1.25
"""Training scales frames by up to a fifth."""
_HOLES_MARGIN, _AGREEMENT_FACTOR, _STRUCTURE_FACTOR, _SCORE_FACTOR = 0.25, 5, 1.6, 2
"""How far a fastener's limits lie from its usual figures, at the least."""
_learned: WeakKeyDictionary[FrameSet, Normal | None] = WeakKeyDictionary()
"""What does not depend on the weights. `compress` writes many bundles from the same frames."""


def learn_normal(val: FrameSet, validation: Evaluation) -> Normal | None:
    """`validation` is the result on `val`. None for too few frames, or a task without it."""
    if "normal" not in task_of(val.spec).checks:
        return None
    if val not in _learned:
        _learned[val] = _from_frames(val, validation.names)
    if (normal := _learned[val]) is None or normal.fasteners is None:
        return normal
    return replace(normal, fasteners=_with_least_score(normal.fasteners, validation))


def _from_frames(val: FrameSet, names: Sequence[str]) -> Normal | None:
    chosen = spread(range(len(val)), _MOST_FRAMES)
    if (bounds := learn_bounds(map(val.frame, chosen))) is None:
        return None
    labels = [Labels(frame.to_fractions(x.boxes), x.classes) for frame, x in val.pick(chosen)]
    # Tiles lie all over the frame, so fasteners have no lanes in them.
    if pattern := None if val.spec.tile else fit_pattern(names, labels):
        pattern = _with_limits(pattern, bounds, names, map(val.frame, chosen), labels)
    return Normal(len(chosen), bounds, pattern)


def _with_least_score(pattern: Pattern, validation: Evaluation) -> Pattern:
    best = []
    for found in validation.detections:
        kept = found.scores >= validation.thresholds[found.classes]
        names = [validation.names[x] for x in found.classes[kept]]
        # An evaluation's boxes are in thousandths of the frame.
        seen = as_seen(names, found.scores[kept], found.boxes[kept] / 1000, pattern.along)
        best += [max(each.score for each in place.seen) for place in _whole(pattern, seen)]
    if len(best) < LEAST_FRAMES:
        return pattern
    return replace(pattern, least_score=round(max(ratio_limit(best, -1, _SCORE_FACTOR), 0), 4))


def _whole(pattern: Pattern, seen: Sequence[Seen]) -> list[Place]:
    return [x for x in due_places(pattern, seen) if x.seen and pattern.shows_whole(x.along)]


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
        seen = labels_as_seen(names, each, pattern.along)
        zooms.append(zoom(pattern, seen))
        boxes = [pattern.box(x.across, x.along) for x in _whole(pattern, seen)]
        if bounds.likeness and boxes:
            for light, changed in enumerate([frame, *other_light(frame, rng)]):
                by_light.setdefault(light, []).extend(
                    map(survey(changed, bounds.likeness).within, boxes)
                )
    low, high = (round(ratio_limit(zooms, x, _ZOOM_FACTOR), 4) for x in (-1, 1))
    pattern = replace(pattern, zoom=(low, high))
    if len(by_light.get(0, ())) < LEAST_FRAMES:
        return pattern
    holes = usual_limit([x["holes"] for x in by_light[0]], 1, _HOLES_MARGIN)
    streams_agree = "agreement" in bounds.least

    def least(figure: str, factor: float) -> float:
        columns = ([x[figure] for x in figures] for figures in by_light.values())
        return float(f"{min(ratio_limit(each, -1, factor) for each in columns):.4g}")

    return replace(
        pattern,
        most_holes=round(holes, 4),
        least_agreement=least("agreement", _AGREEMENT_FACTOR) if streams_agree else -1.0,
        least_structure=least("structure", _STRUCTURE_FACTOR),
    )
