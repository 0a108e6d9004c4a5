"""A run's database. A frame and its sightings are written in one transaction, or not at all."""

import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from dmcep.core.config import check_format
from dmcep.core.errors import DmcepError
from dmcep.service.legs import Legs
from dmcep.service.naming import parse_name

FORMAT = 3
FILE = "run.sqlite"
_FULL_BYTES = 2**20
_SCHEMA = """
BEGIN;
CREATE TABLE sessions (
    id INTEGER PRIMARY KEY, started_s REAL NOT NULL, source TEXT NOT NULL, bundle TEXT NOT NULL,
    backend TEXT NOT NULL, device TEXT NOT NULL, settings TEXT NOT NULL, ended_s REAL);
CREATE TABLE frames (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL, stamp TEXT NOT NULL DEFAULT '',
    session INTEGER NOT NULL, fate TEXT NOT NULL, detail TEXT NOT NULL DEFAULT '', time_s REAL,
    image_crc INTEGER, depth_crc INTEGER, offset_x REAL, offset_y REAL, width_px INTEGER);
CREATE INDEX frames_by_name ON frames (name);
CREATE TABLE sightings (
    frame INTEGER NOT NULL, name TEXT NOT NULL, score REAL NOT NULL,
    x1 REAL NOT NULL, y1 REAL NOT NULL, x2 REAL NOT NULL, y2 REAL NOT NULL, evidence TEXT);
CREATE TABLE positions (kind TEXT NOT NULL, key REAL NOT NULL, metres REAL NOT NULL);
CREATE TABLE alarms (
    kind TEXT PRIMARY KEY, message TEXT NOT NULL, first_s REAL NOT NULL, last_s REAL NOT NULL,
    count INTEGER NOT NULL);
CREATE TABLE telemetry (
    time_s REAL NOT NULL, session INTEGER NOT NULL, fps REAL NOT NULL, board TEXT);
PRAGMA user_version = 1;
COMMIT;
"""
_TO_FORMAT_2 = """
BEGIN;
ALTER TABLE frames ADD COLUMN length_m REAL;
ALTER TABLE sightings ADD COLUMN zone TEXT;
ALTER TABLE sightings ADD COLUMN side TEXT;
CREATE TABLE blind (frame INTEGER NOT NULL, x1 REAL NOT NULL, x2 REAL NOT NULL);
PRAGMA user_version = 2;
COMMIT;
"""
_TO_FORMAT_3 = """
BEGIN;
ALTER TABLE sessions ADD COLUMN model TEXT;
ALTER TABLE frames ADD COLUMN leg INTEGER;
ALTER TABLE frames ADD COLUMN sequence INTEGER;
ALTER TABLE frames ADD COLUMN health TEXT;
ALTER TABLE frames ADD COLUMN depth_stamp TEXT NOT NULL DEFAULT '';
ALTER TABLE frames ADD COLUMN thumbnail BLOB;
UPDATE frames SET stamp = '' WHERE stamp = 'recorded';
CREATE UNIQUE INDEX frames_by_identity ON frames (leg, sequence);
CREATE INDEX frames_by_image ON frames (image_crc);
CREATE INDEX frames_by_depth ON frames (depth_crc);
CREATE TABLE unrecognised (
    frame INTEGER NOT NULL, x1 REAL NOT NULL, y1 REAL NOT NULL, x2 REAL NOT NULL, y2 REAL NOT NULL,
    evidence TEXT);
CREATE INDEX sightings_by_frame ON sightings (frame);
CREATE INDEX unrecognised_by_frame ON unrecognised (frame);
CREATE INDEX blind_by_frame ON blind (frame);
CREATE TABLE logs (
    id INTEGER PRIMARY KEY, kind TEXT NOT NULL, set_aside TEXT NOT NULL, doubts TEXT NOT NULL);
INSERT INTO logs SELECT 1, kind, '{}', '[]' FROM positions LIMIT 1;
ALTER TABLE positions RENAME TO old_positions;
CREATE TABLE positions (
    log INTEGER NOT NULL, key REAL NOT NULL, metres REAL, PRIMARY KEY (log, key)) WITHOUT ROWID;
INSERT OR IGNORE INTO positions SELECT 1, key, metres FROM old_positions;
DROP TABLE old_positions;
CREATE TABLE fixes (
    key REAL PRIMARY KEY, longitude REAL NOT NULL, latitude REAL NOT NULL) WITHOUT ROWID;
PRAGMA user_version = 3;
"""
_ALARM = (
    "INSERT INTO alarms VALUES (:kind, :message, :now, :now, 1) ON CONFLICT (kind) "
    "DO UPDATE SET message = :message, last_s = :now, count = count + 1"
)
_DISK_FULL = "The disk was full, so pictures were deleted for room."
Row = Sequence[Any] | Mapping[str, Any]


