"""Brings the cameras of one car to the same chainage."""

import math
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dmcep.service.dates import frame_date
from dmcep.service.naming import TIME_STAMP
from dmcep.service.position.track import Track, read_track
from dmcep.service.results import Alarm
from dmcep.service.settings import CameraSettings, PositionSettings

_MOST_LAG = 16
"""Frames by which one camera's record may trail another's."""


@dataclass(frozen=True)
class Camera:
    db: sqlite3.Connection
    folder: Path
    mount: CameraSettings | None
    position: PositionSettings
    reread_log: bool

    def read(self, start_key: float | None = None) -> Track:
        return read_track(self.db, self.folder, self.position, start_key, self.reread_log)


def read_tracks(cameras: Sequence[Camera]) -> list[Track]:
    """`start_m` is where the car was at the first frame of any camera."""
    tracks = [camera.read() for camera in cameras]
    started = [index for index, track in enumerate(tracks) if len(track.places.count.order)]
    if len(started) > 1:
        first = tracks[min(started, key=lambda index: _keys(tracks[index])[0])]
        for index in started:
            if (start_key := _keys(first)[0]) < _keys(tracks[index])[0]:
                by_log = cameras[index].position.log
                tracks[index] = (
                    cameras[index].read(start_key) if by_log else _after(tracks[index], first)
                )
    # A camera that stopped early has copied less of the log, and one with no frames faces no way.
    routes = (track.route for track in tracks if track.route)
    route = max(routes, key=lambda each: len(each.chainage_m), default=None)
    facing = min(track.facing for track in tracks)
    tracks = [replace(track, route=route, facing=facing) for track in tracks]
    # How far the car went tells a camera that fell silent from one that saw it all.
    edges_m = np.concatenate([track.places.edges_m.ravel() for track in tracks])
    if len(tracks) > 1 and np.isfinite(edges_m).any():
        tracks = [_within(track, np.nanmin(edges_m), np.nanmax(edges_m)) for track in tracks]
    return [
        _moved(track, track.facing * camera.mount.along_m) if camera.mount else track
        for camera, track in zip(cameras, tracks, strict=True)
    ]


def _keys(track: Track) -> np.ndarray:
    """What a log calls each frame, or else its time or its number, from the first frame on."""
    keys, column = track.places.log_keys, "time_s" if _has_clock(track) else "sequence"
    if keys is None:
        keys = np.array([row[column] for row in track.frames], float)
    return np.nan_to_num(keys[track.places.count.order], nan=np.inf)


def _has_clock(track: Track) -> bool:
    """A camera's own clock may count from when it was switched on, and then says nothing."""
    time_s = track.frames[track.places.count.order[0]]["time_s"]
    return bool(track.settings.source.name_unit_s or frame_date(time_s))


def _after(track: Track, first: Track) -> Track:
    """Without a log, a camera whose numbers begin later either started late or counts apart."""
    own, other = _keys(track), _keys(first)
    late, last = own[0] - other[0], own[-1] - other[-1]
    if not np.isfinite(track.places.chainage_m).any():
        return track
    timed = other[0] >= TIME_STAMP or _has_clock(first)
    if timed or abs(last) < late / 2:
        placed_m = first.places.chainage_m[first.places.count.order]
        shift_m = np.interp(own[0], other, placed_m, right=np.nan) - placed_m[0]
    else:
        shift_m = 0 if abs(last - late) < min(late / 2, _MOST_LAG) else math.nan
    if math.isnan(shift_m):
        verdict = "nothing shows how they line up, so its frames have no chainage"
    elif timed:
        return _moved(track, shift_m)
    elif shift_m:
        verdict = f"they end alike, so it is taken to have started {abs(shift_m):.1f} m later"
    else:
        verdict = "it has as many, so both are taken to have started together"
    message = (
        f"Its frame numbers begin {late:.0f} after another camera's, and {verdict}. A position "
        "log by time places each camera for certain."
    )
    return replace(_moved(track, shift_m), alarms=[*track.alarms, Alarm("cameras", message)])


def _within(track: Track, low_m: float, high_m: float) -> Track:
    """With what lies between these two, and beyond its own frames, as track that the car passed."""
    places = track.places
    before_m, after_m = places.beyond_m
    if track.facing > 0:
        beyond_m = np.fmin(before_m, low_m), np.fmax(after_m, high_m)
    else:
        beyond_m = np.fmax(before_m, high_m), np.fmin(after_m, low_m)
    if np.isfinite(places.chainage_m).any():
        # A car that came back has its farthest frames in the middle of the trip.
        seen_m = np.nanmin(places.edges_m), np.nanmax(places.edges_m)
        before_m, after_m = (
            stated if seen_m[0] <= far <= seen_m[1] else far
            for stated, far in zip(places.beyond_m, beyond_m, strict=True)
        )
        beyond_m = before_m, after_m
    return replace(track, places=replace(places, beyond_m=beyond_m))


def _moved(track: Track, shift_m: float) -> Track:
    places = track.places
    beyond_m = places.beyond_m[0] + shift_m, places.beyond_m[1] + shift_m
    moved = replace(places, chainage_m=places.chainage_m + shift_m, beyond_m=beyond_m)
    return replace(track, places=moved)
