"""Preprocessing, a backend and postprocessing, joined."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from dmcep.core.parallel import batched, ordered_map
from dmcep.runtime.backends.base import Backend
from dmcep.runtime.postprocess import postprocess
from dmcep.tasks import task_of
from dmcep.tasks.base import Prepared
from dmcep.vision.detections import Detections
from dmcep.vision.preprocess import Frame, Pair, to_feed
from dmcep.vision.spec import InputSpec

DEFAULT_THRESHOLD = 0.25
T = TypeVar("T")
R = TypeVar("R")


class Pipeline:
    def __init__(
        self,
        backend: Backend,
        names: tuple[str, ...],
        spec: InputSpec,
        thresholds: Sequence[float] | float = DEFAULT_THRESHOLD,
    ) -> None:
        self.backend, self.names, self.task = backend, names, task_of(spec)
        self.thresholds = np.full(len(names), thresholds, np.float32)

    @property
    def spec(self) -> InputSpec:
        return self.task.spec

    @spec.setter
    def spec(self, spec: InputSpec) -> None:
        self.task = task_of(spec)

    def __call__(self, image: np.ndarray, depth: np.ndarray | None = None) -> Detections:
        """Detect in arrays as `cv2.imread(..., IMREAD_UNCHANGED)` returns them."""
        return self.detect([self.prepare((image, depth))])[0]

    def stream(self, pairs: Iterable[Pair]) -> Iterator[Detections]:
        """Detect in many (image, depth) pairs, in order, while later ones are being resized."""
        return self.stream_from(self.prepare, pairs)

    def stream_from(
        self, load: Callable[[T], Prepared], items: Iterable[T]
    ) -> Iterator[Detections]:
        """As `stream`, with `load` run on worker threads: it reads an item and calls `prepare`."""
        return self.in_lanes(self.detect, ordered_map(load, items))

    def in_lanes(self, work: Callable[[list[T]], list[R]], items: Iterable[T]) -> Iterator[R]:
        """`work` on batches of `items`, as many at once as the backend gains from."""
        batches, lanes = batched(items, self.backend.batch), self.backend.lanes
        # One more than the lanes, so that none idles while a result is being postprocessed.
        done = ordered_map(work, batches, lanes + 1) if lanes > 1 else map(work, batches)
        return itertools.chain.from_iterable(done)

    def prepare(self, pair: Pair) -> Prepared:
        return self.task.read(*pair)

    def detect(self, batch: list[Prepared]) -> list[Detections]:
        """In each image's own pixels, for at most `backend.batch` of them."""
        return self.task.detect(self, batch)

    def detect_prepared(
        self, frames: Sequence[Frame], floor: float | None = None
    ) -> list[Detections]:
        """Detect in the network's pixels, in at most `backend.batch` frames.

        A `floor` takes the place of every class's threshold.
        """
        found = self.finish(self.backend(to_feed(frames)), floor)
        return [
            replace(each, boxes=each.boxes.clip(*frame.bounds)) if frame.window else each
            for each, frame in zip(found, frames, strict=True)
        ]

    def finish(
        self, outputs: tuple[np.ndarray, np.ndarray], floor: float | None = None
    ) -> list[Detections]:
        thresholds = self.thresholds if floor is None else np.minimum(self.thresholds, floor)
        nms = self.task.nms
        return [postprocess(b, s, thresholds, *nms) for b, s in zip(*outputs, strict=True)]
