"""Pictures from a video or a camera's SDK. A live one is never made to wait."""

import heapq
import math
import queue
import threading
import time
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from dmcep.core.errors import DmcepError
from dmcep.service.frames import Allocate, MissedError, Shot, SourceFrame
from dmcep.service.settings import SourceSettings
from dmcep.service.sources.latency import aligned
from dmcep.service.sources.pairing import Pairer, Slot
from dmcep.vision.preprocess import Pair

_TICK_S = 0.2
_MOST_AHEAD = 8


class CameraSource:
    allocate: Allocate | None = None

    def __init__(
        self,
        feeds: Sequence[Iterable[Shot]],
        with_depth: bool,
        live: bool,
        settings: SourceSettings,
        stamp: str = "",
    ) -> None:
        """`stamp` tells a recording from another under the same name."""
        self.feeds, self.live, self.settings = feeds, live, settings
        self.streams = ("image", "depth")[: 1 + with_depth]
        self._stamp, self._failed = stamp, False

    def listed(self) -> Iterator[SourceFrame]:
        return iter(())

    def __iter__(self) -> Iterator[SourceFrame | None]:
        pairer = Pairer[Shot](len(self.streams), self.settings, self.settings.queue)
        shots = self._received() if self.live else self._replayed()
        if self.live and len(self.feeds) > 1:
            shots = aligned(self._both_alive(shots), self.settings.patience_s)
        try:
            for shot, now in shots:
                if shot:
                    pairer.add(shot.stream, _key(shot), shot, now, again=False)
                yield from map(self._frame, pairer.due(now))
                if shot is None:
                    yield None
        except DmcepError:
            self._failed = True
            yield from map(self._frame, pairer.due(math.inf))
            raise
        yield from map(self._frame, pairer.due(math.inf))

    def _replayed(self) -> Iterator[tuple[Shot | None, float]]:
        merged = heapq.merge(*self.feeds, key=lambda shot: shot.time_s or 0)
        return ((shot, 0) for shot in merged if shot.stream in self.streams)

    def _both_alive(
        self, shots: Iterator[tuple[Shot | None, float]]
    ) -> Iterator[tuple[Shot | None, float]]:
        """One pipeline that stops while the other goes on is dead, and a restart may cure it."""
        alone, since_s, count = None, 0.0, 0
        for shot, now in shots:
            yield shot, now
            if shot and shot.stream != alone:
                alone, since_s, count = shot.stream, now, 0
            count += shot is not None
            # Cameras that are triggered by the wheels are both silent while the car stands.
            if shot and count > _MOST_AHEAD and now - since_s > self.settings.stall_s:
                raise DmcepError(
                    f"For {self.settings.stall_s:g} s only the {alone} pipeline gave frames. "
                    "Check the other camera, and start again."
                )

    def _received(self) -> Iterator[tuple[Shot | None, float]]:
        inbox: queue.SimpleQueue[tuple[Shot, float] | BaseException | None] = queue.SimpleQueue()
        for feed in self.feeds:
            threading.Thread(target=self._receive, args=(feed, inbox), daemon=True).start()
        running = len(self.feeds)
        while running:
            try:
                item = inbox.get(timeout=_TICK_S)
            except queue.Empty:
                yield None, time.monotonic()
                continue
            if isinstance(item, BaseException):
                raise DmcepError(f"The camera failed ({item!r}). Check it, and start again.")
            if item is None:
                running -= 1
            else:
                yield item

    def _receive(self, feed: Iterable[Shot], inbox: queue.SimpleQueue) -> None:
        """Once the queue is full, only the note that a picture came goes on."""
        wanted: OrderedDict[str | float, bool] = OrderedDict()
        try:
            for shot in feed:
                if self._failed:  # It lets go of its device, which is about to be opened again.
                    return
                if shot.stream not in ("image", "depth"):
                    raise ValueError(f"`stream` is {shot.stream!r}, not 'image' or 'depth'")
                if shot.stream in self.streams:
                    # A picture shares its partner's lot, since half a pair is of no use.
                    keep = wanted.pop(key := _key(shot), None)
                    if keep is None:
                        keep = inbox.qsize() < self.settings.queue
                        if len(self.streams) > len(self.feeds):
                            wanted[key] = keep
                    if len(wanted) > self.settings.queue:
                        wanted.popitem(last=False)
                    pixels = self._copied(shot.pixels) if keep and shot.pixels is not None else None
                    inbox.put((replace(shot, pixels=pixels), time.monotonic()))
            inbox.put(None)
        except Exception as error:
            inbox.put(error)

    def _copied(self, pixels: np.ndarray) -> np.ndarray:
        """An SDK reuses its buffers."""
        pixels = np.asarray(pixels)
        copy = (self.allocate or np.empty)(pixels.shape, pixels.dtype)
        copy[...] = pixels
        return copy

    def _frame(self, slot: Slot[Shot]) -> SourceFrame:
        first = slot.parts.get("image") or slot.parts["depth"]
        name = slot.key if isinstance(slot.key, str) else f"t{first.time_s:.3f}s"
        # A live camera may give any name again, so its frames are told apart by their arrival.
        stamp = f"{time.time_ns():x}" if self.live else self._stamp
        stamps = stamp * ("image" in slot.parts), stamp * ("depth" in slot.parts)
        load, arrived_s = partial(self._load, slot), first.time_s or slot.since_s
        return SourceFrame(name, first.time_s, load, lambda: stamps, lambda: load()[0], arrived_s)

    def _load(self, slot: Slot[Shot]) -> Pair:
        if len(slot.parts) < len(self.streams):
            raise MissedError("unpaired", f"only its {next(iter(slot.parts))} came")
        pixels = {k: shot.pixels for k, shot in slot.parts.items() if shot.pixels is not None}
        if len(pixels) < len(self.streams):
            raise MissedError("dropped", "the camera was faster than the inspection")
        return pixels["image"], pixels.get("depth")


def _key(shot: Shot) -> str | float:
    if shot.id is not None:
        return str(shot.id)
    if shot.time_s is None:
        raise ValueError("a Shot needs an `id` or a `time_s` to be paired by")
    return float(shot.time_s)
