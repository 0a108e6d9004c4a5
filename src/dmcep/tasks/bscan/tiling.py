"""A B-scan of any length: overlapping tiles, merged at their seams."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dmcep.core.errors import StreamError
from dmcep.tasks.bscan.cracks import BOLT_HOLE, crack_side
from dmcep.tasks.bscan.echoes import Echoes, planes
from dmcep.tasks.bscan.panes import corner_of
from dmcep.vision.detections import Detections
from dmcep.vision.instrument import Instrument
from dmcep.vision.preprocess import Frame
from dmcep.vision.spec import InputSpec

if TYPE_CHECKING:
    from dmcep.runtime.pipeline import Pipeline

OVERLAP = 0.2
"""Of a tile. A reflector of up to half that is seen whole, with its surroundings, in some tile."""
_SHARED, _NESTED = 0.3, 0.7


class _Seen(NamedTuple):
    box: np.ndarray
    score: float
    kind: int
    cut: bool
    """It reaches an edge of its tile beyond which the strip goes on."""


def tile(echoes: Echoes, instrument: Instrument, spec: InputSpec) -> Frame:
    """One tile. A shorter one is never stretched, since echoes are told by their slopes."""
    if echoes.width > (widest := instrument.width):
        raise StreamError(
            "image",
            f"is {echoes.width} pixels wide, and a labelled B-scan may have {widest}. Cut it into "
            "pieces, or correct `width` in the instrument profile.",
        )
    window = 0, 0, spec.width * echoes.width / widest, spec.height
    return Frame(planes(echoes, instrument, (spec.width, spec.height)), None, window)


def _detect_rail(detector: Pipeline, echoes: Echoes, instrument: Instrument) -> Detections:
    """In the strip's pixels. Only the tiles in flight are held, however long the strip is."""
    spec, names = detector.spec, detector.names
    width, margin = min(instrument.width, echoes.width), instrument.width * OVERLAP / 4
    count = 1 + int(np.ceil((echoes.width - width) / (width * (1 - OVERLAP))))
    starts = np.linspace(0, echoes.width - width, count).astype(int).tolist()
    tiles = (tile(echoes.between(start, start + width), instrument, spec) for start in starts)
    results = (
        detector.in_lanes(detector.detect_prepared, tiles)
        if echoes.width > 4 * instrument.width
        else (detector.detect_prepared([each])[0] for each in tiles)
    )
    merged: list[_Seen] = []
    open_from, capped = 0, False
    for number, found in enumerate(results):
        start, end, capped = starts[number], starts[number] + width, capped or found.capped
        found = found.scaled(instrument.width / spec.width, instrument.height / spec.height)
        before = range(open_from, open_from := len(merged))
        for box, score, kind in zip(found.boxes, found.scores, found.classes, strict=True):
            box = box + np.array([start, 0, start, 0], np.float32)
            cut_left = number > 0 and box[0] < start + margin
            cut_right = number < count - 1 and box[2] > end - margin
            # Half a reflector can look like anything, so the tile that shows it whole decides.
            if cut_left and box[2] < starts[number - 1] + width - 2 * margin:
                continue
            if cut_right and box[0] > starts[number + 1] + 2 * margin:
                continue
            seen = _Seen(box, float(score), int(kind), cut_left or cut_right)
            # Within one tile, a box inside another is a part of the same reflector.
            own = (i for i in range(open_from, len(merged)) if _same(merged[i], seen, _NESTED))
            same = next((i for i in before if _same(merged[i], seen, _SHARED)), next(own, None))
            if same is not None:
                seen, merged[same] = _joined(merged[same], seen), seen._replace(kind=-1)
            merged.append(seen)
    kept = sorted((each for each in merged if each.kind >= 0), key=lambda each: -each.score)
    return Detections(
        np.array([each.box for each in kept], np.float32).reshape(-1, 4),
        np.array([each.score for each in kept], np.float32),
        np.array([each.kind for each in kept], np.int64),
        capped,
        tuple(instrument.zone((each.box[1] + each.box[3]) / 2) for each in kept),
        tuple(crack_side(echoes, x.box) if names[x.kind] == BOLT_HOLE else None for x in kept),
    )


def detect_rails(detector: Pipeline, rails: list[Echoes], instrument: Instrument) -> Detections:
    """Each rail's detections, moved to its panes. The zone names the rail, as in `left head`."""
    found = [_detect_rail(detector, echoes, instrument) for echoes in rails]
    pairs = list(zip(instrument.rails, found, strict=True))
    boxes = [box + corner_of(box, instrument, rail) for rail, x in pairs for box in x.boxes]
    zones = [f"{rail} {zone}".lstrip() for rail, each in pairs for zone in each.zones]
    sides = [side for each in found for side in each.sides]
    scores = np.concatenate([each.scores for each in found])
    order = np.argsort(-scores, kind="stable")
    return Detections(
        np.array(boxes, np.float32).reshape(-1, 4)[order],
        scores[order],
        np.concatenate([each.classes for each in found])[order],
        any(each.capped for each in found),
        tuple(zones[index] for index in order),
        tuple(sides[index] for index in order),
    )


def _same(first: _Seen, second: _Seen, share: float) -> bool:
    shared = np.minimum(first.box[2:], second.box[2:]) - np.maximum(first.box[:2], second.box[:2])
    least = np.minimum(first.box[2:] - first.box[:2], second.box[2:] - second.box[:2])
    needed = np.array([0 if first.cut and second.cut else share, share]) * least
    return first.kind == second.kind and bool((shared > needed).all())


def _joined(first: _Seen, second: _Seen) -> _Seen:
    best = max(first, second, key=lambda each: (not each.cut, each.score))
    if best.cut:  # It is longer than the overlap, and each tile shows a part.
        both = np.stack([first.box, second.box])
        return best._replace(box=np.concatenate([both.min(0)[:2], both.max(0)[2:]]))
    return best
