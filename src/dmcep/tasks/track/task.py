"""The task of camera frames: an image, and perhaps its depth."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from dmcep.core.errors import DmcepError
from dmcep.tasks.base import Degradation, Inspection, InspectionContext, Task
from dmcep.tasks.tiles import Tiled, detect_each
from dmcep.tasks.track import degrade
from dmcep.tasks.track.augment import mosaic_sample
from dmcep.tasks.track.health import DISAGREE
from dmcep.tasks.track.inspection import check_frame, signatures
from dmcep.tasks.track.strip import StripCheck
from dmcep.tasks.track.views import Views
from dmcep.vision.depth import Depth
from dmcep.vision.detections import Detections
from dmcep.vision.instrument import Instrument
from dmcep.vision.preprocess import Frame, Pair, checked, fitted
from dmcep.vision.reduced import training_copy
from dmcep.vision.sensor import SensorSurvey
from dmcep.vision.spec import InputSpec
from dmcep.vision.tiling import cropped, grid_for, merged

if TYPE_CHECKING:
    from dmcep.runtime.pipeline import Pipeline


FrameAndSize = tuple[Frame | Tiled, tuple[int, ...]]


class TrackTask(Task):
    name = "track"
    checks = ("normal", "fasteners")
    no_fastener_check = (
        "Fasteners are not accounted for, so a hidden one is not listed: the model has no regular "
        "class. To add this check, label every fastener, sound or faulty, in `train` and `val`, "
        "and train on whole frames."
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

    def prepare(self, image: np.ndarray, depth: np.ndarray | None) -> Frame:
        return self.fit(*checked(self.spec, image, depth))

    def decode(self, image: np.ndarray, depth: np.ndarray | None) -> Pair:
        image, stored = checked(self.spec, image, depth)
        return image, None if stored is None else stored[:]

    def fit(self, image: np.ndarray, depth: Depth | None) -> Frame:
        return fitted(self.spec, image, depth)

    def cut(self, image: np.ndarray, depth: np.ndarray | None) -> Frame | Tiled:
        pair = checked(self.spec, image, depth)
        if grid := grid_for(self.spec, image.shape[1::-1]):
            return Tiled(grid, lambda tile: self.fit(*cropped(*pair, tile)))
        return self.fit(*pair)

    def read(self, image: np.ndarray, depth: np.ndarray | None) -> FrameAndSize:
        return self.cut(image, depth), image.shape[1::-1]

    def detect(self, detector: Pipeline, batch: list[FrameAndSize]) -> list[Detections]:
        results = zip(detect_each(detector, [frame for frame, _ in batch]), batch, strict=True)
        return [found.mapped(frame.to_fractions).scaled(*size) for found, (frame, size) in results]

    @property
    def degradations(self) -> list[Degradation]:
        of_depth = [degrade.depth_holes, degrade.misregistration] if self.spec.depth else []
        return [degrade.glare, degrade.darkness, *of_depth]

    @property
    def blankings(self) -> list[Degradation]:
        return [degrade.blank_image, degrade.blank_depth] if self.spec.depth else []

    def inspect(self, detector: Pipeline, pair: Pair, context: InspectionContext) -> Inspection:
        image, stored = detector.checked(*pair)
        size = image.shape[1::-1]
        views = Views(image, stored, context.depth_shift_px, grid := grid_for(self.spec, size))
        if grid:
            strip = StripCheck(grid, detector.names, context)
            tiles = Tiled(grid, lambda tile: self.fit(*views.of_tile(tile))).results(detector)
            results = (strip.add(tile, *each) for tile, each in zip(grid, tiles, strict=True))
            found = merged(grid, results, detector.thresholds)
            fault, record, unrecognised = strip.fault, strip.record, strip.unrecognised
            signed, reduced = strip.signatures, None
        else:
            frame, found = detector.detect_whole(*views.whole)
            fault, record, unrecognised = check_frame(frame, found, detector.names, context)
            found, signed = found.scaled(*size), signatures(frame)
            reduced = partial(training_copy, self.spec, frame, pair[1], views.whole)
        # Where the streams disagree, an offset may be the cause.
        measurable = fault == DISAGREE or not (fault or found.capped)
        offset_px = views.offset_px() if context.check_registration and measurable else None
        return Inspection(
            found,
            size,
            views.close_ups,
            fault,
            unrecognised,
            record,
            signed,
            offset_px,
            wide_view=views.wide_view,
            reduced=reduced,
        )
