"""Holds one frame, and each fastener that is due in it, against what is normal for the model."""

from collections.abc import Sequence
from typing import Any

from isal.isal_zlib import crc32

from dmcep.tasks.base import InspectionContext
from dmcep.tasks.track.fasteners import Box, Pattern, Place, as_seen, due_places, zoom
from dmcep.tasks.track.frame_statistics import Survey, survey
from dmcep.tasks.track.health import DISAGREE, fault
from dmcep.tasks.track.normal import Normal
from dmcep.vision.detections import Detections
from dmcep.vision.preprocess import Frame

NO_FASTENERS = "fasteners were not recognised"
ZOOMED = "the fasteners have an unusual size"
_WHOLE_FRAME = 0.0, 0.0, 1.0, 1.0


def check_frame(
    frame: Frame, found: Detections, names: Sequence[str], context: InspectionContext
) -> tuple[str | None, dict[str, Any], list[Box]]:
    """The frame's fault, its record and the unrecognised places. `found` is in fractions.

    The record is what the summary needs: `agreement`, and `places` as rows of lane, position and
    classes. The position is None where nothing in the frame told it. A place without a class is
    unrecognised, and those come in the order of their boxes.
    """
    bounds = context.normal.bounds if context.normal else None
    measured = survey(frame, bounds.likeness if bounds else None)
    cause, record = fault(measured.figures, bounds), dict[str, Any]()
    if "agreement" in measured.figures and cause in (None, DISAGREE):
        record["agreement"] = round(measured.figures["agreement"], 3)
    if not (pattern := pattern_in_use(context.normal, context.sound)):
        return cause, record, []

    seen = as_seen([names[x] for x in found.classes], found.scores, found.boxes, pattern.along)
    if not pattern.zoom[0] <= zoom(pattern, seen) <= pattern.zoom[1]:
        cause = cause or ZOOMED
    # Frames may overlap so little that a fastener on their seam is whole in neither.
    to_the_edges = context.advance is not None and context.advance > 1 - pattern.length
    rows: list[tuple[int, float | None, list[str]]] = []
    boxes: list[Box] = []
    for place in due_places(pattern, seen, to_the_edges):
        if kinds := _recognised(pattern, place, measured):
            rows.append((place.lane, round(place.along, 3), kinds))
        elif to_the_edges or pattern.shows_whole(place.along):
            rows.append((place.lane, round(place.along, 3), []))
            boxes.append(pattern.box(place.across, place.along))
    if not rows and pattern.in_every_frame:
        rows = [(lane, None, []) for lane in range(len(pattern.lanes))]
        boxes = [_WHOLE_FRAME] * len(rows)
    if rows and len(boxes) == len(rows):
        cause = cause or NO_FASTENERS
    return cause, record | {"places": rows}, boxes


def pattern_in_use(normal: Normal | None, sound: Sequence[str]) -> Pattern | None:
    pattern = normal.fasteners if normal else None
    return pattern if pattern and (pattern.distinctive or pattern.regular in sound) else None


def signatures(frame: Frame) -> tuple[int, int | None]:
    """No two exposures are alike to the bit, even from a car that stands still."""
    return crc32(frame.image.tobytes()), None if frame.depth is None else crc32(
        frame.depth.tobytes()
    )


def _recognised(pattern: Pattern, place: Place, measured: Survey) -> list[str]:
    """The classes seen at a place. A model also names a fastener of which it saw too little."""
    if not any(each.score >= pattern.least_score for each in place.seen):
        return []
    own = measured.within(pattern.box(place.across, place.along))
    if own and (
        own["holes"] > pattern.most_holes
        or own["agreement"] < pattern.least_agreement
        or own["structure"] < pattern.least_structure
    ):
        return []
    return [each.name for each in place.seen]
