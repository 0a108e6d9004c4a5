"""Odometer and GNSS logs: what they say of the car's place, and how far that can be believed."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from dmcep.core.errors import DmcepError
from dmcep.core.files import read_limited
from dmcep.service.position.logs.csv_files import read_csv
from dmcep.service.position.logs.distance import SURE_M, from_fixes, from_odometer
from dmcep.service.position.logs.jumps import stale
from dmcep.service.position.logs.order import in_order, named, unwrapped
from dmcep.service.position.logs.receivers import SENTENCE, read_gpx, read_nmea
from dmcep.service.position.logs.text import CHAINAGE, DISTANCE, FIXES, Fault, Readings

_LARGEST_MB = 500


@dataclass(frozen=True)
class PositionLog:
    kind: str
    """What the rows hold, such as `frame chainage_m`. Empty until a growing log has a header."""
    rows: np.ndarray
    """Key and metres, N x 2, by rising key. Metres are NaN where the place is in doubt."""
    set_aside: dict[str, int] = field(default_factory=dict)
    """How many rows were not believed, by cause."""
    doubts: list[str] = field(default_factory=list)
    """Why places are absent, in sentences for alarms."""
    fixes: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))
    """Key, longitude and latitude of each fix that was believed."""


def load_position_log(path: Path, growing: bool = False) -> PositionLog:
    """Read a log. Of one that is `growing`, the last line counts only once it has ended."""
    log = _readings(path, growing)
    if log is None:
        return PositionLog("", np.empty((0, 2)))
    faults, values = log.faults.astype(int), log.values
    faults[(faults == Fault.NONE) & ~(np.isfinite(log.keys) & np.isfinite(values))] = Fault.EMPTY
    if log.quantity == FIXES:
        faults[(faults == Fault.NONE) & _nowhere(values)] = Fault.NO_FIX
    keys = log.keys.copy()
    rows = np.flatnonzero(np.isfinite(keys))
    if not log.timed:
        keys[rows] = unwrapped(keys[rows])
    # A row without a fix may not have the time either, so it has no say in the order.
    rows = rows[faults[rows] == Fault.NONE]
    where = f"{path}: the {'time' if log.timed else 'frame number'}"
    kept, disordered, doubts = in_order(keys[rows], values[rows], log.timed, where)
    faults[rows[disordered]], rows = Fault.OUT_OF_ORDER, rows[kept]
    rows = rows[~stale(keys[rows], values[rows], log.timed)]
    metres = np.zeros(len(rows)) if log.quantity == FIXES else values[rows]
    if len(rows) > 1:
        if log.quantity == FIXES:
            found = from_fixes(keys[rows], values[rows], log.timed)
        else:
            found = from_odometer(keys[rows], metres, log.timed, log.quantity == CHAINAGE)
        faults[rows] = found.faults
        rows, metres, doubts = rows[found.faults == Fault.NONE], found.metres, found.doubts + doubts
    elif not len(rows) and len(keys):
        doubts = doubts or [f"None of the {len(keys)} rows of {path} gives a place."]
    missing = keys[(faults != Fault.NONE) & (faults != Fault.OUT_OF_ORDER) & np.isfinite(keys)]
    table, unsure = _with_gaps(keys[rows], metres, np.unique(missing), log.timed)
    counts = {x.name.lower().replace("_", " "): int((faults == x).sum()) for x in Fault if x}
    return PositionLog(
        f"{'time' if log.timed else 'frame'} {CHAINAGE if log.quantity == CHAINAGE else DISTANCE}",
        table,
        {cause: count for cause, count in counts.items() if count},
        [*log.doubts, *unsure, *doubts],
        _believed_fixes(log, keys, rows),
    )


def _nowhere(fixes: np.ndarray) -> np.ndarray:
    return np.asarray((abs(fixes) < 0.01) | (abs(fixes.imag) >= 90) | (abs(fixes.real) > 360))


def _believed_fixes(log: Readings, keys: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`rows` are those whose place is believed."""
    if log.quantity == FIXES:
        fixes = log.values
    else:
        fixes = np.full(len(keys), np.nan, complex) if log.fixes is None else log.fixes
        rows = rows[np.isfinite(fixes[rows]) & ~_nowhere(fixes[rows])]
        # A logger repeats the last fix in each row until the next one comes.
        rows = rows[np.diff(fixes[rows], prepend=0) != 0]
        if len(rows) > 1:
            found = from_fixes(keys[rows], fixes[rows], log.timed)
            rows = rows[found.faults == Fault.NONE][np.isfinite(found.metres)]
    return np.stack([keys, fixes.real, fixes.imag], 1)[rows]


