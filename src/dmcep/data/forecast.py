"""Predicts which frames of a data set `dmcep run` would not judge, with no model at hand."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from dmcep.core.errors import DmcepError
from dmcep.core.sequences import spread
from dmcep.data.dataset import Dataset
from dmcep.data.sample import Sample
from dmcep.data.survey import camera_spec
from dmcep.tasks import task_of
from dmcep.tasks.track import frame_statistics as figures
from dmcep.tasks.track import health
from dmcep.vision.depth import depth_kind
from dmcep.vision.preprocess import Frame, fitted
from dmcep.vision.spec import DepthSpec, InputSpec

_LONG_SIDE = 320
"""That of a model which is trained with no recipe."""
_SPEC_FRAMES, _NORMAL_FRAMES = 8, 64


class RunForecast:
    """Stands for a bundle that is made from this set, and so knows its `val` as normal."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._spec = InputSpec(_LONG_SIDE, _LONG_SIDE, 1, DepthSpec("uint16", 1.0))
        self._bounds: health.Bounds | None = None
        self._applies = "normal" in dataset.task.checks
        if not self._applies:
            return
        with suppress(DmcepError):  # Whatever is wrong with `val` is reported with it.
            val = dataset.samples("val")
            if usable := [sample for sample, _ in self._frames(spread(val, _SPEC_FRAMES))]:
                self._spec = camera_spec(usable, dataset.sensor, _LONG_SIDE, dataset.has_depth)
            if len(val) >= health.LEAST_FRAMES:
                normal = self._frames(spread(val, _NORMAL_FRAMES))
                self._bounds = health.learn_bounds(frame for _, frame in normal)

    def fault(self, image: np.ndarray, depth: np.ndarray | None) -> str | None:
        """Why `run` would not judge this decoded pair."""
        if not self._applies:
            return None
        likeness = self._bounds.likeness if self._bounds else None
        shown = figures.survey(fitted(self._spec, image, depth), likeness).figures
        # Even if all of `val` is mostly holes: a bundle made from other data would not judge it.
        holes = health.fault({"holes": shown.get("holes", 0)}, None)
        return holes or health.fault(shown, self._bounds)

    def _frames(self, samples: Iterable[Sample]) -> Iterator[tuple[Sample, Frame]]:
        for sample in samples:
            with suppress(DmcepError):
                yield sample, fitted(self._spec, *decoded_pair(self._dataset, sample)[:2])


def decoded_pair(
    dataset: Dataset, sample: Sample
) -> tuple[np.ndarray, np.ndarray | None, str | None]:
    """Image and depth, decoded with no model, and the kind of values that the depth file holds."""
    with sample.naming_files():
        image, depth = sample.read(dataset.has_depth)
        stored = None if depth is None else DepthSpec(depth_kind(depth), 1.0)
        spec = replace(dataset.task.spec, depth=stored, sensor=dataset.sensor)
        return *task_of(spec).decode(image, depth), stored.kind if stored else None
