"""Turns sightings into a finding, with its id, date, side of the rail and place on the map."""

import base64
import hashlib
import math
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from dmcep.service.dates import frame_date
from dmcep.service.evidence import WIDE, picture_files
from dmcep.service.position.findings import ALONG
from dmcep.service.position.gaps import metres
from dmcep.service.position.track import Track
from dmcep.service.results import Finding, Seen
from dmcep.service.settings import CameraSettings, RunSettings
from dmcep.tasks.track.fasteners import Pattern

_CELLS = 16
"""An id goes by the cell that a box's middle lies in, so that it outlasts a slight move."""


@dataclass(frozen=True)
class Spot:
    """One sighting, or one look at an unrecognised fastener."""

    id: str
    frame: int
    """Its index in the track."""
    box: list[float]
    evidence: str | None


@dataclass(frozen=True)
class Describer:
    """For the findings of one camera."""

    run: Path
    folder: Path
    track: Track
    settings: RunSettings
    mount: CameraSettings | None
    patterns: Sequence[Pattern | None]
    tiles: Sequence[Sequence[float] | None]
    """Both by frame. In a tiled one, the shares of its width and height that a tile has."""
    started_s: dict[int, float]
    """By session."""
    _given: Counter[str] = field(default_factory=Counter)

    def new_id(self, frame: int, label: str, stored: sqlite3.Row) -> str:
        """From what the frame shows, and nothing that a later report could change.

        Call it once for each sighting, in the order in which they were stored.
        """
        row = self.track.frames[frame]
        cell = [int((stored[f"{a}1"] + stored[f"{a}2"]) / 2 * _CELLS) for a in "xy"]
        key = f"{self._prefix}\n{row['name']}\n{row['image_crc']}\n{label}\n{cell}"
        self._given[key] += 1
        digest = hashlib.sha256(f"{key}\n{self._given[key]}".encode()).digest()
        # Without the prefix, a spreadsheet would take some for numbers.
        return f"F-{base64.b32encode(digest).decode()[:10]}"

    def date(self, frame: sqlite3.Row) -> str | None:
        return (
            self.settings.date
            or frame_date(frame["time_s"])
            or frame_date(self.started_s.get(frame["session"]))
        )

    def finding(self, spots: Sequence[Spot], chainage_m: float, **facts: Any) -> Finding:
        """`spots` has the best first."""
        frames, places, best = self.track.frames, self.track.places, spots[0]
        axis = ALONG[self.track.ahead][0]
        recorded = sorted(spots, key=lambda spot: (frames[spot.frame]["session"], spot.frame))
        # The frame that has it nearest the middle shows the whole fastener, and most around it.
        central = sorted(spots, key=lambda spot: abs(sum(spot.box[axis::2]) - 1))
        wide = (x for spot in central for x in picture_files(self.run, self._stem(spot), [WIDE]))
        of_track_m, of_rail_m = self._right_m(best)
        return Finding(
            ids=tuple(spot.id for spot in recorded),
            seen=tuple(
                Seen(x.id, self.folder, frames[x.frame]["id"], x.box, x.evidence) for x in spots
            ),
            run=self.run,
            chainage_m=metres(chainage_m),
            frame=frames[best.frame]["name"],
            frame_number=int(places.numbers[best.frame]),
            evidence=self._stem(best),
            picture=next((path.as_posix() for path in wide), None),
            line=self.settings.line,
            date=self.date(frames[best.frame]),
            camera=self.mount.name if self.mount else None,
            rail=self.mount.rail if self.mount else None,
            rail_side=self._rail_side(best),
            length_m=abs(places.length_m[best.frame] * (best.box[axis + 2] - best.box[axis])),
            right_of_rail_m=of_rail_m,
            right_of_track_m=of_track_m,
            **facts,
        )

    def located(self, findings: Sequence[Finding]) -> Iterator[Finding]:
        """With latitude and longitude, where the route is known."""
        fixes = np.full(len(findings), np.nan, complex)
        if route := self.track.route:
            chainage_m = np.array([each.chainage_m for each in findings], float)
            fixes = route.at(chainage_m, np.array([each.right_of_track_m for each in findings]))
        for each, fix in zip(findings, fixes.tolist(), strict=True):
            if math.isnan(fix.real):
                yield each
            else:
                longitude = (fix.real + 180) % 360 - 180
                yield replace(each, latitude=round(fix.imag, 7), longitude=round(longitude, 7))

    @cached_property
    def _prefix(self) -> str:
        """The camera's folder, from the run's."""
        return "".join(f"{part}/" for part in self.folder.relative_to(self.run).parts)

    def _stem(self, spot: Spot) -> str | None:
        return spot.evidence and self._prefix + spot.evidence

    def _right(self, spot: Spot) -> tuple[float, float | None]:
        """As the car travels, in fractions of the frame: right of its middle, and of the rail."""
        if self.track.frames[spot.frame]["length_m"]:  # Down a B-scan is depth, not width.
            return 0.0, None
        axis, sign = ALONG[self.track.ahead]
        hand = sign * (-1 if axis else 1) * (-1 if self.mount and self.mount.mirrored else 1)
        across, pattern = sum(spot.box[1 - axis :: 2]) / 2, self.patterns[spot.frame]
        if pattern and len(pattern.lanes) < 2:  # Nothing tells on which side of them the rail runs.
            return hand * (across - 0.5), None
        return hand * (across - 0.5), hand * (across - (pattern.centre if pattern else 0.5))

    def _right_m(self, spot: Spot) -> tuple[float, float | None]:
        """Of the track and of the rail. A frame, or else its tile, is taken to be square."""
        axis, tile = ALONG[self.track.ahead][0], self.tiles[spot.frame] or (1, 1)
        width_m = float(self.track.places.length_m[spot.frame]) * tile[axis] / tile[1 - axis]
        (of_middle, of_rail), across_m = self._right(spot), self.mount.across_m if self.mount else 0
        of_track_m = math.copysign(1, width_m) * across_m + of_middle * width_m
        return of_track_m, None if of_rail is None else of_rail * width_m

    def _rail_side(self, spot: Spot) -> Literal["gauge", "field"] | None:
        of_rail = self._right(spot)[1]
        if of_rail is None or not self.mount:
            return None
        named = {"left": -1, "right": 1}.get(self.mount.rail.lower(), 0)
        outwards = self.mount.across_m or named
        return None if not outwards else "field" if of_rail * outwards > 0 else "gauge"
