"""Each frame's place on the line."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from dmcep.core.sequences import runs
from dmcep.service.position.counting import RESTART, Count, Frames, count_frames
from dmcep.service.position.logs.loading import PositionLog
from dmcep.service.position.logs.text import CHAINAGE
from dmcep.service.settings import PositionSettings
from dmcep.service.thumbnails import likeness

_LONGEST_SILENCE = 10
"""Times a log's usual step. Across a longer one, such as a tunnel, positions are not guessed."""
_SAME_VIEW, _OTHER_VIEW = 0.95, 0.8
"""On the rendered line, two exposures of one place are 0.98 alike, and two places at most 0.65."""
_STILL = 0.02
"""A share of the frame's length."""
_OVERHANG_S = 2.0
_UNCOVERED = "the log does not cover them"
_STRAY = "they are no part of the camera's count"
_STOOD = "the car stood while frames kept coming, so `metres_per_frame` does not hold"
_STUCK = "the log stood still while the frames showed new track"
_LATE_LOG = "the log begins after the first frame, so its distances have no start"


@dataclass(frozen=True)
class Places:
    numbers: np.ndarray
    """Each frame's count from the first, in which a frame that never came leaves a hole."""
    chainage_m: np.ndarray
    """At each frame's middle. NaN where it is not known."""
    length_m: np.ndarray
    """The track in each frame. Negative if chainage falls as the car travels."""
    method: str
    count: Count
    why_unplaced: list[str] = field(default_factory=list)
    """Why frames have no chainage, if any was expected."""
    beyond_m: tuple[float, float] = (np.nan, np.nan)
    """How far the log says that the car went before the first frame and after the last."""
    log_to_chainage: tuple[float, float] = (np.nan, np.nan)
    """The factor and the offset that turn the log's metres into chainage."""
    log_keys: np.ndarray | None = None
    """What the log calls each frame, if one placed them."""

    def along(self, frames: np.ndarray, fractions: np.ndarray) -> np.ndarray:
        """The chainage of points in `frames`: a row of `fractions` for each, as the car travels."""
        return self.chainage_m[frames, None] + self.length_m[frames, None] * (fractions - 0.5)

    @property
    def edges_m(self) -> np.ndarray:
        """Where each frame begins and ends."""
        return self.along(np.arange(len(self.numbers)), np.array([0, 1]))


def place_frames(
    frames: Frames,
    settings: PositionSettings,
    log: PositionLog,
    strips_m: np.ndarray,
    thumbnails: Sequence[bytes | None],
    named_by_time: bool = False,
    start_key: float | None = None,
) -> Places:
    """`strips_m` has the lengths that frames state. `thumbnails` are those of inspected frames.

    `start_key` is the log's key at `start_m`, if that is not the first frame's.
    """
    size, strips = len(frames.names), bool(np.isfinite(strips_m).any())
    count = count_frames(
        frames, named_by_time, bool(strips or settings.frame_length_m or settings.metres_per_frame)
    )
    numbers, order = count.numbers, count.order
    sign = 1 if settings.direction == "increasing" else -1
    chainage_m, why = np.full(size, np.nan), [_STRAY] * (len(order) < size)
    if not strips and not settings.metres_per_frame:
        if len(log.rows) and size and settings.frame_length_m:
            return _by_log(frames, count, settings, log, thumbnails, start_key)
        method = "No position is known, so frames are named instead."
        return Places(
            numbers, chainage_m, np.zeros(size), method, count, [_UNCOVERED] * bool(settings.log)
        )
    breaks = dict(count.breaks)
    if strips:
        lengths_m = strips_m.copy()
        chainage_m[order], lengths_m[order] = _end_to_end(numbers[order], strips_m[order])
        if np.isnan(chainage_m[order]).any():
            why.append("an earlier strip of unknown length was lost")
        method = "B-scans are placed end to end, by their widths."
    else:
        chainage_m[order] = numbers[order] * (settings.metres_per_frame or 0)
        lengths_m = np.full(size, settings.frame_length_m or settings.metres_per_frame, float)
        rows, alike = _views(order, thumbnails)
        stood = rows[1:][(alike > _SAME_VIEW) & (np.diff(numbers[rows]) == 1)]
        breaks |= dict.fromkeys(stood[:1].tolist(), _STOOD)
        how = "the counter in their names" if count.by_counter else "the order of their names"
        method = f"Frames are placed by {how}."
    if breaks:
        first = min(breaks, key=numbers.__getitem__)
        chainage_m[numbers >= numbers[first]] = np.nan
        why.append(breaks[first])
    return Places(
        numbers, settings.start_m + sign * chainage_m, sign * lengths_m, method, count, why
    )


