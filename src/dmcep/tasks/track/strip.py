"""The health of a frame that was cut into tiles. Each tile is held to what a frame is held to."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from isal.isal_zlib import crc32

from dmcep.tasks.base import InspectionContext
from dmcep.tasks.track.fasteners import Box, Pattern
from dmcep.tasks.track.inspection import NO_FASTENERS, check_frame, pattern_in_use, signatures
from dmcep.vision.detections import Detections
from dmcep.vision.preprocess import Frame
from dmcep.vision.tiling import Grid, Tile

_NEAR_ROWS = 32
"""More than one tile shows."""


@dataclass
class _Row:
    """Of fasteners. By lane, the classes that were seen, or else where nothing was."""

    along: float
    """In tile lengths from the strip's start."""
    kinds: dict[int, list[str]] = field(default_factory=dict)
    boxes: dict[int, Box] = field(default_factory=dict)


class StripCheck:
    """`check_frame` and `signatures` for a whole picture, given its tiles in order."""

    def __init__(self, grid: Grid, names: Sequence[str], context: InspectionContext) -> None:
        self.grid, self.names, self.context = grid, names, context
        self.pattern = pattern_in_use(context.normal, context.sound)
        self.length = grid.size[grid.along] / grid.tile[grid.along]
        self.fault: str | None = None
        """The first tile's that has one. It stands for the whole picture."""
        self._agreements: list[float] = []
        self._rows: list[_Row] = []
        self._signatures: list[tuple[int, int | None]] = []

    def add(self, tile: Tile, frame: Frame, found: Detections) -> Detections:
        """`found` is in fractions of the tile, and is handed on."""
        advance = self.context.advance  # The same overlap with the next picture, in tile lengths.
        context = replace(self.context, advance=advance and 1 - (1 - advance) * self.length)
        fault, record, boxes = check_frame(frame, found, self.names, context)
        self._agreements += [record["agreement"]] if "agreement" in record else []
        self._signatures.append(signatures(frame))
        if self.pattern and self._follows_the_rail(self.pattern):
            self._add_places(self.pattern, tile, record["places"], boxes)
        elif boxes:  # Side by side, tiles have no lanes in common to list such a place under.
            fault = fault or NO_FASTENERS
        self.fault = self.fault or fault
        return found

    @property
    def record(self) -> dict[str, Any]:
        """As a frame's, in fractions of the picture. `tile` is a tile's share of each axis."""
        record: dict[str, Any] = {"tile": np.divide(self.grid.tile, self.grid.size).tolist()}
        if self._agreements:
            record["agreement"] = round(float(np.median(self._agreements)), 3)
        if self._rows:
            record["places"] = [
                (lane, round(row.along / self.length, 7), kinds)
                for row in self._rows
                for lane, kinds in row.kinds.items()
            ]
        return record

    @property
    def unrecognised(self) -> list[Box]:
        return [row.boxes[lane] for row in self._rows for lane, x in row.kinds.items() if not x]

    @property
    def signatures(self) -> tuple[int, int | None]:
        image, depth = (crc32(repr(x).encode()) for x in zip(*self._signatures, strict=True))
        return image, None if self._signatures[0][1] is None else depth

    def _follows_the_rail(self, pattern: Pattern) -> bool:
        return self.grid.counts["yx".index(pattern.along)] == 1

    def _add_places(
        self, pattern: Pattern, tile: Tile, places: list[Any], boxes: Sequence[Box]
    ) -> None:
        """A place that two tiles show is recognised if it is in either."""
        grid, axis, unrecognised = self.grid, self.grid.along, iter(boxes)
        apart = 0.5 * (pattern.pitch or pattern.length)
        for lane, along, kinds in places:
            box, along = None if kinds else next(unrecognised), 0.5 if along is None else along
            goes_on = tile[axis] > 0 if along < 0.5 else tile[axis + 2] < grid.size[axis]
            if goes_on and not pattern.shows_whole(along):
                continue
            along += tile[axis] / grid.tile[axis]
            row = next((x for x in self._rows[-_NEAR_ROWS:] if abs(x.along - along) < apart), None)
            if row is None:
                self._rows.append(row := _Row(along))
            row.kinds[lane] = [*dict.fromkeys([*row.kinds.get(lane, ()), *kinds])]
            if box:
                x1, y1, x2, y2 = (np.multiply(box, grid.tile * 2) + tile[:2] * 2).tolist()
                width, height = grid.size
                row.boxes.setdefault(lane, (x1 / width, y1 / height, x2 / width, y2 / height))
