"""One file of a B-scan recording, as the service inspects it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from dmcep.core.errors import StreamError
from dmcep.tasks.bscan.echoes import Echoes, read_rails
from dmcep.tasks.bscan.panes import rails_picture, stacked
from dmcep.tasks.bscan.tiling import OVERLAP, detect_rails
from dmcep.vision.detections import Detections
from dmcep.vision.instrument import Instrument
from dmcep.vision.pictures import close_ups

if TYPE_CHECKING:
    from dmcep.runtime.pipeline import Pipeline


class Strip:
    """A file with the end of the one before it, so that a defect on their seam is seen whole.

    Columns count from this file's first, so those of the lead are negative. Rows count through the
    rails below each other, so that a defect in one is never joined with one in another.
    """

    def __init__(
        self, image: np.ndarray, previous: Callable[[], np.ndarray | None], instrument: Instrument
    ) -> None:
        self.rails, self.instrument = read_rails(image, instrument), instrument
        self.image = rails_picture(image, instrument)
        self._tail = self.image[:, :0, :3]
        with suppress(StreamError):  # That file's own turn records why.
            if (before := previous()) is not None:
                self._prepend(before, round(instrument.width * OVERLAP))
        self.lead_px = self._tail.shape[1]

    def _prepend(self, before: np.ndarray, lead_px: int) -> None:
        before = before if self.instrument.panes else before[:, -lead_px:]
        self.rails = [
            Echoes.joined([earlier.between(max(earlier.width - lead_px, 0), earlier.width), own])
            for earlier, own in zip(read_rails(before, self.instrument), self.rails, strict=True)
        ]
        self._tail = rails_picture(before, self.instrument)[:, -lead_px:, :3].copy()

    def detect(self, detector: Pipeline) -> Detections:
        found = detect_rails(detector, self.rails, stacked(self.instrument))
        boxes = found.boxes - np.array([self.lead_px, 0] * 2, np.float32)
        own = np.flatnonzero(boxes[:, 2] > 0)  # The file before showed the rest whole.
        zones, sides = tuple(found.zones[i] for i in own), tuple(found.sides[i] for i in own)
        return Detections(
            boxes[own], found.scores[own], found.classes[own], found.capped, zones, sides
        )

    def close_ups(self, box: np.ndarray) -> list[bytes]:
        start = max(round(box[0]) - len(self.image), -self.lead_px)
        end = max(round(box[2]) + len(self.image), 0)
        lead = self._tail[:, self.lead_px + start :]
        near = np.hstack([lead, self.image[:, max(start, 0) : end, :3]])
        return close_ups(near, None, (box - (start, 0, start, 0)) / (near.shape[1::-1] * 2))
