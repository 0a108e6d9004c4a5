"""Gives each new frame its leg and sequence number.

A leg is a stretch in which the camera's counter ran on. The sequence number is that counter, and
goes on rising where the counter wraps.
"""

import sqlite3
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from dmcep.service.naming import Name, parse_name, step_over_wrap, stride

NEAR = 8
"""Frames by which an arrival may be out of order."""
_FAR = 100
"""The same while a leg has shown no order yet, as when a folder is being copied."""
_OPEN_LEGS, _REMEMBERED = 8, 32
_PAUSE_S, _PAUSE_RATIO, _SHORTEST_WAIT_S = 2.0, 5, 0.001


class Identity(NamedTuple):
    leg: int
    sequence: int


@dataclass
class _Leg:
    number: int
    name: Name
    """That of its foremost frame."""
    first: int
    last: int
    session: int
    arrived_s: float | None = None
    earlier_offset: int | None = None
    """What turned a counter into a sequence number before the latest wrap."""
    steps: deque[int] = field(default_factory=lambda: deque(maxlen=_REMEMBERED))
    waits_s: deque[float] = field(default_factory=lambda: deque(maxlen=_REMEMBERED))

    @property
    def offset(self) -> int:
        return self.last - (self.name.counter or 0)

    @property
    def stride(self) -> int:
        return stride(self.steps)


class Legs:
    def __init__(self, db: sqlite3.Connection, live: bool) -> None:
        self.db, self.live = db, live
        (self._count,) = db.execute("SELECT coalesce(max(leg) + 1, 0) FROM frames").fetchone()
        recent = map(self._restored, range(max(self._count - _OPEN_LEGS, 0), self._count))
        self._open = deque(filter(None, recent), _OPEN_LEGS)

    def goes_on(self, name: Name, session: int, arrived_s: float | None) -> Identity | None:
        """The identity of a frame that lies just ahead of a leg. It changes nothing."""
        found = self._ahead(name, session, arrived_s)
        if found and found[1] - found[0].last <= NEAR * found[0].stride:
            return Identity(found[0].number, found[1])
        return None

    def add(self, name: Name, session: int, arrived_s: float | None) -> tuple[Identity, bool]:
        """A new frame's identity, and whether it lies behind frames that came before it."""
        found = self._ahead(name, session, arrived_s)
        if late := self._behind(name, session, found and found[1] - found[0].last):
            leg, sequence = late
            leg.first = min(leg.first, sequence)
            return Identity(leg.number, sequence), True
        if found:
            leg, sequence = found
            leg.steps.append(sequence - leg.last)
            if arrived_s is not None and leg.arrived_s is not None:
                leg.waits_s.append(arrived_s - leg.arrived_s)
            if name.counter is not None and sequence - name.counter != leg.offset:
                leg.earlier_offset = leg.offset
            leg.name, leg.last, leg.session, leg.arrived_s = name, sequence, session, arrived_s
        else:
            sequence = name.counter or 0
            leg = _Leg(self._count, name, sequence, sequence, session, arrived_s)
            self._open.append(leg)
            self._count += 1
        return Identity(leg.number, sequence), False

    def adjacent(self, before: Identity, after: Identity) -> bool:
        usual = next((x.stride for x in self._open if x.number == after.leg), 1)
        return before.leg == after.leg and 0 < after.sequence - before.sequence < 1.5 * usual

    def _of(self, name: Name) -> list[_Leg]:
        family = name.family
        return [leg for leg in reversed(self._open) if leg.name.family == family]

    def _ahead(self, name: Name, session: int, arrived_s: float | None) -> tuple[_Leg, int] | None:
        for index, leg in enumerate(legs := self._of(name)):
            step = self._step(leg, name, session, arrived_s)
            # A file that was saved again opens a leg, but the camera goes on in the one before.
            if step and step < 1.5 * leg.stride:
                older = legs[1] if index == 0 and not leg.steps and legs[1:] else None
                if older and older.name == leg.name:
                    leg = older
                return leg, leg.last + step
            if len(leg.steps) >= 2:
                break
        step = self._step(legs[0], name, session, arrived_s) if legs else None
        return (legs[0], legs[0].last + step) if step else None

    def _step(self, leg: _Leg, name: Name, session: int, arrived_s: float | None) -> int | None:
        if name.counter is None or leg.name.counter is None:
            return 1
        watched = leg.session == session
        if name.counter > leg.name.counter:
            # No one knows how often a live counter went round while the service was down.
            lost_count = self.live and leg.offset and not watched
            return None if lost_count else name.counter - leg.name.counter
        if name.clock or name.series != leg.name.series:
            return None
        step = step_over_wrap(leg.name.counter, name.counter, leg.stride)
        wait_s = 0 if arrived_s is None or leg.arrived_s is None else arrived_s - leg.arrived_s
        if (step, name.counter) == (2, 1):
            # Either frame 0 was lost, or the counter leaves out 0, as GigE Vision's does.
            step = _steps_in(wait_s, leg.waits_s) if self.live else None
        if not leg.offset and name.counter < leg.first:
            return step if watched or not self.live else None
        # A counter that is back at its own start has wrapped only if the frames came on steadily.
        paused = wait_s > max(_PAUSE_S, _PAUSE_RATIO * median(leg.waits_s or [0]))
        return step if watched and not paused else None

    def _behind(self, name: Name, session: int, step: int | None) -> tuple[_Leg, int] | None:
        """A free number in the latest leg, if it is nearer than the one that is `step` ahead."""
        leg = next(iter(self._of(name)), None)
        if not leg or name.counter is None or name.series != leg.name.series:
            return None
        lowest = leg.first - leg.stride * (NEAR if len(leg.steps) >= 2 else _FAR)
        if self.live:
            lowest = leg.last - leg.stride * NEAR // 2 if leg.session == session else leg.last
        if step:
            lowest = max(lowest, leg.last - step // 2)
        offset = leg.earlier_offset if step else leg.offset
        if offset is None or not lowest <= (sequence := name.counter + offset) < leg.last:
            return None
        query = "SELECT 1 FROM frames WHERE leg = ? AND sequence = ?"
        taken = self.db.execute(query, (leg.number, sequence)).fetchone()
        return None if taken else (leg, sequence)

    def _restored(self, number: int) -> _Leg | None:
        query = "SELECT sequence, name, session FROM frames WHERE leg = ? ORDER BY sequence"
        rows = self.db.execute(f"{query} DESC LIMIT {_REMEMBERED}", (number,)).fetchall()
        if not rows:
            return None
        first, (last, name, session) = self.db.execute(query, (number,)).fetchone()[0], rows[0]
        leg = _Leg(number, parse_name(name), first, last, session)
        leg.steps.extend(b[0] - a[0] for a, b in pairwise(reversed(rows)))
        query = "SELECT sequence, name FROM frames WHERE leg = ? AND sequence < ? ORDER BY 1 DESC"
        if leg.offset and (lap := self.db.execute(query, (number, leg.offset)).fetchone()):
            leg.earlier_offset = lap[0] - (parse_name(lap[1]).counter or 0)
        return leg


def _steps_in(wait_s: float, waits_s: Sequence[float]) -> int | None:
    """Whether a wait was that of 1 frame or 2, if the camera's rate is steady enough to tell."""
    if len(waits_s) < NEAR or (usual_s := median(waits_s)) < _SHORTEST_WAIT_S:
        return None
    steady = all(abs(x / usual_s - round(x / usual_s)) < 0.25 for x in (*waits_s, wait_s))
    return round(wait_s / usual_s) if steady and 0.5 < wait_s / usual_s < 2.5 else None
