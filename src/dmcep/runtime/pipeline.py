"""Preprocessing, a backend and postprocessing, joined."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from dmcep.core.parallel import batched, ordered_map
from dmcep.runtime.backends.base import Backend
from dmcep.runtime.postprocess import postprocess
from dmcep.runtime.strips import detect_strip, in_picture
from dmcep.tasks.bscan.echoes import Echoes, read_rails
from dmcep.vision.detections import NMS_IOU, Detections
from dmcep.vision.preprocess import Frame, prepare, to_feed
from dmcep.vision.spec import InputSpec

DEFAULT_THRESHOLD = 0.25
T = TypeVar("T")
R = TypeVar("R")
Pair = tuple[np.ndarray, np.ndarray | None]
Prepared = tuple[Frame | Echoes | list[Echoes], tuple[int, ...]]
"""A frame, a B-scan of any length or one for each rail, and the shape of their image."""


class Pipeline:
    def __init__(
        self,
        backend: Backend,
        names: tuple[str, ...],
        spec: InputSpec,
        thresholds: Sequence[float] | float = DEFAULT_THRESHOLD,
    ) -> None:
        self.backend, self.names, self.spec = backend, names, spec
        self.thresholds = np.full(len(names), thresholds, np.float32)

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
        if self.spec.instrument:
            rails = read_rails(pair[0], self.spec.instrument)
            return rails if self.spec.instrument.panes else rails[0], pair[0].shape
        return prepare(self.spec, *pair), pair[0].shape

    def detect(self, batch: list[Prepared]) -> list[Detections]:
        """In each image's own pixels, for at most `backend.batch` of them."""
        if strips := [each for each, _ in batch if not isinstance(each, Frame)]:
            return [self._detect_bscan(each) for each in strips]
        frames = [each for each, _ in batch if isinstance(each, Frame)]
        results = zip(self.detect_prepared(frames), frames, batch, strict=True)
        return [
            replace(found, boxes=frame.to_fractions(found.boxes)).scaled(shape[1], shape[0])
            for found, frame, (_, shape) in results
        ]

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
        size, way = (self.spec.width, self.spec.height), self.spec.conventions
        # Other frameworks suppress duplicates before they clip, and so must we to agree with them.
        rules = (None, way.nms_iou) if way else (size, NMS_IOU)
        return [postprocess(b, s, thresholds, *rules) for b, s in zip(*outputs, strict=True)]

    def _detect_bscan(self, rails: Echoes | list[Echoes]) -> Detections:
        if isinstance(rails, Echoes):
            return self._detect_strip(rails)
        assert self.spec.instrument is not None
        return in_picture([self._detect_strip(each) for each in rails], self.spec.instrument)

    def _detect_strip(self, echoes: Echoes) -> Detections:
        def detect(tiles: Iterable[Frame]) -> Iterator[Detections]:
            if self.spec.instrument and echoes.width > 4 * self.spec.instrument.width:
                return self.in_lanes(self.detect_prepared, tiles)
            return (self.detect_prepared([tile])[0] for tile in tiles)

        return detect_strip(echoes, self.spec, self.names, detect)
