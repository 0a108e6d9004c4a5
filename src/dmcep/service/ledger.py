"""One record for each frame: opened when the frame arrives, and filled in when it is judged."""

import json
import sqlite3
from collections import deque
from contextlib import suppress
from dataclasses import dataclass

from dmcep.core.errors import StreamError
from dmcep.service.frames import GONE, MissedError, Outcome, SourceFrame, Stamps
from dmcep.service.legs import NEAR, Identity, Legs
from dmcep.service.naming import Name, parse_name
from dmcep.service.store import Store, valid_text
from dmcep.service.thumbnails import is_copy, thumbnail
from dmcep.tasks.track.health import DISAGREE

FROZEN = "the camera is frozen", "depth is frozen"
_SEEN = "inspected", "unjudged"
_NAMESAKES = 8
ONE_STREAM_FRAMES = 1024
"""How far back one stream's checksum is looked for. Further back, 32 bits would match by chance."""


@dataclass(frozen=True)
class Entry:
    row: int
    name: str
    identity: Identity
    due: bool
    """Whether the frame is still to be inspected."""


class Ledger:
    def __init__(self, store: Store, live: bool) -> None:
        """A `live` source never delivers a frame twice."""
        self.store, self.live, self.legs = store, live, Legs(store.db, live)
        self._equivalent_sessions = store.sessions_like_this()
        self._unproven: deque[tuple[int, Name, sqlite3.Row | None]] = deque(maxlen=1000)
        """The latest arrivals that were taken for late or mended, each with its former record."""

    def admit(self, frame: SourceFrame) -> Entry:
        """Find the frame's record, or open one as `waiting`."""
        name, stamps = parse_name(frame.name), frame.stamps()
        query = "SELECT * FROM frames WHERE name IN (?, ?) ORDER BY id DESC LIMIT ?"
        names = frame.name, frame.depth_name or frame.name
        rows = [] if self.live else self.store.db.execute(query, (*names, _NAMESAKES)).fetchall()
        for row in rows:
            if True in (agreement := _agreement(row, stamps)) and False not in agreement:
                self._unproven.clear()
                return self._again(row, stamps)
        if rows and self._is_same(rows[0], frame, name, stamps):
            if True not in _agreement(rows[0], stamps) and rows[0]["fate"] not in _SEEN:
                self._unproven.append((rows[0]["id"], name, rows[0]))
            return self._again(rows[0], stamps)
        identity, late = self.legs.add(name, self.store.session, frame.arrived_s)
        row_id = self._insert(frame.name, frame.time_s, stamps, identity, "waiting")
        if late:
            self._unproven.append((row_id, name, None))
        else:
            self._take_along(name, identity)
        return Entry(row_id, frame.name, identity, True)

    def record(self, entry: Entry, outcome: Outcome) -> None:
        """A miss never undoes what the detector has seen."""
        write, row, session = self.store.write, entry.row, self.store.session
        detail = valid_text(outcome.detail)
        if outcome.status not in _SEEN:
            write(
                "UPDATE frames SET fate = ?, detail = ?, session = ? "
                "WHERE id = ? AND fate NOT IN (?, ?)",
                (outcome.status, detail, session, row, *_SEEN),
            )
            return
        frozen = self._frozen(entry, outcome)
        # One frozen stream also makes the two disagree, and is the cause to name.
        overruled = frozen and (outcome.status == "inspected" or outcome.detail == DISAGREE)
        verdict = ("unjudged", frozen) if overruled else (outcome.status, detail)
        write(
            "UPDATE frames SET fate = ?, detail = ?, session = ?, image_crc = ?, "
            "stamp = coalesce(nullif(?, ?), stamp), depth_crc = ?, offset_x = ?, offset_y = ?, "
            "width_px = ?, length_m = ?, health = ?, thumbnail = ? WHERE id = ?",
            (
                *verdict,
                *(session, outcome.signatures[0], outcome.stamp, GONE, outcome.signatures[1]),
                *(*(outcome.offset_px or (None, None)), outcome.width_px, outcome.length_m),
                *(json.dumps(outcome.health) if outcome.health else None, outcome.thumbnail, row),
            ),
        )
        for table in "sightings", "unrecognised", "blind":
            write(f"DELETE FROM {table} WHERE frame = ?", (row,))
        if frozen == FROZEN[0]:  # What it shows is other track.
            return
        found = (
            (row, x.name, x.score, *x.box, x.evidence, x.zone, x.side) for x in outcome.sightings
        )
        write("INSERT INTO sightings VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *found)
        due = ((row, *x.box, x.evidence) for x in outcome.unrecognised)
        write("INSERT INTO unrecognised VALUES (?, ?, ?, ?, ?, ?)", *due)
        write("INSERT INTO blind VALUES (?, ?, ?)", *((row, *x) for x in outcome.blind))

    def _is_same(self, row: sqlite3.Row, frame: SourceFrame, name: Name, stamps: Stamps) -> bool:
        """Whether files that are not simply those of `row` are its frame all the same."""
        image, depth = _agreement(row, stamps)
        if not any(stamps):
            return True
        if ahead := self.legs.goes_on(name, self.store.session, frame.arrived_s):
            # Any news of frame 0 looks like a wrap while the counter stands at 7, 15 or 31.
            late_partner = row["fate"] == "unpaired" and (image, depth) == (None, None)
            wraps = ahead.leg == row["leg"] and name.counter in (0, 1)
            return wraps and (late_partner or saved_again(row, frame))
        if image is not False:
            return True
        if row["fate"] in _SEEN:
            return saved_again(row, frame)
        unfinished = row["fate"] == "waiting" and row["session"] == self.store.session
        return bool(depth) or unfinished or row["fate"] == "unreadable"

    def _again(self, row: sqlite3.Row, stamps: Stamps) -> Entry:
        status, held = row["fate"], (row["stamp"], row["depth_stamp"])
        if status == "unjudged" and False in _agreement(row, stamps):
            status = "waiting"
        merged = tuple(new or old for new, old in zip(stamps, held, strict=True))
        if merged != held:
            query = "UPDATE frames SET stamp = ?, depth_stamp = ?, fate = ? WHERE id = ?"
            self.store.write(query, (*merged, status, row["id"]))
        settled = status == "inspected" or (
            status == "unjudged" and row["session"] in self._equivalent_sessions
        )
        return Entry(row["id"], row["name"], Identity(row["leg"], row["sequence"]), not settled)

    def _insert(
        self, name: str, time_s: float | None, stamps: Stamps, identity: Identity, status: str
    ) -> int:
        self.store.write(
            "INSERT INTO frames (name, time_s, stamp, depth_stamp, leg, sequence, fate, session) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (name, time_s, *stamps, *identity, status, self.store.session),
        )
        return int(self.store.db.execute("SELECT max(id) FROM frames").fetchone()[0])

    def _take_along(self, name: Name, identity: Identity) -> None:
        """The first frames of a restart look late where they fall into holes of the leg before."""
        query = "SELECT count(*) FROM (SELECT 1 FROM frames WHERE leg = ? LIMIT 2)"
        if self._unproven and self.store.db.execute(query, (identity.leg,)).fetchone()[0] == 1:
            counter = name.counter or 0
            for row, earlier, former in reversed(self._unproven):
                step = counter - (earlier.counter or 0)
                if earlier.series != name.series or not 0 < step <= NEAR:
                    break
                counter = earlier.counter or 0
                moved = "UPDATE frames SET leg = ?, sequence = ? WHERE id = ?"
                self.store.write(moved, (identity.leg, counter, row))
                if former:
                    held = former["stamp"], former["depth_stamp"]
                    place = Identity(former["leg"], former["sequence"])
                    self._insert(former["name"], former["time_s"], held, place, former["fate"])
        self._unproven.clear()

    def _frozen(self, entry: Entry, outcome: Outcome) -> str | None:
        """A camera that hands out old buffers repeats itself to the bit, at any distance."""
        image, depth = outcome.signatures
        values = {"image": image, "depth": depth, "row": entry.row, "leg": entry.identity.leg}
        values |= {"session": self.store.session if self.live else None}
        near = f"id > :row - {ONE_STREAM_FRAMES}"
        matches = (
            f"image_crc = :image AND (depth_crc = :depth OR {near})",
            f"depth_crc = :depth AND {near}",
        )
        for cause, match in zip(FROZEN, matches, strict=True):
            query = (
                f"SELECT 1 FROM frames WHERE {match} AND (+leg = :leg OR session = :session) "
                "AND (+id < :row OR +id > :row AND fate = 'inspected') LIMIT 1"
            )
            if self.store.db.execute(query, values).fetchone():
                return cause
        return None


def saved_again(row: sqlite3.Row, frame: SourceFrame) -> bool:
    with suppress(MissedError, StreamError):
        return bool(row["thumbnail"]) and is_copy(row["thumbnail"], thumbnail(frame.image()))
    return False


def _agreement(row: sqlite3.Row, stamps: Stamps) -> list[bool | None]:
    """For the image and the depth, whether the stamps are equal. None where one is missing."""
    pairs = zip((row["stamp"], row["depth_stamp"]), stamps, strict=True)
    return [old == new if old and new else None for old, new in pairs]
