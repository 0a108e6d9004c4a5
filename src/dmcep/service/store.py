"""A run's database. A frame and its sightings are written in one transaction, or not at all."""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from dmcep.core.config import check_format
from dmcep.core.errors import DmcepError
from dmcep.service.frames import Offer, Outcome

FORMAT = 3
FILE = "run.sqlite"
FROZEN = "the camera is frozen", "depth is frozen"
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
CREATE TABLE unrecognised (
    frame INTEGER NOT NULL, x1 REAL NOT NULL, y1 REAL NOT NULL, x2 REAL NOT NULL, y2 REAL NOT NULL,
    evidence TEXT);
PRAGMA user_version = 3;
COMMIT;
"""


class Store:
    """The writing side. Callers group their writes with `with store.db:`."""

    def __init__(self, run: Path) -> None:
        self.db = sqlite3.connect(run / FILE)
        self.db.execute("PRAGMA journal_mode = WAL")
        self.db.execute("PRAGMA synchronous = FULL")
        if not self.db.execute("SELECT 1 FROM sqlite_master").fetchone():
            self.db.executescript(_SCHEMA)
        _upgrade(self.db, run)
        self.session = 0

    def begin_session(self, facts: Mapping[str, str], listed: Iterable[str]) -> None:
        self.session = (
            self.db.execute(
                "INSERT INTO sessions "
                "(started_s, source, bundle, backend, device, settings, model) "
                "VALUES (:now, :source, :bundle, :backend, :device, :settings, :model)",
                {"now": time.time(), **facts},
            ).lastrowid
            or 0
        )
        self.db.executemany(
            "INSERT INTO frames (name, session, fate) SELECT :name, :session, 'waiting' "
            "WHERE NOT EXISTS (SELECT 1 FROM frames WHERE name = :name)",
            ({"name": name, "session": self.session} for name in listed),
        )

    def end_session(self) -> None:
        self.db.execute("UPDATE sessions SET ended_s = ? WHERE id = ?", (time.time(), self.session))

    def has_seen(self, offer: Offer) -> bool:
        """A frame that was missed gets another chance, and one that was seen gets none."""
        stamps = {stamp for _, stamp, _ in self._rows(offer.name)} - {""}
        return bool(stamps) and offer.stamp() in stamps

    def record(self, outcome: Outcome, reoffered: bool) -> None:
        """With `reoffered`, a source may name a frame again, and a miss never undoes a success."""
        rows = self._rows(outcome.name)
        if any(stamp and stamp == outcome.stamp for _, stamp, _ in rows):
            return
        if reoffered and not outcome.stamp and rows and rows[-1][1]:
            return
        unseen = (
            x for x, stamp, session in rows if not stamp and (reoffered or session == self.session)
        )
        row, sightings = next(unseen, None), outcome.sightings
        fate, detail = outcome.fate, outcome.detail
        if fate == "inspected" and (frozen := self._frozen(outcome, row)):
            fate, detail = "unjudged", frozen
            sightings = () if frozen == FROZEN[0] else sightings  # They show other track.
        offset = outcome.offset_px or (None, None)
        row = self.db.execute(
            "INSERT OR REPLACE INTO frames VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                *(row, outcome.name, outcome.stamp, self.session, fate, _text(detail)),
                *(outcome.time_s, *outcome.signatures, *offset, outcome.width_px, outcome.length_m),
                *(None, None, json.dumps(outcome.health) if outcome.health else None),
            ),
        ).lastrowid
        self.db.executemany(
            "INSERT INTO sightings VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            ((row, x.name, x.score, *x.box, x.evidence, x.zone, x.side) for x in sightings),
        )
        self.db.executemany(
            "INSERT INTO blind VALUES (?, ?, ?)", ((row, *x) for x in outcome.blind)
        )
        self.db.executemany(
            "INSERT INTO unrecognised VALUES (?, ?, ?, ?, ?, ?)",
            ((row, *x.box, x.evidence) for x in outcome.unrecognised if detail != FROZEN[0]),
        )

    def alarm(self, kind: str, message: str) -> None:
        self.db.execute(
            "INSERT INTO alarms VALUES (:kind, :message, :now, :now, 1) ON CONFLICT (kind) "
            "DO UPDATE SET message = :message, last_s = :now, count = count + 1",
            {"kind": kind, "message": _text(message), "now": time.time()},
        )

    def note_telemetry(self, fps: float, board: dict[str, Any] | None) -> None:
        row = time.time(), self.session, fps, board and json.dumps(board)
        self.db.execute("INSERT INTO telemetry VALUES (?, ?, ?, ?)", row)

    def add_positions(self, kind: str, rows: Sequence[tuple[float, float]]) -> None:
        """Those of a log's rows that come after the ones already held."""
        last = self.db.execute("SELECT key FROM positions ORDER BY rowid DESC LIMIT 1").fetchone()
        new = ((kind, *row) for row in rows if not last or row[0] > last[0])
        self.db.executemany("INSERT INTO positions VALUES (?, ?, ?)", new)

    def _rows(self, name: str) -> list[tuple[int, str, int]]:
        query = "SELECT id, stamp, session FROM frames WHERE name = ? ORDER BY id"
        return self.db.execute(query, (name,)).fetchall()

    def _frozen(self, outcome: Outcome, row: int | None) -> str | None:
        before = self.db.execute(
            "SELECT image_crc, depth_crc FROM frames WHERE id < ? ORDER BY id DESC LIMIT 1",
            (row or 2**62,),
        ).fetchone()
        pairs = zip(FROZEN, before or (), outcome.signatures, strict=False)
        return next((text for text, old, new in pairs if new is not None and old == new), None)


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


def _upgrade(db: sqlite3.Connection, run: Path) -> None:
    if _version(db, run) == 1:
        db.executescript(_TO_FORMAT_2)
    if _version(db, run) == 2:
        db.executescript(_TO_FORMAT_3)


def _version(db: sqlite3.Connection, run: Path) -> int:
    if not (version := db.execute("PRAGMA user_version").fetchone()[0]):
        raise DmcepError(f"{run / FILE} holds no run. Give another folder.")
    check_format(version, FORMAT, run / FILE)
    return int(version)


def _text(message: str) -> str:
    return message.encode(errors="backslashreplace").decode()
