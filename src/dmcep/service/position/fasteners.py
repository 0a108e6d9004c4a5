"""Accounts for every fastener that was due: sound, faulty, or unrecognised."""

import math
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from dmcep.service.position.alignment import Alignment
from dmcep.service.position.findings import ALONG, Sightings, objects
from dmcep.service.position.track import Track
from dmcep.tasks.track.fasteners import Box, Pattern

State = Literal["sound", "faulty", "unrecognised", "unjudged"]
"""`unjudged`: the model called it sound, but only in frames that were not inspected."""


class Look(NamedTuple):
    """One frame's view of one fastener's place."""

    frame: int
    lane: int
    state: State
    box: Box
    whole: bool
    stored: sqlite3.Row | None = None
    """Its row of the `unrecognised` table."""


def count_fasteners(
    looks: Sequence[Look], track: Track, aligned: Alignment
) -> tuple[dict[str, int], list[list[tuple[int, float]]]]:
    """The summary's `fasteners`, and the unrecognised ones as `objects` gives them."""
    boxes = np.array([x.box for x in looks], float).reshape(-1, 4)
    boxes[:, 1 - ALONG[track.ahead][0] :: 2] = 0, 1  # The lane tells which side it is on.
    frames, lanes = np.array([x.frame for x in looks], int), [str(x.lane) for x in looks]
    seen = Sightings(frames, lanes, np.zeros(len(looks)), boxes)
    counts, listed = dict.fromkeys(get_args(State), 0), []
    for group in objects(seen, aligned.places, track.ahead, aligned.stretches):
        group.sort(key=lambda each: _weight(looks[each[0]]), reverse=True)
        state = looks[group[0][0]].state
        counts[state] += 1
        if state == "unrecognised":
            listed.append(group)
    return {"due": sum(counts.values()), **counts}, listed


def _weight(look: Look) -> tuple[bool, bool, bool]:
    """A fault always stands. Otherwise a whole view does, as the rest could hide the fault."""
    judged_whole = look.whole and look.state != "unjudged"
    return look.state == "faulty", judged_whole, look.state == "sound"


def find_looks(
    db: sqlite3.Connection,
    track: Track,
    records: Sequence[dict[str, Any]],
    patterns: Sequence[Pattern | None],
    causes: Sequence[str | None],
    aligned: Alignment,
) -> Iterator[Look]:
    """The three sequences go by frame."""
    stored = defaultdict(list)
    for row in db.execute("SELECT * FROM unrecognised ORDER BY rowid"):
        stored[row["frame"]].append(row)
    # A repeated picture shows other track, so what it showed was not stored.
    showing = {*stored, *(row[0] for row in db.execute("SELECT DISTINCT frame FROM sightings"))}
    seats_m, sound = aligned.seats_m(), set(track.settings.sound)
    for index, (frame, record, pattern) in enumerate(
        zip(track.frames, records, patterns, strict=True)
    ):
        if not pattern or frame["id"] not in showing:
            continue
        pictures = iter(stored[frame["id"]])
        for lane, along, kinds in record.get("places", ()):
            across = pattern.centre + pattern.lanes[lane]
            if kinds:
                state: State = "unjudged" if causes[index] else "sound"
                state = state if sound.issuperset(kinds) else "faulty"
                box = pattern.box(across, along)
                yield Look(index, lane, state, box, pattern.shows_whole(along))
            elif (row := next(pictures, None)) and along is not None:
                box = row["x1"], row["y1"], row["x2"], row["y2"]
                whole = pattern.shows_whole(along)
                yield Look(index, lane, "unrecognised", box, whole, row)
            elif row:
                for at in _by_pitch(track, aligned, seats_m, index, pattern):
                    box = pattern.box(across, at)
                    yield Look(index, lane, "unrecognised", box, True, row)


def _by_pitch(
    track: Track, aligned: Alignment, seats_m: np.ndarray, index: int, pattern: Pattern
) -> list[float]:
    """Where rows are due in a frame that shows none, counted from the nearest that was seen."""
    middle_m, length_m = aligned.places.chainage_m[index], aligned.places.length_m[index]
    if not aligned.pitch or not seats_m.size or math.isnan(middle_m):
        return [0.5]
    after = int(seats_m.searchsorted(middle_m))
    nearest_m = min(seats_m[max(after - 1, 0) : after + 1], key=lambda x: abs(x - middle_m))
    start = (0.5 + ALONG[track.ahead][1] * (nearest_m - middle_m) / length_m) % aligned.pitch
    return [at for at in np.arange(start, 1, aligned.pitch).tolist() if pattern.shows_whole(at)]
