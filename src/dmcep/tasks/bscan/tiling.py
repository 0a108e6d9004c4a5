"""Detects in a B-scan of any length, a tile at a time."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from dmcep.core.errors import StreamError
from dmcep.tasks.bscan.cracks import BOLT_HOLE, crack_side
from dmcep.tasks.bscan.echoes import Echoes, planes
from dmcep.tasks.bscan.panes import corner_of
from dmcep.tasks.tiles import Tiled
from dmcep.vision.detections import Detections
from dmcep.vision.instrument import Instrument
from dmcep.vision.preprocess import Frame
from dmcep.vision.spec import InputSpec
from dmcep.vision.tiling import Grid, Tile

if TYPE_CHECKING:
    from dmcep.runtime.pipeline import Pipeline

OVERLAP = 0.2
"""Of a tile. A reflector of up to half that is seen whole, with its surroundings, in some tile."""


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
    """In the strip's pixels."""
    width, height = min(instrument.width, echoes.width), instrument.height
    grid = Grid((echoes.width, height), (width, height), OVERLAP)

    def prepare(part: Tile) -> Frame:
        return tile(echoes.between(part[0], part[2]), instrument, detector.spec)

    found = Tiled(grid, prepare, in_parts=True).detect(detector)
    rows = list(zip(found.boxes, (detector.names[x] for x in found.classes), strict=True))
    return replace(
        found,
        zones=tuple(instrument.zone((box[1] + box[3]) / 2) for box, _ in rows),
        sides=tuple(crack_side(echoes, box) if name == BOLT_HOLE else None for box, name in rows),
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
