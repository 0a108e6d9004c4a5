"""Preprocessing, a backend and postprocessing, joined."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from dmcep.core.parallel import batched, ordered_map
from dmcep.runtime.backends.base import Backend
from dmcep.runtime.camera import CameraGraph, RawPair
from dmcep.runtime.postprocess import postprocess
from dmcep.tasks import task_of
from dmcep.tasks.base import Prepared
from dmcep.vision.depth import Depth, StoredDepth
from dmcep.vision.detections import Detections
from dmcep.vision.preprocess import Frame, Pair, checked, to_feed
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
        self.camera = backend.camera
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
        if self.camera and (raw := self.camera.accepted(*self.checked(*pair))):
            return raw
        return self.task.read(*pair)

    def checked(
        self, image: np.ndarray, depth: np.ndarray | None
    ) -> tuple[np.ndarray, StoredDepth | None]:
        """A camera's pair at its own size, unless it is refused."""
        return (self.camera.checked if self.camera else checked)(self.spec, image, depth)

    def detect(self, batch: list[Prepared]) -> list[Detections]:
        """In each image's own pixels, for at most `backend.batch` of them."""
        if (camera := self.camera) and isinstance(batch[0], RawPair):
            return [self._detect_raw(camera, raw)[1].scaled(*camera.camera.size) for raw in batch]
        return self.task.detect(self, batch)

    def detect_whole(self, image: np.ndarray, depth: Depth | None) -> tuple[Frame, Detections]:
        """A `checked` pair as the network saw it, and its detections in fractions."""
        if self.camera and (raw := self.camera.accepted(image, depth)):
            return self._detect_raw(self.camera, raw)
        frame = self.task.fit(image, depth)
        return frame, self.detect_prepared([frame])[0].mapped(frame.to_fractions)

    def detect_prepared(
        self, frames: Sequence[Frame], floor: float | None = None
    ) -> list[Detections]:
        """Detect in the network's pixels, in at most `backend.batch` frames.

        A `floor` takes the place of every class's threshold.
        """
        found = self.finish(self.backend(to_feed(frames)), floor)
        return [_within(*each) for each in zip(frames, found, strict=True)]

    def finish(
        self, outputs: tuple[np.ndarray, np.ndarray], floor: float | None = None
    ) -> list[Detections]:
        thresholds = self.thresholds if floor is None else np.minimum(self.thresholds, floor)
        nms = self.task.nms
        return [postprocess(b, s, thresholds, *nms) for b, s in zip(*outputs, strict=True)]

    def _detect_raw(self, camera: CameraGraph, raw: RawPair) -> tuple[Frame, Detections]:
        frame, outputs = camera(*raw)
        return frame, _within(frame, self.finish(outputs)[0]).mapped(frame.to_fractions)


def _within(frame: Frame, found: Detections) -> Detections:
    """Boxes may reach into a letterbox's border."""
    return replace(found, boxes=found.boxes.clip(*frame.bounds)) if frame.window else found