class Store:
    """The writing side. On a full disk it calls `make_room`, until that has nothing to give."""

    def __init__(self, run: Path, make_room: Callable[[], bool] = lambda: False) -> None:
        self.run, self.make_room, self.session = run, make_room, 0
        self._uncommitted: list[tuple[str, Sequence[Row]]] = []
        self.failed = was_full = False
        while True:
            try:
                self.db = _opened(run)
                break
            except sqlite3.OperationalError as error:
                if not (was_full := self._made_room(error)):
                    raise
        if was_full:
            self.alarm("disk full", _DISK_FULL)

    def write(self, statement: str, *rows: Row) -> None:
        """Takes effect at once for this connection, and lasts from the next `commit`."""
        if rows:
            self._uncommitted.append((statement, rows))
            self._with_room(lambda: self.db.executemany(statement, rows), lambda: None)

    def commit(self) -> None:
        self._with_room(self.db.commit, self.db.commit)
        self._uncommitted.clear()

    def begin_session(self, facts: Mapping[str, str | None]) -> None:
        self.write(
            f"INSERT INTO sessions (started_s, {', '.join(facts)}) VALUES (?{', ?' * len(facts)})",
            (time.time(), *facts.values()),
        )
        (self.session,) = self.db.execute("SELECT max(id) FROM sessions").fetchone()

    def end_session(self) -> None:
        self.write("UPDATE sessions SET ended_s = ? WHERE id = ?", (time.time(), self.session))

    def sessions_like_this(self) -> set[int]:
        """Those with this one's bundle and settings, which would judge a frame as it does."""
        query = (
            "SELECT id FROM sessions "
            "WHERE (bundle, settings) = (SELECT bundle, settings FROM sessions WHERE id = ?)"
        )
        return {row[0] for row in self.db.execute(query, (self.session,))}

    def alarm(self, kind: str, message: str) -> None:
        self.write(_ALARM, {"kind": kind, "message": valid_text(message), "now": time.time()})

    def _with_room(self, attempt: Callable[[], object], after_redo: Callable[[], None]) -> None:
        """A full disk ends the transaction, so all since the last commit is written again."""

        def redo() -> None:
            for statement, rows in self._uncommitted:
                self.db.executemany(statement, rows)
            after_redo()

        while True:
            try:
                attempt()
                return
            except sqlite3.OperationalError as error:
                self.db.rollback()
                if not self._made_room(error):
                    self.failed = True
                    raise
                if attempt is not redo:
                    alarm = {"kind": "disk full", "message": _DISK_FULL, "now": time.time()}
                    self._uncommitted.append((_ALARM, [alarm]))
                attempt = redo

    def _made_room(self, error: sqlite3.Error) -> bool:
        """An I/O error may be a full disk too, but is more often a failing one."""
        full = "is full" in str(error) or shutil.disk_usage(self.run).free < _FULL_BYTES
        return full and self.make_room()


@contextmanager
def reading(run: Path) -> Iterator[sqlite3.Connection]:
    """One consistent view of a run, also while it is being written."""
    if not (run / FILE).is_file():
        raise DmcepError(f"{run} has no {FILE}. Give the --out folder of `dmcep run`.")
    with explained(run), ExitStack() as stack:
        db = stack.enter_context(closing(sqlite3.connect(run / FILE)))
        if _version(db, run) < FORMAT:  # An older dmcep may be writing it, so only a copy changes.
            stored, db = db, stack.enter_context(closing(sqlite3.connect(":memory:")))
            stored.backup(db)
            _upgrade(db, run)
        db.row_factory = sqlite3.Row
        db.execute("BEGIN")
        yield db


@contextmanager
def explained(run: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise DmcepError(
            f"{run / FILE} cannot be used ({error}). Check the free space and the permissions, "
            "and give the command again."
        ) from error


def _opened(run: Path) -> sqlite3.Connection:
    db = sqlite3.connect(run / FILE)
    with ExitStack() as on_failure:
        on_failure.callback(db.close)
        db.row_factory = sqlite3.Row
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            db.executescript(_SCHEMA)
        _upgrade(db, run)
        on_failure.pop_all()
    return db


def _upgrade(db: sqlite3.Connection, run: Path) -> None:
    if _version(db, run) == 1:
        db.executescript(_TO_FORMAT_2)
    if _version(db, run) == 2:
        db.executescript(_TO_FORMAT_3)
        legs = Legs(db, live=False)
        rows = db.execute("SELECT id, name, session, time_s FROM frames ORDER BY id").fetchall()
        for row, name, session, time_s in rows:
            identity, _ = legs.add(parse_name(name), session, time_s)
            db.execute("UPDATE frames SET leg = ?, sequence = ? WHERE id = ?", (*identity, row))
        db.commit()


def _version(db: sqlite3.Connection, run: Path) -> int:
    if not (version := db.execute("PRAGMA user_version").fetchone()[0]):
        raise DmcepError(f"{run / FILE} holds no run. Give another folder.")
    check_format(version, FORMAT, run / FILE)
    return int(version)


def valid_text(message: str) -> str:
    return message.encode(errors="backslashreplace").decode()
