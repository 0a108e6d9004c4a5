"""The run's copy of the position log, so that its folder is all that a report needs."""

import json
import sqlite3
import time
from collections import Counter
from pathlib import Path

import numpy as np

from dmcep.core.errors import DmcepError
from dmcep.service.naming import TIME_STAMP
from dmcep.service.position.logs.loading import PositionLog, load_position_log
from dmcep.service.position.logs.text import CHAINAGE
from dmcep.service.store import Store

_EVERY_S, _RETRY_S, _MOST_LOAD = 1.0, 10.0, 0.02
_DOUBTED_ROWS = 10
"""A log's first rows may turn out to be wrong only once more have come."""
_BROKEN = "The log was replaced, and the new file does not join up with the old one."


class LogCopier:
    """Follows a log that grows, is revised, or is rotated. Each file becomes a row of `logs`."""

    def __init__(self, store: Store, path: Path, growing: bool) -> None:
        self.store, self.path, self.growing = store, path, growing
        self.due_s = 0.0
        self._state: tuple[int, ...] = ()

    def copy(self) -> None:
        start_s = time.monotonic()
        self.due_s = start_s + _RETRY_S
        if self._state and not self.path.exists():  # It is being rotated.
            self.due_s = start_s + _EVERY_S
            return
        stat = self.path.stat()
        if (state := (stat.st_ino, stat.st_size, stat.st_mtime_ns)) != self._state:
            self._take(load_position_log(self.path, self.growing))
            self._state = state
        self.due_s = start_s + max(_EVERY_S, (time.monotonic() - start_s) / _MOST_LOAD)

    def _take(self, log: PositionLog) -> None:
        db, rows = self.store.db, log.rows
        if not len(rows) and not log.doubts:
            return
        latest = db.execute("SELECT id, kind FROM logs ORDER BY id DESC").fetchone()
        number, kind = latest or (1, log.kind)
        held = _rows(db, number)
        if len(held) and not len(rows):
            return
        if len(held):
            if kind != log.kind or self._is_other_trip(held, rows):
                raise DmcepError(
                    f"{self.path} no longer fits the rows that this run has taken from it, so it "
                    "is not used. If it is a correction, place by it with `dmcep report --config`."
                )
            revised = _DOUBTED_ROWS if log.set_aside else 0
            if rows[0, 0] > held[min(revised, len(held) - 1), 0]:
                number, held = number + 1, held[:0]
        shared = min(len(held), len(rows))
        equal = np.isclose(held[:shared], rows[:shared], 0, 0, equal_nan=True).all(1)
        kept = shared if equal.all() else int(equal.argmin())
        notes = json.dumps(log.set_aside), json.dumps(log.doubts)
        self.store.write("REPLACE INTO logs VALUES (?, ?, ?, ?)", (number, log.kind, *notes))
        if kept < min(len(held), len(rows)):  # A file that was merely cut short takes nothing away.
            stale = number, held[kept, 0]
            self.store.write("DELETE FROM positions WHERE log = ? AND key >= ?", stale)
        new = ((number, *row) for row in rows[kept:].tolist())
        self.store.write("INSERT INTO positions VALUES (?, ?, ?)", *new)
        if len(log.fixes):
            self._take_fixes(log.fixes)

    def _take_fixes(self, fixes: np.ndarray) -> None:
        """Later rows can show that a fix was a jump, so those that differ are written again."""
        held = _fixes(self.store.db)
        held = held[(held[:, 0] >= fixes[0, 0]) & (held[:, 0] <= fixes[-1, 0])]
        shared = min(len(held), len(fixes))
        kept = int(np.append((held[:shared] == fixes[:shared]).all(1), False).argmin())
        self.store.write("DELETE FROM fixes WHERE key = ?", *held[kept:, :1].tolist())
        self.store.write("REPLACE INTO fixes VALUES (?, ?, ?)", *fixes[kept:].tolist())

    def _is_other_trip(self, held: np.ndarray, rows: np.ndarray) -> bool:
        """Frame numbers begin again with the camera, and then mean other track."""
        if rows[0, 0] >= TIME_STAMP or rows[0, 0] > held[0, 0]:
            return False
        apart_m = np.abs(np.interp(rows[:, 0], held[:, 0], held[:, 1], np.nan, np.nan) - rows[:, 1])
        query = "SELECT 1 FROM frames WHERE leg > 0 GROUP BY leg HAVING count(*) > 2"
        restarted = rows[-1, 0] < held[-1, 0] or self.store.db.execute(query).fetchone()
        return bool(restarted) and (apart_m > 1).sum() >= (apart_m <= 1).sum()


def adopt_log(store: Store, recorded: sqlite3.Connection) -> None:
    """Take over another run's copy. The file may since have been rotated, or hold another trip."""
    for table in "logs", "positions", "fixes":
        if rows := [*map(tuple, recorded.execute(f"SELECT * FROM {table}"))]:
            store.write(f"REPLACE INTO {table} VALUES (?{', ?' * (len(rows[0]) - 1)})", *rows)


def copied_log(db: sqlite3.Connection) -> PositionLog:
    """The run's files of the log, joined."""
    kind, rows, set_aside, doubts = "", np.empty((0, 2)), Counter[str](), []
    for number, kind, counts, notes in db.execute("SELECT * FROM logs ORDER BY id").fetchall():
        set_aside.update(json.loads(counts))
        doubts += json.loads(notes)
        piece = _rows(db, number)
        if len(rows) and len(piece):
            if not kind.endswith(CHAINAGE):
                piece[:, 1] += (offset_m := _offset_m(rows, piece))
                doubts += [_BROKEN] * bool(np.isnan(offset_m))
            rows = rows[rows[:, 0] < piece[0, 0]]
        rows = np.concatenate([rows, piece])
    return PositionLog(kind, rows, dict(set_aside), list(dict.fromkeys(doubts)), _fixes(db))


def _offset_m(old: np.ndarray, new: np.ndarray) -> float:
    """What brings a new file's distances into line. GNSS counts from 0 in each file."""
    key, metres = new[0]
    if key <= old[-1, 0]:
        return float(np.interp(key, *old.T) - metres)
    before, after = old[-4:], new[:4]
    if len(before) < 2:
        return np.nan
    speeds = [(x[-1, 1] - x[0, 1]) / (x[-1, 0] - x[0, 0]) for x in (before, after) if len(x) > 1]
    silence = key - old[-1, 0]
    expected_m = old[-1, 1] + silence * np.mean(speeds)
    if metres and abs(metres - expected_m) <= 1 + 0.5 * abs(expected_m - old[-1, 1]):
        return 0.0  # An odometer that went on counting.
    short = silence <= 3.5 * np.median(np.diff(before[:, 0]))
    return float(expected_m - metres) if short and np.ptp(speeds) * silence < 1 else np.nan


def _fixes(db: sqlite3.Connection) -> np.ndarray:
    return np.array([*map(tuple, db.execute("SELECT * FROM fixes ORDER BY key"))]).reshape(-1, 3)


def _rows(db: sqlite3.Connection, number: int) -> np.ndarray:
    rows = db.execute("SELECT key, metres FROM positions WHERE log = ? ORDER BY key", (number,))
    return np.array([*map(tuple, rows)], float).reshape(-1, 2)
