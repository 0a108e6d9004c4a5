"""What the service does with one file of a B-scan recording."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from dmcep.core.echoes import Echoes, read_echoes
from dmcep.core.errors import StreamError
from dmcep.core.instrument import PROBES, Instrument
from dmcep.core.pictures import close_ups
from dmcep.runtime.pipeline import Pair, Pipeline
from dmcep.runtime.postprocess import Detections
from dmcep.runtime.strips import OVERLAP
from dmcep.service.frames import MissedError

LOST_COUPLING = "the probes had lost contact"
_LONGEST_SHADOW_MM = 200
"""Holes, joints and cracks hide the bottom echo too, but not for so long."""
_STEADY_PX = 7


class Strip:
    """A file with the end of the one before it, so that a defect on their seam is seen whole.

    Columns count from this file's first, so those of the lead are negative.
    """

    def __init__(
        self, image: np.ndarray, previous: Callable[[], Pair] | None, instrument: Instrument
    ) -> None:
        parts, self.instrument = [read_echoes(image, instrument)], instrument
        self.image, self.width, self._tail = image, image.shape[1], image[:, :0, :3]
        if previous:
            with suppress(MissedError, StreamError):  # That file's own turn records why.
                tail = previous()[0][:, -round(instrument.width * OVERLAP) :]
                parts.insert(0, read_echoes(tail, instrument))
                self._tail = tail[..., :3].copy()
        self._echoes, self._lead = Echoes.joined(parts), self._tail.shape[1]

    def detect(self, detector: Pipeline) -> Detections:
        (found,) = detector.detect([(self._echoes, ())])
        boxes = found.boxes - np.array([self._lead, 0] * 2, np.float32)
        own = np.flatnonzero(boxes[:, 2] > 0)  # The file before showed the rest whole.
        zones, sides = tuple(found.zones[i] for i in own), tuple(found.sides[i] for i in own)
        return Detections(
            boxes[own], found.scores[own], found.classes[own], found.capped, zones, sides
        )

    def uncoupled(self) -> list[tuple[int, int]]:
        """Stretches without a bottom echo, in which an empty picture does not mean sound rail."""
        echoes, (_, web_end, foot) = self._echoes, self.instrument.line_rows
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
