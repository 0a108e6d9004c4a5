"""Preprocessing, a backend and postprocessing, joined."""

from collections.abc import Sequence

import numpy as np

from dmcep.core.preprocess import Frame, prepare, to_feed
from dmcep.core.spec import InputSpec
from dmcep.runtime.backend import Backend
from dmcep.runtime.postprocess import Detections, postprocess

DEFAULT_THRESHOLD = 0.25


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
        (found,) = self.detect_prepared([prepare(self.spec, image, depth)])
        return found.scaled(image.shape[1] / self.spec.width, image.shape[0] / self.spec.height)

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
