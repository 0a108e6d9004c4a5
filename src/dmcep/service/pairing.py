"""Pairs the two streams by name or by time, never by order. An orphan stays an orphan."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from dmcep.core.spec import Stream

T = TypeVar("T")


@dataclass(eq=False)
class Slot(Generic[T]):
    """What has arrived of one frame."""

    key: str | float
    """A name, or a time in seconds."""
    since_s: float
    parts: dict[Stream, T] = field(default_factory=dict)


class Pairer(Generic[T]):
    """Frames leave in the order in which their first part came."""

    def __init__(self, streams: int, within_s: float, patience_s: float, most_waiting: int) -> None:
        self.streams, self.within_s = streams, within_s
        self.patience_s, self.most_waiting = patience_s, most_waiting
        self._slots: deque[Slot[T]] = deque()
        self._open: dict[str | float, Slot[T]] = {}

    def add(self, stream: Stream, key: str | float, part: T, now_s: float) -> T | None:
        """Returns the part that this one takes the place of, if the same came twice."""
        slot = self._open.get(key) or self._nearest(stream, key)
        if slot is None:
            slot = self._open[key] = Slot(key, now_s)
            self._slots.append(slot)
        earlier, slot.parts[stream] = slot.parts.get(stream), part
        if len(slot.parts) == self.streams:
            del self._open[slot.key]
        return earlier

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
