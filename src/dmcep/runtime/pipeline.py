"""Preprocessing, a backend and postprocessing, joined."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from dmcep.core.parallel import batched, ordered_map
from dmcep.core.preprocess import Frame, prepare, to_feed
from dmcep.core.spec import InputSpec
from dmcep.runtime.backend import Backend
from dmcep.runtime.postprocess import Detections, postprocess

DEFAULT_THRESHOLD = 0.25
T = TypeVar("T")
Pair = tuple[np.ndarray, np.ndarray | None]
Prepared = tuple[Frame, tuple[int, ...]]
"""A frame, and the shape of the image that it came from."""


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
        return self._detect_batch([self.prepare((image, depth))])[0]

    def stream(self, pairs: Iterable[Pair]) -> Iterator[Detections]:
        """Detect in many (image, depth) pairs, in order, while later ones are being resized."""
        return self.stream_from(self.prepare, pairs)

    def stream_from(
        self, load: Callable[[T], Prepared], items: Iterable[T]
    ) -> Iterator[Detections]:
        """As `stream`, with `load` run on worker threads: it reads an item and calls `prepare`."""
        batches = batched(ordered_map(load, items), self.backend.batch)
        # One more than the lanes, so that none idles while a result is being postprocessed.
        threads = self.backend.lanes + (self.backend.lanes > 1)
        return itertools.chain.from_iterable(ordered_map(self._detect_batch, batches, threads))

    def prepare(self, pair: Pair) -> Prepared:
        return prepare(self.spec, *pair), pair[0].shape

    def _detect_batch(self, batch: list[Prepared]) -> list[Detections]:
        found = self.detect_prepared([frame for frame, _ in batch])
        return [
            each.scaled(shape[1] / self.spec.width, shape[0] / self.spec.height)
            for each, (_, shape) in zip(found, batch, strict=True)
        ]

    def detect_prepared(
        self, frames: Sequence[Frame], floor: float | None = None
    ) -> list[Detections]:
        """Detect in the network's pixels, in at most `backend.batch` frames.

        A `floor` takes the place of every class's threshold.
        """
        return self.finish(self.backend(to_feed(frames)), floor)

    def finish(
        self, outputs: tuple[np.ndarray, np.ndarray], floor: float | None = None
    ) -> list[Detections]:
        thresholds = self.thresholds if floor is None else np.minimum(self.thresholds, floor)
        size = (self.spec.width, self.spec.height)
        return [postprocess(b, s, thresholds, size) for b, s in zip(*outputs, strict=True)]