def _by_log(
    frames: Frames,
    count: Count,
    settings: PositionSettings,
    log: PositionLog,
    thumbnails: Sequence[bytes | None],
    start_key: float | None,
) -> Places:
    by_frame, rows, order = log.kind.startswith("frame"), log.rows, count.order
    keys, length_m = count.keys if by_frame else frames.times_s, settings.frame_length_m or 0
    why, absolute = [], log.kind.endswith(CHAINAGE)
    start_key = keys[order[0]] if start_key is None else start_key
    if not absolute:
        rows = _reaching_back(rows, start_key)
    metres, logged_m = _interpolated(keys, rows), rows[:, 1]
    uncovered = np.isnan(metres)
    if by_frame and RESTART in count.breaks.values():
        why.append(RESTART)
    if (uncovered & np.isfinite(keys)).any() or (uncovered.any() and not why):
        why.append(_UNCOVERED if uncovered[order].any() else _STRAY)
    if absolute:
        # The way that the car went farthest is the way that it faces.
        known_m = metres[order][~uncovered[order]]
        known_m = known_m if len(known_m) > 1 else np.append(logged_m[np.isfinite(logged_m)], [])
        sign = 1 if not len(known_m) or known_m.max() + known_m.min() >= 2 * known_m[0] else -1
        to_chainage = 1.0, 0.0
    else:
        sign = 1 if settings.direction == "increasing" else -1
        (origin_m,) = _interpolated(np.array([start_key]), rows)
        to_chainage = sign, settings.start_m - sign * origin_m
        metres, logged_m = (settings.start_m + sign * (x - origin_m) for x in (metres, logged_m))
        why = [_LATE_LOG] if np.isnan(origin_m) and not uncovered.all() else why
    stuck = _stuck(metres, keys, rows[:, 0], count, thumbnails, length_m)
    metres[stuck] = np.nan
    why += [_STUCK] * stuck.any().item()
    # A logger is never started and stopped at the very moment that the camera is.
    slack = 0 if by_frame else _OVERHANG_S
    before = logged_m[(rows[:, 0] < keys[order[0]] - slack) & absolute]
    after = logged_m[rows[:, 0] > keys[order[-1]] + slack]
    beyond_m = _farthest(before, metres[order[0]]), _farthest(after, metres[order[-1]])
    lengths_m, method = np.full(len(keys), sign * length_m), "Frames are placed by the log."
    return Places(count.numbers, metres, lengths_m, method, count, why, beyond_m, to_chainage, keys)


def _farthest(places_m: np.ndarray, from_m: float) -> float:
    apart_m = np.abs(places_m - from_m)
    return float(places_m[np.nanargmax(apart_m)]) if np.isfinite(apart_m).any() else np.nan


def _views(order: np.ndarray, thumbnails: Sequence[bytes | None]) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have a thumbnail, and how like each is to the next."""
    rows = [row for row in order.tolist() if thumbnails[row]]
    return np.array(rows, int), likeness([thumbnails[row] or b"" for row in rows])


def _stuck(
    metres: np.ndarray,
    keys: np.ndarray,
    log_keys: np.ndarray,
    count: Count,
    thumbnails: Sequence[bytes | None],
    length_m: float,
) -> np.ndarray:
    """The frames from where the log stood still though the view changed, until it caught up."""
    rows, alike = _views(count.order[np.isfinite(metres[count.order])], thumbnails)
    moved_m, steps = np.abs(np.diff(metres[rows])), np.diff(count.numbers[rows])
    moving = moved_m >= _STILL * length_m
    stuck = np.zeros(len(metres), bool)
    for first, last in runs(~moving & (alike < _OTHER_VIEW)):
        if last - first < 2:  # One such step may be the log's rounding.
            continue
        recent = np.flatnonzero(moving[:first])[-10:]
        advance_m = np.median(moved_m[recent] / steps[recent].clip(1)) if len(recent) else np.nan
        later = rows[last + 1 : last + 4]
        due_m = advance_m * (count.numbers[later] - count.numbers[rows[first]])
        gone_m = np.abs(metres[later] - metres[rows[first]])
        caught_up = later[np.abs(gone_m - due_m) < length_m / 3]
        # It may have stuck at any time since the row before.
        trusted = log_keys[max(np.searchsorted(log_keys, keys[rows[first]], "right") - 2, 0)]
        stuck |= (keys > trusted) & (keys < (keys[caught_up[0]] if len(caught_up) else np.inf))
    return stuck


def _reaching_back(log: np.ndarray, key: float) -> np.ndarray:
    """The log from the first frame's `key` on, if that is a few rows early at a steady speed."""
    known = log[np.isfinite(log[:, 1])]
    if len(known) < 3 or not key < known[0, 0]:
        return log
    early, usual = known[0, 0] - key, np.median(np.diff(known[:, 0]))
    keys = known[0, 0] + early * np.arange(3)
    near_m, far_m = np.diff(np.interp(keys, known[:, 0], known[:, 1], right=np.nan))
    if early > _LONGEST_SILENCE * usual or not abs(near_m - far_m) < 0.5:
        return log
    return np.vstack([(key, known[0, 1] - near_m), log[log[:, 0] >= known[0, 0]]])


def _end_to_end(numbers: np.ndarray, lengths_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each strip's middle and length. A lost one is as long as the rest, if those are all alike."""
    known = lengths_m[np.isfinite(lengths_m)]
    whole = known[: max(len(known) - 1, 1)]  # A recording's last file is often shorter.
    usual = whole[0] if len(whole) and not np.ptp(whole) else np.nan
    lengths_m = np.where(np.isfinite(lengths_m), lengths_m, usual)
    absent = np.diff(numbers, prepend=numbers[0] - 1) - 1
    ends = np.cumsum(lengths_m + np.where(absent > 0, absent * usual, 0))
    return ends - lengths_m / 2, lengths_m


def _interpolated(keys: np.ndarray, log: np.ndarray) -> np.ndarray:
    metres = np.interp(keys, log[:, 0], log[:, 1], left=np.nan, right=np.nan)
    if len(log) > 1:
        steps = np.diff(log[:, 0])
        row = np.searchsorted(log[:, 0], keys).clip(1, len(steps)) - 1
        # An odometer that logs by distance is silent while the car stands.
        moved = np.abs(np.diff(log[:, 1]))
        usual_m = np.nanmedian(moved) if np.isfinite(moved).any() else 0
        silent = (steps > _LONGEST_SILENCE * np.median(steps)) & (moved > 3 * usual_m)
        metres[silent[row] & ~np.isin(keys, log[:, 0])] = np.nan
    return metres
