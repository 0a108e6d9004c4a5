"""A run's frames on the line: their places, the gaps between them, and what is in doubt."""

import json
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dmcep.core.config import parse
from dmcep.service.gaps import blind_gaps, gaps, metres
from dmcep.service.position import Places, place_frames
from dmcep.service.position_log import read_position_log
from dmcep.service.settings import PositionSettings, RunSettings
from dmcep.service.store import FILE


@dataclass(frozen=True)
class Track:
    frames: list[sqlite3.Row]
    """The rows of the `frames` table, by id. Every index below counts in this list."""
    places: Places
    settings: RunSettings
    """Those of the last session."""
    ahead: str
    """The image's edge that faces the way the car travels."""
    position: dict[str, Any]
    """The report's `position`."""
    alarms: list[dict[str, Any]]

    def gaps(self, causes: Sequence[str | None]) -> list[dict[str, Any]]:
        """What no inspected frame shows. `causes` has None for each frame that was inspected."""
        return [*gaps([row["name"] for row in self.frames], causes, self.places)]

    def gaps_within(
        self, spans: Sequence[tuple[int, float, float]], cause: str
    ) -> list[dict[str, Any]]:
        """Stretches of inspected frames, each as an index and fractions along the car's travel."""
        return [*blind_gaps([row["name"] for row in self.frames], spans, self.places, cause)]


def read_track(db: sqlite3.Connection, run: Path, position: PositionSettings | None) -> Track:
    """`position` takes the place of the one that the run was started with."""
    stated = db.execute("SELECT settings FROM sessions ORDER BY id DESC").fetchone()
    settings = parse(RunSettings, json.loads(stated[0]) if stated else {}, run / FILE)
    frames = db.execute("SELECT * FROM frames ORDER BY id").fetchall()
    rows = db.execute("SELECT * FROM positions ORDER BY key").fetchall()
    kind, log = rows[0]["kind"] if rows else None, [(x["key"], x["metres"]) for x in rows]
    if position and position.log:
        kind, log = read_position_log(Path(position.log))
    position = position or settings.position
    times_s, strips_m = (
        np.array([x[key] for x in frames], float) for key in ("time_s", "length_m")
    )
    names = [row["name"] for row in frames]
    places = place_frames(names, times_s, position, kind if log else None, np.array(log), strips_m)
    known_m = places.edges_m[np.isfinite(places.edges_m)]
    summary = {
        "method": places.method,
        "from_m": metres(known_m.min()) if known_m.size else None,
        "to_m": metres(known_m.max()) if known_m.size else None,
        "last_number": places.numbers.max(initial=0),
    }
    unplaced = int(np.isnan(places.chainage_m).sum())
    message = f"{unplaced} frames have no chainage: {places.why_unplaced}."
    alarms = [{"kind": "position", "message": message}] if unplaced and places.why_unplaced else []
    ahead = "right" if np.isfinite(strips_m).any() else position.ahead
    return Track(frames, places, settings, ahead, summary, alarms)


def inspecting_sessions(db: sqlite3.Connection) -> set[int]:
    """The ids of the sessions whose bundle produced a record that the run still holds."""
    query = "SELECT DISTINCT session FROM frames WHERE fate IN ('inspected', 'unjudged')"
    return {row[0] for row in db.execute(query)}
