"""Pairs the two streams by name or by time, never by order. An orphan stays an orphan."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Generic, TypeVar

from dmcep.service.naming import parse_name
from dmcep.service.settings import SourceSettings
from dmcep.vision.spec import Stream

T = TypeVar("T")
_LAP = 3
"""The fewest frames in which a counter is taken to have gone round."""


@dataclass(eq=False)
class Slot(Generic[T]):
    """What has arrived of one frame."""

    key: str | float
    """A name, or a time in seconds."""
    since_s: float
    parts: dict[Stream, T] = field(default_factory=dict)


class Pairer(Generic[T]):
    """Frames leave in the order in which their first part came."""

    def __init__(self, streams: int, settings: SourceSettings, most_waiting: int) -> None:
        self.streams, self.within_s = streams, settings.pair_within_ms / 1000
        self.patience_s, self.most_waiting = settings.patience_s, most_waiting
        self._slots: deque[Slot[T]] = deque()
        self._open: dict[str | float, Slot[T]] = {}

    def add(self, stream: Stream, key: str | float, part: T, now_s: float, again: bool) -> None:
        """With `again`, a part that comes twice replaces itself. Otherwise it is another frame."""
        slot = self._open.get(key) or self._nearest(stream, key)
        if slot and ((stream in slot.parts and not again) or self._lapped(slot, stream)):
            slot = None
        if slot is None:
            slot = self._open[key] = Slot(key, now_s)
            self._slots.append(slot)
        slot.parts[stream] = part
        if len(slot.parts) == self.streams:
            del self._open[slot.key]

    def due(self, now_s: float) -> Iterator[Slot[T]]:
        """The frames that are whole, or have waited long enough."""
        while self._slots and (
            len(self._slots[0].parts) == self.streams
            or len(self._slots) > self.most_waiting
            or now_s - self._slots[0].since_s > self.patience_s
        ):
            slot = self._slots.popleft()
            if self._open.get(slot.key) is slot:
                del self._open[slot.key]
            yield slot

    def _lapped(self, slot: Slot[T], stream: Stream) -> bool:
        """Whether `stream` has gone round to this name again, and so means another frame by it."""
        later = takewhile(lambda each: each is not slot, reversed(self._slots))
        passed = [each.key for each in later if stream in each.parts]
        if len(passed) < _LAP or not isinstance(slot.key, str):
            return False
        own, *others = (parse_name(str(key)).counter or 0 for key in (slot.key, *passed))
        return own < _LAP or min(others) < own

    def _nearest(self, stream: Stream, key: str | float) -> Slot[T] | None:
        if isinstance(key, str):
            return None
        apart = {
            slot: abs(time_s - key)
            for time_s, slot in self._open.items()
            if not isinstance(time_s, str) and stream not in slot.parts
        }
        nearest = min(apart, key=apart.__getitem__, default=None)
        return nearest if nearest and apart[nearest] <= self.within_s else None
