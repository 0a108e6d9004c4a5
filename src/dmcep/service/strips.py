"""What the service does with one file of a B-scan recording."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from dmcep.core.errors import StreamError
from dmcep.runtime.pipeline import Pair, Pipeline
from dmcep.runtime.strips import OVERLAP, in_picture
from dmcep.service.frames import MissedError
from dmcep.tasks.bscan.echoes import Echoes, read_rails
from dmcep.tasks.bscan.panes import rails_picture, stacked
from dmcep.vision.detections import Detections
from dmcep.vision.instrument import PROBES, Instrument
from dmcep.vision.pictures import close_ups

LOST_COUPLING = "the probes had lost contact"
_LONGEST_SHADOW_MM = 200
"""Holes, joints and cracks hide the bottom echo too, but not for so long."""
_STEADY_PX = 7


class Strip:
    """A file with the end of the one before it, so that a defect on their seam is seen whole.

    Columns count from this file's first, so those of the lead are negative. Rows count through the
    rails below each other, so that a defect in one is never joined with one in another.
    """

    def __init__(
        self, image: np.ndarray, previous: Callable[[], Pair] | None, instrument: Instrument
    ) -> None:
        self._rails, self.instrument = read_rails(image, instrument), instrument
        self.image = rails_picture(image, instrument)
        self.width, self._tail = self.image.shape[1], self.image[:, :0, :3]
        if previous:
            with suppress(MissedError, StreamError):  # That file's own turn records why.
                self._prepend(previous()[0], round(instrument.width * OVERLAP))
        self._lead = self._tail.shape[1]

    def _prepend(self, before: np.ndarray, lead_px: int) -> None:
        before = before if self.instrument.panes else before[:, -lead_px:]
        self._rails = [
            Echoes.joined([earlier.between(max(earlier.width - lead_px, 0), earlier.width), own])
            for earlier, own in zip(read_rails(before, self.instrument), self._rails, strict=True)
        ]
        self._tail = rails_picture(before, self.instrument)[:, -lead_px:, :3].copy()

    def detect(self, detector: Pipeline) -> Detections:
        rails = detector.detect([(echoes, ()) for echoes in self._rails])
        found = in_picture(rails, stacked(self.instrument))
        boxes = found.boxes - np.array([self._lead, 0] * 2, np.float32)
        own = np.flatnonzero(boxes[:, 2] > 0)  # The file before showed the rest whole.
        zones, sides = tuple(found.zones[i] for i in own), tuple(found.sides[i] for i in own)
        return Detections(
            boxes[own], found.scores[own], found.classes[own], found.capped, zones, sides
        )

    def uncoupled(self) -> list[tuple[int, int]]:
        """Stretches without a bottom echo, in which an empty picture does not mean sound rail."""
        spans: list[tuple[int, int]] = []
        for start, end in sorted(span for echoes in self._rails for span in self._silent(echoes)):
            first, last = spans.pop() if spans and start < spans[-1][1] else (start, end)
            spans.append((first, max(last, end)))
        return spans

    def _silent(self, echoes: Echoes) -> list[tuple[int, int]]:
        if not self.instrument.has("I"):  # Then only a file without any echo shows it.
            return [] if (echoes.x >= self._lead).any() else [(0, self.width)]
        _, web_end, foot = self.instrument.line_rows
        heard = (echoes.probe == PROBES.index("I")) & (echoes.y > foot - (foot - web_end) / 4)
        columns = np.unique(echoes.x[heard])
        # Noise lands there too, but not in many columns running.
        steady = columns[:-_STEADY_PX][
            columns[_STEADY_PX:] - columns[:-_STEADY_PX] <= _STEADY_PX + 1
        ]
        edges = np.concatenate([[0], steady, [echoes.width]]) - self._lead
        long = np.diff(edges) * self.instrument.mm_per_px > _LONGEST_SHADOW_MM
        spans = zip(edges[:-1][long].tolist(), edges[1:][long].tolist(), strict=True)
        return [(start, end) for start, end in spans if end > 0]

    def close_up(self, box: np.ndarray) -> list[bytes]:
        start = max(round(box[0]) - len(self.image), -self._lead)
        end = max(round(box[2]) + len(self.image), 0)
        lead = self._tail[:, self._lead + start :]
        near = np.hstack([lead, self.image[:, max(start, 0) : end, :3]])
        return close_ups(near, None, (box - (start, 0, start, 0)) / (near.shape[1::-1] * 2))
