"""A run's frames on the line: their places, the gaps between them, and what is in doubt."""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dmcep.service.layout import session_settings
from dmcep.service.position.counting import Frames
from dmcep.service.position.gaps import blind_gaps, gaps, metres
from dmcep.service.position.logs.loading import PositionLog, load_position_log
from dmcep.service.position.logs.stored import copied_log
from dmcep.service.position.placing import Places, place_frames
from dmcep.service.position.route import Route, route_of
from dmcep.service.results import Alarm, Extent, Gap
from dmcep.service.settings import PositionSettings, RunSettings


@dataclass(frozen=True)
class Track:
    frames: list[sqlite3.Row]
    """The rows of the `frames` table, by id. Every index below counts in this list."""
    places: Places
    settings: RunSettings
    """Those of the last session."""
    ahead: str
    """The image's edge that faces the way the car travels."""
    alarms: list[Alarm]
    route: Route | None
    facing: int
    """1 if chainage rises as the car travels, or if that is not known, and otherwise -1."""

    @property
    def position(self) -> Extent:
        known_m = np.append(self.places.edges_m, self.places.beyond_m)
        known_m = known_m[np.isfinite(known_m)]
        return Extent(
            method=self.places.method,
            from_m=metres(known_m.min()) if known_m.size else None,
            to_m=metres(known_m.max()) if known_m.size else None,
            last_number=self.places.numbers.max(initial=0),
        )

    @property
    def has_strips(self) -> bool:
        return any(row["length_m"] for row in self.frames)

    def gaps(self, causes: Sequence[str | None]) -> list[Gap]:
        """What no inspected frame shows. `causes` has None for each frame that was inspected."""
        return [*gaps([row["name"] for row in self.frames], causes, self.places)]

    def gaps_within(self, spans: Sequence[tuple[int, float, float]], cause: str) -> list[Gap]:
        """Stretches of inspected frames, each as an index and fractions along the car's travel."""
        return [*blind_gaps([row["name"] for row in self.frames], spans, self.places, cause)]


def read_track(
    db: sqlite3.Connection,
    run: Path,
    position: PositionSettings | None,
    start_key: float | None = None,
    reread_log: bool = False,
) -> Track:
    """`position` takes the place of the one that the run was started with.

    `start_key` is the log's key at `start_m`, if another camera's frames began earlier. With
    `reread_log`, the log's file takes the place of the run's copy.
    """
    settings = session_settings(db, run)
    frames = db.execute("SELECT * FROM frames ORDER BY id").fetchall()
    position = position or settings.position
    log = load_position_log(Path(position.log)) if reread_log and position.log else copied_log(db)

    def column(key: str, kind: type) -> np.ndarray:
        return np.array([row[key] for row in frames], kind)

    columns = Frames(
        [row["name"] for row in frames],
        column("leg", int),
        column("sequence", int),
        column("time_s", float),
        np.array([bool(row["depth_stamp"] and not row["stamp"]) for row in frames], bool),
        np.array([row["fate"] == "unpaired" for row in frames], bool),
    )
    strips_m = column("length_m", float)
    thumbnails = [row["thumbnail"] if row["fate"] == "inspected" else None for row in frames]
    places = place_frames(
        columns, position, log, strips_m, thumbnails, bool(settings.source.name_unit_s), start_key
    )
    ahead = "right" if np.isfinite(strips_m).any() else position.ahead
    alarms = _alarms(places, log if position.log else None)
    facing = -1 if (places.length_m < 0).any() else 1
    return Track(frames, places, settings, ahead, alarms, route_of(log, places), facing)


def _alarms(places: Places, log: PositionLog | None) -> list[Alarm]:
    alarms = []
    if (unplaced := int(np.isnan(places.chainage_m).sum())) and places.why_unplaced:
        why = ", or ".join(places.why_unplaced)
        alarms.append(Alarm("position", f"{unplaced} frames have no chainage: {why}."))
    if log and (log.doubts or log.set_aside):
        counts = ", ".join(f"{cause} ({count})" for cause, count in log.set_aside.items())
        sentences = [f"Rows set aside: {counts}."] * bool(counts) + log.doubts
        alarms.append(Alarm("position log", " ".join(sentences)))
    return alarms


def inspecting_sessions(db: sqlite3.Connection) -> set[int]:
    """The ids of the sessions whose bundle produced a record that the run still holds."""
    query = "SELECT DISTINCT session FROM frames WHERE fate IN ('inspected', 'unjudged')"
    return {row[0] for row in db.execute(query)}
