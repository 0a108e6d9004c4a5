"""The task of camera frames: an image, and perhaps its depth."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from dmcep.core.errors import DmcepError
from dmcep.tasks.base import Degradation, Inspection, InspectionContext, Task
from dmcep.tasks.track import degrade
from dmcep.tasks.track.augment import mosaic_sample
from dmcep.tasks.track.health import DISAGREE
from dmcep.tasks.track.inspection import check_frame, signatures
from dmcep.tasks.track.registration import measure_offset, shifted
from dmcep.vision.detections import Detections
from dmcep.vision.instrument import Instrument
from dmcep.vision.pictures import close_ups
from dmcep.vision.preprocess import Frame, Pair, decoded, fitted
from dmcep.vision.sensor import SensorSurvey
from dmcep.vision.spec import InputSpec

if TYPE_CHECKING:
    from dmcep.runtime.pipeline import Pipeline

FrameAndShape = tuple[Frame, tuple[int, ...]]


class TrackTask(Task):
    name = "track"
    checks = ("normal", "fasteners")
    no_fastener_check = (
        "Fasteners are not accounted for, so a hidden one is not listed: the model has no regular "
        "class. To add this check, label every fastener, sound or faulty, in `train` and `val`."
    )
    augment = staticmethod(mosaic_sample)

    def with_instrument(self, instrument: Instrument | None) -> InputSpec:
        if instrument:
            raise DmcepError(
                "This model takes camera frames, and was given an instrument profile for B-scans. "
                "Use a model that was trained on B-scans."
            )
        return self.spec

    def for_source(
        self, survey: Callable[[], SensorSurvey], instrument: Instrument | None = None
    ) -> InputSpec:
        return survey().applied_to(self.spec)

    def decode(self, image: np.ndarray, depth: np.ndarray | None) -> Pair:
        return decoded(self.spec, image, depth)

    def fit(self, image: np.ndarray, depth: np.ndarray | None) -> Frame:
        return fitted(self.spec, image, depth)

    def read(self, image: np.ndarray, depth: np.ndarray | None) -> FrameAndShape:
        return self.prepare(image, depth), image.shape

    def detect(self, detector: Pipeline, batch: list[FrameAndShape]) -> list[Detections]:
        results = detector.detect_prepared([frame for frame, _ in batch])
        return [
            replace(found, boxes=frame.to_fractions(found.boxes)).scaled(shape[1], shape[0])
            for found, (frame, shape) in zip(results, batch, strict=True)
        ]

    @property
    def degradations(self) -> list[Degradation]:
        of_depth = [degrade.depth_holes, degrade.misregistration] if self.spec.depth else []
        return [degrade.glare, degrade.darkness, *of_depth]

    @property
    def blankings(self) -> list[Degradation]:
        return [degrade.blank_image, degrade.blank_depth] if self.spec.depth else []

    def inspect(self, detector: Pipeline, pair: Pair, context: InspectionContext) -> Inspection:
        image, depth = self.decode(*pair)
        width, height = size = image.shape[1::-1]
        if depth is not None and any(context.depth_shift_px):
            depth = shifted(depth, context.depth_shift_px, width)
        frame = self.fit(image, depth)
        (found,) = self.detect(detector, [(frame, image.shape)])
        in_fractions = found.scaled(1 / width, 1 / height)
        fault, record, unrecognised = check_frame(frame, in_fractions, detector.names, context)
        # Where the streams disagree, an offset may be the cause.
        measurable, offset_px = fault == DISAGREE or not (fault or found.capped), None
        if context.check_registration and measurable and depth is not None:
            offset_px = measure_offset(image, depth)

        def pictures(box: np.ndarray) -> list[bytes]:
            return close_ups(image, depth, box / (size * 2))

        return Inspection(
            found, size, pictures, fault, unrecognised, record, signatures(frame), offset_px
        )
