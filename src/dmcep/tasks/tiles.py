"""Runs a detector over a picture's tiles."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dmcep.vision.detections import Detections
from dmcep.vision.preprocess import Frame
from dmcep.vision.tiling import Grid, Tile, merged

if TYPE_CHECKING:
    from dmcep.runtime.pipeline import Pipeline

_FEW = 4
"""So few tiles are done before threads would pay."""


@dataclass(frozen=True)
class Tiled:
    """Tiles are prepared when their turn comes, so memory is flat however long the picture is."""

    grid: Grid
    prepare: Callable[[Tile], Frame]
    in_parts: bool = False
    """As `merged` takes it."""

    def from_fractions(self, boxes: np.ndarray) -> np.ndarray:
        """In the picture's pixels, which are to tiles what the network's are to a `Frame`."""
        return boxes * np.array(self.grid.size * 2, np.float32)

    def to_fractions(self, boxes: np.ndarray) -> np.ndarray:
        return boxes / np.array(self.grid.size * 2, np.float32)

    def first(self) -> Frame:
        return self.prepare(next(iter(self.grid)))

    def detect(self, detector: Pipeline, floor: float | None = None) -> Detections:
        """In the picture's pixels. A `floor` takes the place of every class's threshold."""
        results = (found for _, found in self.results(detector, floor))
        return merged(self.grid, results, detector.thresholds, self.in_parts)

    def results(
        self, detector: Pipeline, floor: float | None = None
    ) -> Iterator[tuple[Frame, Detections]]:
        """Each tile's frame, and its detections in fractions of it."""

        def detect(tiles: list[Tile]) -> list[tuple[Frame, Detections]]:
            frames = [self.prepare(tile) for tile in tiles]
            results = zip(frames, detector.detect_prepared(frames, floor), strict=True)
            return [(frame, found.mapped(frame.to_fractions)) for frame, found in results]

        if len(self.grid) <= _FEW:
            return (detect([tile])[0] for tile in self.grid)
        return detector.in_lanes(detect, self.grid)


def detect_each(
    detector: Pipeline, batch: Sequence[Frame | Tiled], floor: float | None = None
) -> list[Detections]:
    """As `Pipeline.detect_prepared`, for a batch in which some pictures may be tiled."""
    frames = [each for each in batch if not isinstance(each, Tiled)]
    results = iter(detector.detect_prepared(frames, floor) if frames else ())
    return [x.detect(detector, floor) if isinstance(x, Tiled) else next(results) for x in batch]