def _readings(path: Path, growing: bool) -> Readings | None:
    content = read_limited(path, _LARGEST_MB)
    if re.match(rb"(\xef\xbb\xbf)?\s*<", content):
        return read_gpx(content, path, growing)
    if growing:
        content = content[: max(content.rfind(b"\n"), content.rfind(b"\r")) + 1]
    if SENTENCE.search(content[:20_000].decode("latin-1")):
        return read_nmea(content, path, growing)
    try:
        return read_csv(content, path)
    except DmcepError:
        # So far there is at most a title, or sentences about the satellites.
        if growing and not re.search(rb"(?m)^[^$#\n]*\d[^\n]*[,;\t|]|^\W*\d|\xff|\0", content):
            return None
        raise


def _with_gaps(
    keys: np.ndarray, metres: np.ndarray, missing: np.ndarray, timed: bool
) -> tuple[np.ndarray, list[str]]:
    """The table, with NaN at the `missing` keys unless the speed around them was steady."""
    table = np.stack([keys, metres], 1)
    missing = missing[~np.isin(missing, keys)]
    if len(keys) < 2 or not len(missing):
        return table, []
    usual = float(np.median(np.diff(keys)))
    reach = max(3 * usual, 3.0 if timed else 0)
    # Receivers without a fix count from 1980, and that is not when the log began.
    missing = missing[(missing > keys[0] - 1e5 * usual) & (missing < keys[-1] + 1e5 * usual)]

    def speed(first: np.ndarray, last: np.ndarray) -> np.ndarray:
        """NaN outside the log."""
        first, last = first.clip(keys[0], keys[-1]), last.clip(keys[0], keys[-1])
        moved_m = np.interp(last, keys, metres) - np.interp(first, keys, metres)
        return np.asarray(moved_m / np.where(last > first, last - first, np.nan))

    following = np.searchsorted(keys, missing)
    first, last = keys[(following - 1).clip(0)], keys[following.clip(max=len(keys) - 1)]
    before, after = speed(first - reach, first), speed(last, last + reach)
    across = speed(first, last)
    unsure_m = np.fmax(abs(before - across), abs(after - across)) * (last - first) / 4
    if timed:  # No train changes its speed by much in a moment, whatever the noise suggests.
        unsure_m = np.minimum(unsure_m, (last - first) ** 2 / 10)
    # Before the first good row and after the last, the speed there is carried on for a moment.
    outside, beyond = first == last, missing - first
    near = np.where(beyond < 0, after, before)
    inner = first - np.sign(beyond) * 2 * reach
    far = speed(np.minimum(first, inner), np.maximum(first, inner))
    outer_m = np.where(abs(beyond) <= reach, 2 * abs((near - far) * beyond), np.inf)
    unsure = np.where(outside, outer_m, unsure_m) > SURE_M
    filled_m = np.where(unsure, np.nan, np.interp(first, keys, metres) + near * beyond)
    table = np.concatenate([table, np.stack([missing, filled_m], 1)[unsure | outside]])
    table = table[np.argsort(table[:, 0], kind="stable")]
    if not unsure.any():
        return table, []
    # The sentence stays the same while the log grows, so that it raises one alarm.
    return table, [
        f"The log has no usable reading at {named(missing[unsure][0], timed)}. Frames there, and "
        "in any later such stretch, have no chainage."
    ]
