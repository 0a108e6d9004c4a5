"""The rows of a position log whose times or frame numbers rise."""

from bisect import bisect_left
from datetime import datetime, timedelta

import numpy as np

from dmcep.core.errors import DmcepError
from dmcep.core.sequences import runs

_LASTING = 3
"""So many rows in a row out of order are no slip of the pen."""


def named(key: float, timed: bool) -> str:
    if not timed:
        return f"frame {key:.0f}"
    if not 1e9 < key < 1e10:
        return f"{key:.1f} s"
    return f"{datetime(1970, 1, 1) + timedelta(seconds=key):%Y-%m-%d %H:%M:%S} UTC"


def unwrapped(frames: np.ndarray) -> np.ndarray:
    """Frame numbers that go on counting where they wrapped at a power of two or ten."""
    steps = np.diff(frames, prepend=frames[:1])
    usual = np.median(steps[steps > 0]) if (steps > 0).any() else 0
    moduli = np.sort([*2.0 ** np.arange(4, 33), *10.0 ** np.arange(2, 10)])
    added = np.zeros(len(frames))
    for row in np.flatnonzero(steps < -10):
        fitting = moduli[(moduli > frames[row - 1]) & (moduli + steps[row] <= 1.5 * usual)]
        # One wrong number is no wrap: the next row would be back where the last one was.
        if len(fitting) and steps[row + 1 : row + 2].sum() < -steps[row] / 2:
            added[row] = fitting[np.argmin(np.abs(fitting + steps[row] - usual))]
    return frames + np.cumsum(added)


def in_order(
    keys: np.ndarray, values: np.ndarray, timed: bool, where: str
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The rows to keep, by rising key, those that are out of order, and doubts.

    A row that repeats the key before it, or a whole earlier row, is neither.
    """
    rows = np.flatnonzero(np.diff(keys, prepend=np.nan) != 0)
    steps = np.diff(keys[rows])
    if (steps > 0).all():
        return rows, rows[:0], []
    if (steps < 0).mean() > 0.9 and len(steps) > 1:  # The newest row comes first.
        rows = rows[::-1]
    by_key = rows[np.argsort(keys[rows], kind="stable")]
    copies = by_key[1:][(np.diff(keys[by_key]) == 0) & (np.diff(values[by_key]) == 0)]
    rows = rows[~np.isin(rows, copies)]
    keys = keys[rows]
    kept = _longest_rise(keys)
    good = keys[kept]
    usual = np.median(np.diff(good)) if len(good) > 1 else 0
    for start, end in runs(~kept):
        if end - start < _LASTING - (start > 0 and end < len(keys)):
            continue
        lost = keys[start:end]
        after = np.searchsorted(good, lost).clip(1, len(good) - 1)
        twice = np.minimum(abs(good[after] - lost), abs(good[after - 1] - lost)) < 0.6 * usual
        # Where the rows on both sides leave room for these, only their own keys were wrong.
        room = keys[end] - keys[start - 1] if start > 0 and end < len(keys) else 0
        late = not twice.any() and good[0] < lost.min() and lost.max() < good[-1]
        if room > (len(lost) / 2 + 1) * usual or late or (np.diff(lost) < 0).mean() > 0.2:
            continue
        fall = max(start - 1, 0) + int(np.argmax(np.diff(keys[max(start - 1, 0) : end + 1]) < 0))
        if timed and not twice.any() and start == 0 and end < 10:
            continue  # A receiver's clock is set by its first fixes.
        kept[:] = False
        kept[: fall + 1] = _longest_rise(keys[: fall + 1])
        if timed and twice.any():  # Those times came twice, and a frame's may be either.
            kept &= keys < keys[fall + 1]
        doubt = (
            f"The log's {'clock' if timed else 'frame number'} goes back from "
            f"{named(keys[fall], timed)} to {named(keys[fall + 1], timed)}, so later frames have "
            "no chainage."
        )
        return rows[kept], rows[~kept], [doubt]
    if kept.mean() < 0.6 and len(keys) > 1:
        raise DmcepError(f"{where} does not rise from row to row. Sort the rows.")
    return rows[kept], rows[~kept], []


def _longest_rise(keys: np.ndarray) -> np.ndarray:
    """The longest rising subsequence, so that one key far ahead does not oust all that follow."""
    tails: list[float] = []
    lengths = []
    for key in keys.tolist():
        at = len(tails) if not tails or key > tails[-1] else bisect_left(tails, key)
        # The first row with a key is the one to believe.
        lengths.append(-1 if tails[at : at + 1] == [key] else at)
        tails[at : at + 1] = [key]
    kept, wanted = np.zeros(len(keys), bool), len(tails) - 1
    for row in reversed(range(len(keys))):
        if lengths[row] == wanted >= 0:
            kept[row], wanted = True, wanted - 1
    return kept
