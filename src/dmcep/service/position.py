"""Each frame's place on the line."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dmcep.service.position_log import CHAINAGE
from dmcep.service.settings import PositionSettings

_LONGEST_SILENCE = 10
"""Times a log's usual step. Across a longer one, such as a tunnel, positions are not guessed."""
_RECOUNTED, _UNCOVERED = "the files' counter began again", "the log does not cover them"


@dataclass(frozen=True)
class Places:
    numbers: np.ndarray
    """Each frame's count from the first, in which a frame that never came leaves a hole."""
    chainage_m: np.ndarray
    """At each frame's middle. NaN where it is not known."""
    length_m: np.ndarray
    """The track in each frame. Negative if chainage falls as the car travels."""
    method: str
    why_unplaced: str = ""
    """Why a frame has no chainage, if any was expected."""

    def along(self, frames: np.ndarray, fractions: np.ndarray) -> np.ndarray:
        """The chainage of points in `frames`: a row of `fractions` for each, as the car travels."""
        return self.chainage_m[frames, None] + self.length_m[frames, None] * (fractions - 0.5)

    @property
    def edges_m(self) -> np.ndarray:
        """Where each frame begins and ends."""
        return self.along(np.arange(len(self.numbers)), np.array([0, 1]))


def place_frames(
    names: Sequence[str],
    times_s: np.ndarray,
    settings: PositionSettings,
    log_kind: str | None,
    log: np.ndarray,
    strips_m: np.ndarray,
) -> Places:
    """`strips_m` is the length of each frame that is a B-scan, and otherwise NaN."""
    counters, trusted = _counters(names)
    counted = counters is not None and _steps_by_one(counters[:trusted])
    numbers = np.arange(len(names), dtype=float)
    if counters is not None and counted:
        numbers[:trusted] = counters[:trusted] - counters[:trusted].min()
        numbers[trusted:] += numbers[:trusted].max() + 1 - trusted
    sign = 1 if settings.direction == "increasing" else -1
    each = np.full(len(names), float(sign))
    if np.isfinite(strips_m).any():
        middle_m, lengths_m = _end_to_end(numbers, strips_m)
        middle_m[trusted:] = np.nan
        method = "B-scans are placed end to end, by their widths."
        why = _RECOUNTED if trusted < len(names) else "an earlier strip of unknown length was lost"
        return Places(numbers, settings.start_m + sign * middle_m, sign * lengths_m, method, why)
    if settings.metres_per_frame:
        chainage_m = settings.start_m + sign * settings.metres_per_frame * numbers
        chainage_m[trusted:] = np.nan
        how = "the counter in their names" if counted else "their order, as names are no counter"
        length_m = settings.frame_length_m or settings.metres_per_frame
        return Places(
            numbers, chainage_m, each * length_m, f"Frames are placed by {how}.", _RECOUNTED
        )
    if not log_kind or not settings.frame_length_m:
        unknown = np.full(len(names), np.nan)
        method = "No position is known, so frames are named instead."
        return Places(numbers, unknown, 0 * each, method, _UNCOVERED if settings.log else "")
    keys = times_s
    if log_kind.startswith("frame"):
        keys = (numbers if counters is None else counters).astype(float)
        keys[trusted:] = np.nan
    metres = _interpolated(keys, log)
    if log_kind.endswith(CHAINAGE):
        sign = 1 if log[-1, 1] >= log[0, 1] else -1
    else:  # A distance counts from the first frame, or from the log's start if that is later.
        first = metres[0] if np.isfinite(metres[:1]).any() else log[0, 1]
        metres = settings.start_m + sign * (metres - first)
    lengths_m = np.full(len(names), sign * settings.frame_length_m)
    why = _RECOUNTED if log_kind.startswith("frame") and trusted < len(names) else _UNCOVERED
    return Places(numbers, metres, lengths_m, "Frames are placed by the log.", why)


def _end_to_end(numbers: np.ndarray, lengths_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each strip's middle and length. A lost one is as long as the rest, if those are all alike."""
    order = np.argsort(numbers, kind="stable")
    known = lengths_m[order][np.isfinite(lengths_m[order])]
    whole = known[: max(len(known) - 1, 1)]  # A recording's last file is often shorter.
    usual = whole[0] if not np.ptp(whole) else np.nan
    lengths_m = np.where(np.isfinite(lengths_m), lengths_m, usual)
    absent = np.diff(numbers[order], prepend=numbers.min() - 1) - 1
    ends = np.cumsum(lengths_m[order] + np.where(absent > 0, absent * usual, 0))
    return ends[np.argsort(order)] - lengths_m / 2, lengths_m


def _counters(names: Sequence[str]) -> tuple[np.ndarray | None, int]:
    """The number in each name if they differ in nothing else, and how many precede a repeat."""
    first_seen: dict[str, int] = {}
    trusted = next((i for i, x in enumerate(names) if first_seen.setdefault(x, i) != i), len(names))
    parts = [re.fullmatch(r"(.*?)(\d{1,18})(\D*)", name) for name in names]
    matched = [each for each in parts if each]
    if not names or len(matched) < len(names) or len({(x[1], x[3]) for x in matched}) > 1:
        return None, trusted
    counters = np.array([int(each[2]) for each in matched])
    # Files may be finished a little out of order. A counter that falls far has started again.
    fallen = np.flatnonzero(counters < np.maximum.accumulate(counters) - 100)
    return counters, min(trusted, *fallen[:1].tolist(), len(names))


def _steps_by_one(counters: np.ndarray) -> bool:
    return len(counters) < 2 or np.median(np.diff(np.sort(counters))) < 2


def _interpolated(keys: np.ndarray, log: np.ndarray) -> np.ndarray:
    metres = np.interp(keys, log[:, 0], log[:, 1], left=np.nan, right=np.nan)
    if len(log) > 1:
        steps = np.diff(log[:, 0])
        row = np.searchsorted(log[:, 0], keys).clip(1, len(steps)) - 1
        # An odometer that logs by distance is silent while the car stands.
        moved = np.abs(np.diff(log[:, 1]))
        silent = (steps > _LONGEST_SILENCE * np.median(steps)) & (moved > 3 * np.median(moved))
        metres[silent[row] & ~np.isin(keys, log[:, 0])] = np.nan
    return metres
