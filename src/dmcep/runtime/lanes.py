"""Lets several threads use a backend at once: a GPU's copies overlap, and no core idles."""

import queue
from collections.abc import Callable

import numpy as np

from dmcep.core.preprocess import Feed
from dmcep.runtime.backend import Backend

Run = Callable[[Feed], tuple[np.ndarray, np.ndarray]]


class Lanes(Backend):
    """Hands each call to a runner that is free. Each runner owns a stream and its buffers."""

    def __init__(self, make_runner: Callable[[], Run], lanes: int = 2) -> None:
        self.lanes = lanes
        self._idle: queue.LifoQueue[Run] = queue.LifoQueue()
        for _ in range(self.lanes):
            self._idle.put(make_runner())

    def __call__(self, feed: Feed) -> tuple[np.ndarray, np.ndarray]:
        run = self._idle.get()
        try:
            return run(feed)
        finally:
            self._idle.put(run)
